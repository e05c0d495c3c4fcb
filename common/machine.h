/* How much memory this process can have before the kernel ends it. Any thread. */
#ifndef VD_COMMON_MACHINE_H
#define VD_COMMON_MACHINE_H

#include <stdbool.h>
#include <stddef.h>

/* The machine's, or the least limit of this process's control groups. */
size_t vd_machine_memory(void);

/* Whether `bytes` more can be filled now, which a successful allocation does not promise. Asking
 * takes as long as filling a few hundred KB, so small amounts are taken on trust. */
bool vd_machine_has_room(size_t bytes);

#endif
