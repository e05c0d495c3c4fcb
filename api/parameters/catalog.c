/* Declaring and finding parameters. */
#include "api/parameters/client.h"

void vd_parameter_free(void *parameter)
{
    varden_parameter *p = parameter;
    vd_unref(p->arena);
    free(p->name);
    free(p);
}

/* The client has one varden_parameter for each name, which this brings up to date. */
static vd_code adopt(varden_client *client, vd_arena *arena, Varden__V1__Parameter *message,
                     varden_parameter **out, vd_error *err)
{
    vd_outline outline;
    VD_TRY(vd_outline_placed(message, client->servers, &outline, err));
    varden_parameter *p = vd_map_get_text(&client->parameters, outline.name);
    if (!p) {
        p = VD_NEW(varden_parameter);
        p->client = client;
        p->name = vd_strdup(outline.name);
        vd_map_put_text(&client->parameters, p->name, p);
    }
    vd_unref(p->arena);
    p->arena = vd_ref(arena);
    p->message = message;
    p->outline = outline;
    *out = p;
    return VD_OK;
}

/* With NULL `values`, zeros. */
static vd_code offer(varden_client *client, vd_arena *arena, Varden__V1__Parameter *message,
                     const void *values, vd_error *err)
{
    varden_parameter unborn = {client, arena, message};
    VD_TRY(vd_outline_placed(message, client->servers, &unborn.outline, err));
    size_t size = (size_t)unborn.outline.rows * unborn.outline.row_bytes;
    void *zeros = values ? NULL : calloc(size + 1, 1);
    varden_item item = {&unborn, .from = values ? values : zeros, .size = size};
    vd_code rc = vd_transfer_items(client, VD_CLIENT_OPERATION(OFFER), 1, &item, err);
    free(zeros);
    return rc;
}

static vd_code declare(varden_client *client, Varden__V1__Declaration *declaration,
                       const void *values, bool fills, varden_parameter **out, vd_error *err)
{
    Varden__V1__DeclareRequest request = VARDEN__V1__DECLARE_REQUEST__INIT;
    request.declaration = declaration;
    request.client = client->id;
    request.epoch = client->epoch;
    for (bool is_declared = false; !is_declared;) {
        vd_arena *arena = vd_arena_new();
        Varden__V1__DeclareResponse *response;
        vd_code rc = vd_client_call(client, 0, VD_PARAMETERS_METHOD("Declare"), &request, arena,
                                    &varden__v1__declare_response__descriptor, &response, err);
        if (rc == VD_OK && (is_declared = !response->needs_values))
            rc = adopt(client, arena, response->parameter, out, err);
        else if (rc == VD_OK && !values && !fills)
            rc = vd_fail(err, VD_FAILED_PRECONDITION,
                         "The cluster has lost '%s', whose values were given: declare it again",
                         declaration->name);
        else if (rc == VD_OK)
            rc = offer(client, arena, response->parameter, values, err);
        vd_unref(arena);
        VD_TRY(rc);
    }
    (*out)->is_declared = true;
    return VD_OK;
}

static vd_code check_declaration(const varden_declaration *declaration, vd_error *err)
{
    if (!declaration)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The declaration is NULL");
    if (declaration->misuse)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Parameter '%s': %s", declaration->message->name,
                       declaration->misuse);
    vd_outline outline;
    VD_TRY(vd_outline_declared(declaration->message, &outline, err));
    size_t size = (size_t)outline.rows * outline.row_bytes;
    if (declaration->message->initializer->kind == VARDEN__V1__INITIALIZER__KIND__GIVEN &&
        !outline.is_table && (declaration->size != size || (size && !declaration->values)))
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is given %zu bytes, but %s %s takes %zu",
                       outline.name, declaration->values ? declaration->size : 0,
                       vd_dtype_name(outline.dtype), VD_SHAPE_TEXT(&outline.shape), size);
    return VD_OK;
}

varden_parameter *varden_declare(varden_client *client, const varden_declaration *declaration,
                                 varden_status *status)
{
    vd_error err;
    varden_parameter *parameter = NULL;
    vd_client_begin_call(client);
    vd_code rc = check_declaration(declaration, &err);
    if (rc == VD_OK)
        rc = declare(client, declaration->message, declaration->values, true, &parameter, &err);
    vd_api_report(status, rc, &err);
    return parameter;
}

static vd_code list(varden_client *client, const char *name, vd_arena *arena,
                    Varden__V1__ListResponse **response, vd_error *err)
{
    Varden__V1__ListRequest request = VARDEN__V1__LIST_REQUEST__INIT;
    request.name = (char *)name;
    request.epoch = client->epoch;
    return vd_client_call(client, 0, VD_PARAMETERS_METHOD("List"), &request, arena,
                          &varden__v1__list_response__descriptor, response, err);
}

static vd_code find(varden_client *client, const char *name, varden_parameter **out, vd_error *err)
{
    if (!name || !*name)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A parameter needs a name");
    vd_arena *arena = vd_arena_new();
    Varden__V1__ListResponse *response;
    vd_code rc = list(client, name, arena, &response, err);
    if (rc == VD_OK)
        rc =
            adopt(client, arena, response->n_parameters ? response->parameters[0] : NULL, out, err);
    vd_unref(arena);
    return rc;
}

varden_parameter *varden_client_find(varden_client *client, const char *name, varden_status *status)
{
    vd_error err;
    varden_parameter *parameter = NULL;
    vd_client_begin_call(client);
    vd_api_report(status, find(client, name, &parameter, &err), &err);
    return parameter;
}

varden_tensor *varden_client_list(varden_client *client, varden_status *status)
{
    vd_error err;
    vd_arena *arena = vd_arena_new();
    Varden__V1__ListResponse *response;
    vd_tensor *names = NULL;
    vd_client_begin_call(client);
    vd_code rc = list(client, "", arena, &response, &err);
    if (rc == VD_OK)
        rc =
            vd_tensor_new(NULL, VD_STRING, VD_SHAPE((int64_t)response->n_parameters), &names, &err);
    for (size_t i = 0; rc == VD_OK && i < response->n_parameters; i++) {
        const Varden__V1__Declaration *declaration = response->parameters[i]->declaration;
        if (declaration)
            vd_string_set(vd_tensor_at(names, (int64_t)i), declaration->name,
                          strlen(declaration->name));
    }
    vd_unref(arena);
    vd_api_report(status, rc, &err);
    return vd_public_tensor(names);
}

vd_code vd_client_refresh(varden_client *client, vd_error *err)
{
    bool fills = client->options.accepts_loss;
    for (vd_map_entry *e = client->parameters.first; e; e = vd_map_next(e)) {
        varden_parameter *p = vd_map_value(e);
        vd_code rc = p->is_declared ? declare(client, p->message->declaration, NULL, fills, &p, err)
                                    : find(client, p->name, &p, err);
        /* Its owner may yet make it again. Until then, using it says that it is not there. */
        if (rc != VD_OK && rc != VD_NOT_FOUND)
            return rc;
    }
    return VD_OK;
}

const char *varden_parameter_name(const varden_parameter *parameter)
{
    return parameter->name;
}

varden_dtype varden_parameter_dtype(const varden_parameter *parameter)
{
    return (varden_dtype)parameter->outline.dtype;
}

int varden_parameter_rank(const varden_parameter *parameter)
{
    return parameter->outline.shape.rank;
}

const int64_t *varden_parameter_dims(const varden_parameter *parameter)
{
    return parameter->outline.shape.dims;
}
