#include <jansson.h>
#include <math.h>

#include "common/escape.h"
#include "common/map.h"
#include "deploy/certs.h"
#include "deploy/columns.h"
#include "master/monitor/listing.h"

static const char *owner_of(const vd_listed_variable *v)
{
    return v->parts.count ? v->parts.items[0].owner : v->whole.owner;
}

/* Like "ps:0 (12 parts), ps:1 (12 parts)". */
static const char *owners_text(vd_arena *arena, const vd_census *census,
                               const vd_listed_variable *v)
{
    const char *text = NULL;
    for (size_t t = 0; t < census->count; t++) {
        size_t held = 0;
        for (size_t k = 0; k < v->parts.count; k++)
            held += v->parts.items[k].owner == census->callees[t].name;
        if (held)
            text = vd_arena_format(arena, "%s%s%s (%zu part%s)", text ? text : "", text ? ", " : "",
                                   vd_short_task_name(arena, census->callees[t].name), held,
                                   held > 1 ? "s" : "");
    }
    return text ? text : vd_short_task_name(arena, v->whole.owner);
}

static vd_text_row row_of(vd_arena *arena, const vd_listed *item, const char *name,
                          const char *type, const char *owners)
{
    return (vd_text_row){{name, type, vd_arena_strdup(arena, VD_SHAPE_TEXT(&item->shape)),
                          vd_size_text(arena, (double)item->bytes),
                          item->is_initialized ? "yes" : "no",
                          vd_printable(arena, item->digest ? item->digest : "-"), owners}};
}

static void add_rows(vd_arena *arena, const vd_census *census, const vd_listed_variable *v,
                     bool shows_parts, vd_text_rows *rows)
{
    const char *name = v->whole.name;
    if (!vd_is_default_container(owner_of(v), v->container))
        name = vd_arena_format(arena, "%s (container %s)", name, v->container);
    const char *type = !strcmp(v->kind, "table") ? "table" : v->dtype ? v->dtype : "?";
    VD_ARENA_PUSH(arena, rows,
                  row_of(arena, &v->whole, vd_printable(arena, name), vd_printable(arena, type),
                         owners_text(arena, census, v)));
    for (size_t k = 0; shows_parts && k < v->parts.count; k++) {
        const vd_listed *part = &v->parts.items[k];
        VD_ARENA_PUSH(arena, rows,
                      row_of(arena, part,
                             vd_arena_format(arena, "  %s", vd_printable(arena, part->name)), "",
                             vd_short_task_name(arena, part->owner)));
    }
}

static void print_text(vd_arena *arena, const vd_census *census, const vd_listing *listing,
                       bool shows_parts)
{
    vd_text_rows rows = {0};
    VD_ARENA_PUSH(
        arena, &rows,
        (vd_text_row){{"NAME", "TYPE", "SHAPE", "SIZE", "INITIALIZED", "DIGEST", "OWNER"}});
    for (size_t i = 0; i < listing->variables.count; i++)
        add_rows(arena, census, &listing->variables.items[i], shows_parts, &rows);
    vd_print_columns(&rows, "lllrlll");
    for (size_t i = 0; i < listing->unlisted.count; i++)
        printf("Not listed: %s: %s\n", vd_short_task_name(arena, listing->unlisted.items[i].task),
               vd_printable(arena, listing->unlisted.items[i].reason));
}

static json_t *item_json(vd_arena *arena, const vd_listed *item)
{
    json_t *shape = item->shape.rank < 0 ? json_null() : json_array();
    for (int d = 0; d < item->shape.rank; d++)
        json_array_append_new(shape, json_integer(item->shape.dims[d]));
    return json_pack("{s:s,s:o,s:s?,s:b,s:s?,s:I}", "name", vd_valid_utf8(arena, item->name),
                     "shape", shape, "owner", item->owner, "initialized", item->is_initialized,
                     "digest", item->digest ? vd_valid_utf8(arena, item->digest) : NULL, "bytes",
                     (json_int_t)item->bytes);
}

static void print_json(vd_arena *arena, const vd_listing *listing)
{
    json_t *variables = json_array(), *unlisted = json_array();
    for (size_t i = 0; i < listing->variables.count; i++) {
        const vd_listed_variable *v = &listing->variables.items[i];
        json_t *object = item_json(arena, &v->whole), *parts = json_array();
        for (size_t k = 0; k < v->parts.count; k++)
            json_array_append_new(parts, item_json(arena, &v->parts.items[k]));
        json_object_update_new(
            object, json_pack("{s:s,s:s,s:s?,s:o}", "container", vd_valid_utf8(arena, v->container),
                              "kind", vd_valid_utf8(arena, v->kind), "dtype",
                              v->dtype ? vd_valid_utf8(arena, v->dtype) : NULL, "parts", parts));
        json_array_append_new(variables, object);
    }
    for (size_t i = 0; i < listing->unlisted.count; i++)
        json_array_append_new(
            unlisted, json_pack("{s:s,s:s}", "task", listing->unlisted.items[i].task, "reason",
                                vd_valid_utf8(arena, listing->unlisted.items[i].reason)));
    json_t *all = json_pack("{s:o,s:o}", "variables", variables, "unlisted", unlisted);
    json_dumpf(all, stdout, JSON_ENSURE_ASCII);
    json_decref(all);
    putchar('\n');
}

static vd_code judge(const vd_listing *listing, vd_error *err)
{
    size_t missing = 0;
    for (size_t i = 0; i < listing->unlisted.count; i++)
        missing += !listing->unlisted.items[i].is_stock;
    return missing ? vd_fail(err, VD_UNAVAILABLE,
                             "%zu task%s did not answer, so the list may be incomplete", missing,
                             missing > 1 ? "s" : "")
                   : VD_OK;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    double seconds = 60;
    bool as_json = false, shows_parts = false, skips_digests = false;
    const char *tls;
    const vd_flag flags[] = {
        {"json", NULL, NULL, "Print one JSON object, with every part", .on = &as_json},
        {"parts", NULL, NULL, "Also list the parts of split variables and tables",
         .on = &shows_parts},
        {"no-digests", NULL, NULL, "Do not hash the values", .on = &skips_digests},
        {"timeout", NULL, "SECONDS", "How long a task may take to answer", .real = &seconds,
         .min = 0.01, .max = 86400},
        vd_tls_flag(&tls),
    };
    vd_parse_flags(arguments, flags, VD_COUNT(flags));

    int64_t timeout_ms = (int64_t)ceil(seconds * 1e3);
    vd_census census = {0};
    vd_arena *arena = vd_arena_new();
    vd_code rc = vd_census_begin(&census, arguments->words[0], tls, timeout_ms, err);
    if (rc == VD_OK) {
        vd_listing listing = vd_census_variables(&census, !skips_digests, timeout_ms, arena);
        if (as_json)
            print_json(arena, &listing);
        else
            print_text(arena, &census, &listing, shows_parts);
        rc = judge(&listing, err);
    }
    vd_unref(arena);
    vd_census_end(&census);
    return rc;
}

const vd_command vd_command_vars = {
    .name = "vars",
    .summary = "List the cluster's variables and tables, with their owners and digests",
    .operands = "TARGET",
    .min_operands = 1,
    .max_operands = 1,
    .example = "varden vars grpc://127.0.0.1:2222",
    .run = run,
};
