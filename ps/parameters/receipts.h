/* Which pushes a server has taken, so that one that is sent again is not applied again. Any thread.
 * Memory is bounded: the table remembers the latest VD_PUSH_WINDOW pushes of each client, and of
 * the clients that have gone only the latest. */
#ifndef VD_PS_PARAMETERS_RECEIPTS_H
#define VD_PS_PARAMETERS_RECEIPTS_H

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/object.h"

typedef struct vd_receipts vd_receipts;
typedef struct vd_receipt vd_receipt; /* One client's. Reference-counted. */

vd_receipts *vd_receipts_new(size_t clients);
void vd_receipts_free(vd_receipts *receipts);

/* A new reference. A client is not forgotten while one is held. */
vd_receipt *vd_receipt_of(vd_receipts *receipts, uint64_t client);

/* Calls `apply`, unless it has succeeded for this sequence number. Calls for one client take turns.
 * Fails without calling it if there is no telling any more. */
VD_NODISCARD vd_code vd_receipt_once(vd_receipt *receipt, uint64_t sequence, bool is_retry,
                                     vd_code (*apply)(void *context, vd_error *err), void *context,
                                     vd_error *err);

#endif
