#include "api/internal.h"

_Static_assert((int)VARDEN_UNAUTHENTICATED == (int)VD_UNAUTHENTICATED, "codes are cast");

const char *varden_version(void)
{
    return VD_VERSION;
}

varden_status *varden_status_new(void)
{
    return VD_NEW(varden_status);
}

void varden_status_free(varden_status *status)
{
    free(status);
}

varden_code varden_status_code(const varden_status *status)
{
    return (varden_code)status->error.code;
}

const char *varden_status_message(const varden_status *status)
{
    return status->error.message;
}

const char *varden_code_name(varden_code code)
{
    return vd_code_name(vd_code_from_wire(code));
}

varden_code vd_api_report(varden_status *status, vd_code rc, const vd_error *err)
{
    if (!status)
        return (varden_code)rc;
    if (rc == VD_OK)
        status->error.message[0] = '\0';
    else if (err != &status->error)
        status->error = *err;
    status->error.code = rc;
    return (varden_code)rc;
}
