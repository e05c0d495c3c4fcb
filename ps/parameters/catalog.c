/* Join, Declare and List. */
#include "ps/parameters/internal.h"

#include "common/wire/unpack.h"

vd_code vd_serve_join(vd_exchange *x)
{
    const vd_parameter_service *service = x->context;
    const vd_parameter_host *host = &service->host;
    const Varden__V1__JoinRequest *request = x->request;
    Varden__V1__JoinResponse *response = x->response;
    if (!service->servers)
        return vd_fail(x->err, VD_FAILED_PRECONDITION,
                       "Pull and push need a job named ps, which the cluster of %s lacks",
                       service->task);
    /* The first survey only finds out whether a server is down, and tells the client which. */
    const vd_holdings *counter;
    VD_TRY(vd_survey_one(x, VD_STEP_COUNTER, 0, 0, NULL, &counter));
    response->epoch = request->epoch;
    VD_TRY(host->recover(host->context, request->accepts_loss, &x->patience, &response->epoch,
                         x->err));
    VD_TRY(vd_survey_one(x, VD_STEP_COUNTER, response->epoch, 0, NULL, &counter));
    for (size_t i = 0; i < counter->parts.count; i++) {
        const struct vd_held *held = &counter->parts.items[i];
        if (i == 0 || held->holding == counter->initialized) {
            response->pace_server = (uint32_t)held->server;
            response->step = held->holding->value;
        }
    }
    response->n_servers = (size_t)service->servers;
    response->servers = vd_arena_alloc(x->arena, response->n_servers, sizeof(char *));
    for (int i = 0; i < service->servers; i++)
        response->servers[i] = vd_arena_strdup(
            x->arena, i == service->self
                          ? ""
                          : host->callee(host->context, service->first_server + i).address);
    return VD_OK;
}

/* Where the parts of a parameter are, or are to go. */
typedef struct {
    Varden__V1__Parameter *parameter;
    bool *is_initialized; /* For each part. */
    bool is_whole;        /* All are. */
} placement;

static vd_code place_found_parts(vd_exchange *x, const vd_holdings *found, bool is_split,
                                 placement *p)
{
    const vd_parameter_service *service = x->context;
    const vd_member *servers = service->host.cluster->members.items + service->first_server;
    uint32_t *server_of = p->parameter->servers;
    for (size_t i = 0; i < found->parts.count; i++) {
        const struct vd_held *held = &found->parts.items[i];
        const Varden__V1__Holding *holding = held->holding;
        uint32_t k = holding->part;
        if (holding->is_part != is_split || k >= p->parameter->n_servers)
            continue;
        if (p->is_initialized[k] && holding->is_initialized && (int)server_of[k] != held->server)
            return vd_fail(x->err, VD_FAILED_PRECONDITION, "Both %s and %s hold a value of '%s'",
                           servers[server_of[k]].text, servers[held->server].text, found->name);
        if (!p->is_initialized[k])
            server_of[k] = (uint32_t)held->server;
        p->is_initialized[k] |= holding->is_initialized;
    }
    return VD_OK;
}

static vd_code place(vd_exchange *x, Varden__V1__Declaration *declaration, const vd_holdings *found,
                     placement *p)
{
    const vd_parameter_service *service = x->context;
    vd_outline outline;
    VD_TRY(vd_outline_declared(declaration, &outline, x->err));
    const Varden__V1__Holding *model = found->initialized   ? found->initialized
                                       : found->parts.count ? found->parts.items[0].holding
                                                            : NULL;
    if (!outline.is_table && model && !model->is_part)
        outline.parts = 1;
    size_t parts = (size_t)outline.parts;
    Varden__V1__Parameter *parameter = vd_message_new(x->arena, &varden__v1__parameter__descriptor);
    parameter->declaration = declaration;
    parameter->n_servers = parts;
    parameter->servers = vd_arena_alloc(x->arena, parts, sizeof(uint32_t));
    for (int k = 0; k < outline.parts; k++)
        parameter->servers[k] = (uint32_t)vd_part_task(outline.name, k, service->servers);
    *p = (placement){parameter, vd_arena_alloc(x->arena, parts, sizeof(bool)), true};
    VD_TRY(place_found_parts(x, found, outline.is_table || parts > 1, p));
    for (size_t k = 0; k < parts; k++)
        p->is_whole &= p->is_initialized[k];

    uint8_t *ticket =
        vd_arena_alloc(x->arena, protobuf_c_message_get_packed_size(&parameter->base), 1);
    size_t size = protobuf_c_message_pack(&parameter->base, ticket);
    parameter->ticket = (ProtobufCBinaryData){size, ticket};
    parameter->n_first_rows = outline.is_table ? 0 : parts;
    parameter->first_rows = vd_arena_alloc(x->arena, parts, sizeof(int64_t));
    for (size_t k = 0; k < parameter->n_first_rows; k++)
        parameter->first_rows[k] = vd_outline_first_row(&outline, (int)k);
    return VD_OK;
}

/* *out is NULL if there has been none. */
static vd_code earlier_declaration(vd_exchange *x, const char *name, Varden__V1__Declaration **out)
{
    const vd_parameter_service *service = x->context;
    vd_note *note =
        vd_store_find(service->host.store, service->container, vd_note_class.name, name);
    *out = NULL;
    vd_code rc = note ? vd_declaration_from_note(x->arena, note, out, x->err) : VD_OK;
    vd_unref(note);
    return rc;
}

static bool is_same_form(const Varden__V1__Declaration *a, const Varden__V1__Declaration *b)
{
    bool is_same = a->type == b->type && a->n_shape == b->n_shape && !a->table == !b->table &&
                   (!a->table || a->table->shards == b->table->shards);
    for (size_t i = 0; is_same && i < a->n_shape; i++)
        is_same = a->shape[i] == b->shape[i];
    return is_same;
}

