#include "common/digest.h"
#include "api/builder.h"

_Static_assert((int)VARDEN_DIGEST_SIZE == (int)VD_DIGEST_TEXT_SIZE, "one is written to the other");

varden_code varden_digest(varden_session *session, size_t count, varden_output *const *variables,
                          char digest[VARDEN_DIGEST_SIZE], varden_status *status)
{
    const varden_graph *g = vd_session_graph(session);
    vd_list_or(g, VARDEN_GLOBAL_VARIABLES, &count, &variables);
    varden_output **reads = vd_alloc(count, sizeof *reads);
    varden_tensor **values = vd_alloc(count, sizeof *values);
    vd_named_digest *items = vd_alloc(count, sizeof *items);
    varden_status own;
    vd_code rc = vd_api_graph_error(g, &own.error);
    for (size_t i = 0; rc == VD_OK && i < count; i++) {
        vd_variable *variable;
        rc = vd_api_variable(variables[i], &variable, &own.error);
        if (rc == VD_OK) {
            reads[i] = variable->value;
            items[i].name = variable->name;
        }
    }
    if (rc == VD_OK && count)
        rc = (vd_code)varden_session_run(session, VARDEN_NONE, NULL, count, reads, values,
                                         VARDEN_NONE, &own);
    digest[0] = '\0';
    if (rc == VD_OK) {
        for (size_t i = 0; i < count; i++) {
            items[i].digest = vd_digest_tensor(vd_api_tensor(values[i]));
            varden_tensor_free(values[i]);
        }
        vd_digest_format(vd_digest_all(items, count), digest);
    }
    free(reads);
    free(values);
    free(items);
    return vd_api_report(status, rc, &own.error);
}
