#include "worker/guard.h"

#include "common/machine.h"
#include "common/quota.h"

/* Leaves room for what is not counted: code, graphs and messages in transit. */
static size_t default_memory_limit(void)
{
    size_t all = vd_machine_memory();
    size_t spared = VD_MAX(all / 10, (size_t)128 << 20);
    return all - VD_MIN(spared, all / 2);
}

vd_code vd_worker_guard(vd_worker *worker, const char *listen,
                        char numeric[VD_NUMERIC_ADDRESS_SIZE], vd_error *err)
{
    const vd_server_settings *settings = &worker->config.server;
    vd_quota_set_limit(worker->env.buffers,
                       settings->memory_limit ? settings->memory_limit : default_memory_limit());
    if (settings->file_root)
        VD_TRY(vd_file_root_init(&worker->files, settings->file_root, err));
    if (!listen)
        return VD_OK;

    vd_rpc *rpc = worker->transport->rpc;
    VD_TRY(vd_rpc_secure(rpc, settings->tls, err));
    bool is_loopback;
    VD_TRY(vd_error_wrap(err, vd_numeric_address(listen, numeric, &is_loopback, err),
                         "Cannot listen on %s", listen));
    if (!is_loopback && !vd_rpc_is_secure(rpc) && !settings->insecure)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Will not listen on %s, beyond loopback, where anyone could run any graph. "
                       "Give --tls FOLDER (`varden certs FOLDER` makes one), or on a trusted "
                       "network --insecure, which stock TensorFlow peers need",
                       listen);
    worker->files.refuses_all = !is_loopback && !settings->file_root;
    return VD_OK;
}
