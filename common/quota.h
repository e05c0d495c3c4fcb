/* The memory limit of a task, which its vd_buffers keeps. Tensors and buffers count by themselves;
 * other memory that a peer can make grow is charged here. Any thread. */
#ifndef VD_COMMON_QUOTA_H
#define VD_COMMON_QUOTA_H

#include <stdbool.h>

#include "common/buffers.h"
#include "common/error.h"

/* Small tensors may go this far past the limit, so that a full task can still run the steps that
 * read its state or free it. */
enum { VD_QUOTA_RESERVE = 16 << 20 };

/* Before any use. Without this there is no limit but the machine's. */
void vd_quota_set_limit(vd_buffers *buffers, size_t bytes);

size_t vd_quota_held(const vd_buffers *buffers);

/* The rest accept NULL `buffers`, which counts nothing. */

/* Fails with RESOURCE_EXHAUSTED, naming `what`, and then charges nothing. A charge keeps `buffers`
 * alive until it is refunded. */
VD_NODISCARD vd_code vd_quota_charge(vd_buffers *buffers, size_t bytes, const char *what,
                                     vd_error *err);
void vd_quota_refund(vd_buffers *buffers, size_t bytes);

/* Whether such a charge would succeed now. */
VD_NODISCARD vd_code vd_quota_check(vd_buffers *buffers, size_t bytes, const char *what,
                                    vd_error *err);

/* For a small tensor, or for memory that is filled already, so the machine is not asked. A small
 * charge may use the reserve. */
VD_NODISCARD bool vd_quota_charge_value(vd_buffers *buffers, size_t bytes);

/* Adds to a message why `bytes` more were refused. */
void vd_quota_explain(const vd_buffers *buffers, size_t bytes, vd_error *err);

#endif
