/* Which server holds which part. Graphs place variables as they like, so all servers are asked. */
#include "ps/parameters/internal.h"

#include "common/rpc/service_row.h"
#include "common/wire/unpack.h"

typedef struct {
    const char *wanted;
    vd_arena *arena;
    VD_VEC(Varden__V1__Holding *) found;
} survey;

/* NULL unless that name is wanted. */
static Varden__V1__Holding *add_holding(survey *s, const char *name)
{
    if (*s->wanted && strcmp(s->wanted, name) != 0)
        return NULL;
    Varden__V1__Holding *holding = vd_message_new(s->arena, &varden__v1__holding__descriptor);
    holding->declaration = vd_message_new(s->arena, &varden__v1__declaration__descriptor);
    holding->declaration->name = vd_arena_strdup(s->arena, name);
    VD_ARENA_PUSH(s->arena, &s->found, holding);
    return holding;
}

static void set_form(survey *s, Varden__V1__Holding *holding, vd_dtype dtype, const vd_shape *shape)
{
    holding->is_initialized = true;
    holding->declaration->type = (Varden__V1__ElementType)dtype;
    holding->declaration->n_shape = (size_t)shape->rank;
    holding->declaration->shape =
        vd_arena_copy(s->arena, shape->dims, (size_t)shape->rank * sizeof(int64_t));
}

/* For "WHOLE/part_K", gives WHOLE and sets *index. */
static const char *whole_name(survey *s, const char *name, uint32_t *index)
{
    static const char separator[] = VD_PART_INFIX;
    const char *suffix = strrchr(name, '/');
    if (!suffix || strncmp(suffix, separator, sizeof separator - 1) != 0)
        return name;
    *index = (uint32_t)strtoul(suffix + sizeof separator - 1, NULL, 10);
    return vd_arena_strndup(s->arena, name, (size_t)(suffix - name));
}

static void survey_variable(survey *s, void *resource)
{
    vd_var *var = resource;
    pthread_mutex_lock(&var->mutex);
    const vd_tensor *value = var->value;
    Varden__V1__Holding *holding =
        add_holding(s, var->part.whole ? var->part.whole : var->resource.name);
    if (holding && (holding->is_part = var->part.whole != NULL))
        whole_name(s, var->resource.name, &holding->part);
    if (holding && value) {
        set_form(s, holding, value->dtype, holding->is_part ? &var->part.shape : &value->shape);
        if (value->dtype == VD_I64 && value->shape.rank == 0)
            holding->value = *(int64_t *)value->data;
    }
    pthread_mutex_unlock(&var->mutex);
}

static void survey_table(survey *s, void *table)
{
    uint32_t index = 0;
    Varden__V1__Holding *holding =
        add_holding(s, whole_name(s, ((vd_resource *)table)->name, &index));
    if (!holding)
        return;
    holding->is_part = true;
    holding->part = index;
    Varden__V1__TableOptions *options = holding->declaration->table =
        vd_message_new(s->arena, &varden__v1__table_options__descriptor);
    vd_table_status status = vd_table_status_of(table);
    if (status.is_initialized)
        set_form(s, holding, VD_F32, VD_SHAPE(status.spec.width));
    options->shards = status.spec.shards;
    options->admit_after = status.spec.admit_after;
    options->max_age = status.spec.max_age;
    options->capacity = status.spec.capacity;
}

static vd_code serve_survey(vd_exchange *x)
{
    static const struct {
        const vd_class *class;
        void (*add)(survey *s, void *resource);
    } kinds[] = {{&vd_resource_var_class, survey_variable},
                 {&vd_ref_var_class, survey_variable},
                 {&vd_table_class, survey_table}};
    vd_parameter_service *service = x->context;
    const Varden__V1__SurveyRequest *request = x->request;
    if (request->epoch)
        VD_TRY(vd_ledger_check_epoch(service->ledger, request->epoch, x->err));
    survey s = {request->name, x->arena};
    size_t length = strlen(s.wanted), count;
    for (size_t k = 0; k < VD_COUNT(kinds); k++) {
        void **all = vd_store_list(service->host.store, kinds[k].class, &count);
        for (size_t i = 0; i < count; i++) {
            const vd_resource *resource = all[i];
            if (strncmp(resource->name, s.wanted, length) == 0 &&
                strcmp(resource->container, service->container) == 0)
                kinds[k].add(&s, all[i]);
            vd_unref(all[i]);
        }
        free(all);
    }
    Varden__V1__SurveyResponse *response = x->response;
    response->holdings = s.found.items;
    response->n_holdings = s.found.count;
    response->has_offer = vd_has_offer(service, request->client, request->name);
    return VD_OK;
}

const vd_service_row vd_survey_method =
    VD_SERVICE_ROW(VD_PEERS_METHOD("Survey"), varden__v1__survey, serve_survey);

static void file_holding(vd_arena *arena, vd_map *by_name, const Varden__V1__Holding *holding,
                         int server)
{
    /* Only this service may say what has been declared. */
    holding->declaration->initializer = NULL;
    holding->declaration->optimizer = NULL;
    vd_holdings *all = vd_map_get_text(by_name, holding->declaration->name);
    if (!all) {
        all = vd_arena_alloc(arena, 1, sizeof *all);
        all->name = holding->declaration->name;
        vd_map_put_text(by_name, all->name, all);
    }
    VD_ARENA_PUSH(arena, &all->parts, (struct vd_held){holding, server});
    if (holding->is_initialized && !all->initialized)
        all->initialized = holding;
}

vd_code vd_survey(vd_exchange *x, const Varden__V1__SurveyRequest *request, vd_map *by_name,
                  bool *has_offer)
{
    const vd_parameter_service *service = x->context;
    Varden__V1__SurveyResponse **responses;
    VD_TRY(vd_ask_servers(x, &vd_survey_method, request, &responses));
    for (int server = 0; server < service->servers; server++) {
        if (has_offer)
            has_offer[server] = responses[server]->has_offer;
        for (size_t i = 0; i < responses[server]->n_holdings; i++)
            if (responses[server]->holdings[i]->declaration)
                file_holding(x->arena, by_name, responses[server]->holdings[i], server);
    }
    return VD_OK;
}

vd_code vd_survey_one(vd_exchange *x, const char *name, uint64_t epoch, uint64_t client,
                      bool *has_offer, const vd_holdings **out)
{
    static const vd_holdings nothing;
    Varden__V1__SurveyRequest request = VARDEN__V1__SURVEY_REQUEST__INIT;
    request.name = (char *)name;
    request.epoch = epoch;
    request.client = client;
    vd_map by_name = {0};
    vd_code rc = vd_survey(x, &request, &by_name, has_offer);
    const vd_holdings *found = vd_map_get_text(&by_name, name);
    *out = found ? found : &nothing;
    vd_map_clear(&by_name, NULL);
    return rc;
}
