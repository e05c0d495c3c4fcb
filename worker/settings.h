/* How a task that listens is set up, beyond its place in the cluster. All zero is the default of a
 * task with no socket. The texts, each NULL unless given, outlast the task. */
#ifndef VD_WORKER_SETTINGS_H
#define VD_WORKER_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *state_dir;
    int64_t snapshot_ms, snapshot_steps; /* 0 for never. The first ps's count. */

    const char *tls, *file_root;
    bool insecure;
    uint64_t memory_limit; /* Bytes. 0 for what the machine has. */

    const char *advertise;   /* Where peers find it, if not at its address in the cluster. */
    int64_t peer_timeout_ms; /* 0 never gives a peer up. */
    bool exits_when_done;
} vd_server_settings;

enum { VD_DEFAULT_SNAPSHOT_MS = 10000, VD_DEFAULT_PEER_TIMEOUT_MS = 5000 };

#endif
