#include "api/internal.h"
#include "api/server.h"
#include "master/ending.h"

varden_code varden_end_job(const char *target, const varden_session_options *options,
                           varden_status *status)
{
    vd_error err;
    vd_arena *arena = vd_arena_new();
    Varden__V1__FinishResponse *answer;
    vd_code rc =
        vd_end_job(target ? target : "", vd_session_options_tls(options), arena, &answer, &err);
    vd_unref(arena);
    return vd_api_report(status, rc, &err);
}

void varden_server_finish_work(varden_server *server)
{
    vd_ending_finish_work(server->task->ending);
}

varden_code varden_server_wait(varden_server *server, int64_t milliseconds, varden_status *status)
{
    vd_error err;
    return vd_api_report(
        status, vd_ending_await(server->task->ending, vd_deadline_in(milliseconds), &err), &err);
}