static vd_code check_conflicts(vd_exchange *x, const Varden__V1__Declaration *wanted,
                               const Varden__V1__Declaration *earlier, const vd_holdings *found)
{
    const char *text = vd_declaration_text(x->arena, wanted);
    const Varden__V1__Declaration *other =
        earlier && strcmp(vd_declaration_text(x->arena, earlier), text) != 0 ? earlier : NULL;
    for (size_t i = 0; !other && i < found->parts.count; i++) {
        const Varden__V1__Holding *holding = found->parts.items[i].holding;
        if (holding->is_initialized && !is_same_form(holding->declaration, wanted))
            other = holding->declaration;
    }
    if (!other)
        return VD_OK;
    return vd_fail(x->err, VD_FAILED_PRECONDITION, "'%s' cannot be declared as %s: it exists as %s",
                   wanted->name, text, vd_declaration_text(x->arena, other));
}

static vd_code record(void *context, vd_error *err)
{
    (void)err;
    const vd_exchange *x = context;
    const vd_parameter_service *service = x->context;
    const Varden__V1__DeclareResponse *response = x->response;
    vd_note *note = vd_declaration_to_note(service->container, response->parameter->declaration);
    vd_unref(vd_store_intern(service->host.store, note));
    return VD_OK;
}

static vd_code declare(vd_exchange *x)
{
    const vd_parameter_service *service = x->context;
    const Varden__V1__DeclareRequest *request = x->request;
    Varden__V1__DeclareResponse *response = x->response;
    vd_outline outline;
    Varden__V1__Declaration *wanted, *earlier;
    VD_TRY(vd_outline_declared(request->declaration, &outline, x->err));
    VD_TRY(vd_declaration_complete(x->arena, request->declaration, &outline, &wanted, x->err));
    VD_TRY(vd_ledger_check_epoch(service->ledger, request->epoch, x->err));
    VD_TRY(earlier_declaration(x, wanted->name, &earlier));
    const vd_holdings *found;
    bool *has_offer = vd_arena_alloc(x->arena, (size_t)service->servers, sizeof(bool));
    VD_TRY(vd_survey_one(x, wanted->name, request->epoch, request->client, has_offer, &found));
    VD_TRY(check_conflicts(x, wanted, earlier, found));
    placement p;
    VD_TRY(place(x, wanted, found, &p));
    response->parameter = p.parameter;

    bool is_given = wanted->initializer->kind == VARDEN__V1__INITIALIZER__KIND__GIVEN;
    for (size_t k = 0; is_given && !p.is_whole && k < p.parameter->n_servers; k++)
        response->needs_values |= !has_offer[p.parameter->servers[k]];
    if (response->needs_values)
        return VD_OK;
    Varden__V1__CreateRequest create = VARDEN__V1__CREATE_REQUEST__INIT;
    create.ticket = p.parameter->ticket;
    create.epoch = request->epoch;
    create.client = request->client;
    create.replaces =
        !earlier && !p.is_whole; /* What is there is from a declaration that failed. */
    VD_TRY(vd_ask_servers(x, &vd_create_method, &create, NULL));
    return vd_ledger_guard(service->ledger, request->epoch, record, x, x->err);
}

vd_code vd_serve_declare(vd_exchange *x)
{
    return vd_serve_alone(x, declare);
}

static vd_code describe(vd_exchange *x, const vd_holdings *found, Varden__V1__Parameter **out)
{
    Varden__V1__Declaration *declared, *present = found->initialized->declaration;
    VD_TRY(earlier_declaration(x, found->name, &declared));
    placement p;
    VD_TRY(place(x, declared && is_same_form(declared, present) ? declared : present, found, &p));
    *out = p.parameter;
    return p.is_whole
               ? VD_OK
               : vd_fail(x->err, VD_NOT_FOUND, "Only some parts of '%s' have a value", found->name);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(Varden__V1__Parameter *const *)a)->declaration->name,
                  (*(Varden__V1__Parameter *const *)b)->declaration->name);
}

static vd_code list(vd_exchange *x, const vd_map *all)
{
    const char *name = ((const Varden__V1__ListRequest *)x->request)->name;
    Varden__V1__ListResponse *response = x->response;
    response->parameters = vd_arena_alloc(x->arena, vd_map_count(all), sizeof(void *));
    for (vd_map_entry *e = all->first; e; e = vd_map_next(e)) {
        const vd_holdings *found = vd_map_value(e);
        if (!found->initialized)
            continue;
        vd_code rc = describe(x, found, &response->parameters[response->n_parameters]);
        if (rc != VD_OK && *name)
            return rc;
        response->n_parameters += rc == VD_OK;
    }
    if (*name && !response->n_parameters)
        return vd_fail(x->err, VD_NOT_FOUND, "No ps holds an initialized variable or table '%s'",
                       name);
    qsort(response->parameters, response->n_parameters, sizeof(void *), by_name);
    return VD_OK;
}

vd_code vd_serve_list(vd_exchange *x)
{
    const Varden__V1__ListRequest *request = x->request;
    VD_TRY(vd_check_first_server(x->context, x->err));
    Varden__V1__SurveyRequest survey = VARDEN__V1__SURVEY_REQUEST__INIT;
    survey.name = request->name;
    survey.epoch = request->epoch;
    vd_map all = {0};
    vd_code rc = vd_survey(x, &survey, &all, NULL);
    if (rc == VD_OK)
        rc = list(x, &all);
    vd_map_clear(&all, NULL);
    return rc;
}
