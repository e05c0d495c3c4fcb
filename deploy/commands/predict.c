#include <csv.h>
#include <math.h>

#include "api/internal.h"
#include "common/log.h"
#include "deploy/tabular/network.h"
#include "deploy/tabular/scoring.h"
#include "deploy/train/model_folder.h"

/* The rows on which a feature has a value that training never saw. */
typedef struct {
    int64_t count, first;
} novelty;

typedef struct {
    const char *folder, *data;
    vd_dialect dialect;
    bool shows_all;

    json_t *description;
    char *checkpoint;
    vd_schema schema;
    varden_graph *graph;
    varden_session *session;
    vd_network network;
    varden_output *wide_rows;
    vd_encoder encoder;
    vd_bags bags;
    int64_t rows;
    novelty *unseen; /* For each feature. */
} prediction;

static vd_code read_description(prediction *p, vd_model_kind *kind, vd_error *err)
{
    VD_TRY(vd_model_folder_read(p->folder, &p->description, &p->checkpoint, err));
    const char *name = json_string_value(json_object_get(p->description, "model"));
    for (*kind = 0; *kind < VD_MODEL_KINDS && (!name || strcmp(name, vd_model_name(*kind)) != 0);)
        ++*kind;
    if (*kind < VD_MODEL_KINDS && !vd_model_takes_rows(*kind))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s holds an image model (%s), and predict runs linear and wide-deep ones",
                       p->folder, name);
    if (*kind == VD_MODEL_KINDS ||
        !vd_schema_unpack(json_object_get(p->description, "schema"), &p->schema))
        return vd_fail(err, VD_DATA_LOSS, "%s/model.json is damaged: it describes no model",
                       p->folder);
    return VD_OK;
}

static vd_code restore(prediction *p, vd_model_kind kind, vd_error *err)
{
    p->network = vd_network_build(p->graph, kind, (int)p->schema.classes.count);
    p->wide_rows = varden_table_lookup(p->graph, p->network.wide, p->network.ids);
    varden_status status = {0};
    p->session = varden_session_new(p->graph, "", NULL, &status);
    if (p->session)
        varden_restore(p->session, p->checkpoint, VARDEN_NONE, &status);
    return vd_error_wrap(err, vd_status_error(&status, err), "loading the model in %s", p->folder);
}

/* A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text. */
static void print_label(const char *label)
{
    bool is_formula = strchr("=+-@", *label) && !vd_cell_plain_number(label, &(double){0});
    char *cell = vd_format("%s%s", is_formula ? "'" : "", label);
    if (strpbrk(cell, "\",;\t\n"))
        csv_fwrite(stdout, cell, strlen(cell));
    else
        fputs(cell, stdout);
    free(cell);
}

static void print_header(const vd_schema *schema)
{
    fputs("prediction", stdout);
    for (size_t i = 0; i < schema->classes.count; i++) {
        putchar(',');
        print_label(schema->classes.items[i]);
    }
    putchar('\n');
}

static void print_row(const prediction *p, const float *logits)
{
    int classes = (int)p->schema.classes.count, best = vd_likeliest(logits, classes);
    double total = vd_log_total(logits, classes);
    print_label(p->schema.classes.items[best]);
    for (int i = 0; i < classes; i++) {
        if (p->shows_all || i == (classes == 2 ? 1 : best))
            printf(",%.6g", exp(logits[i] - total));
    }
    putchar('\n');
}

/* Only training makes a row of the table other than zero. */
static vd_code count_unseen(prediction *p, vd_error *err)
{
    varden_tensor *result;
    VD_TRY(vd_network_run(&p->network, p->session, &p->bags, p->wide_rows, &result, err));
    const float *values = varden_tensor_data(result);
    const vd_term *term = p->bags.terms.items;
    for (size_t row = 0; row < p->bags.bags.count; row++) {
        for (int i = 0; i < p->bags.bags.items[row].terms; i++, term++) {
            novelty *unseen = &p->unseen[term->feature];
            if (*values == 0 && !unseen->count++)
                unseen->first = p->rows + (int64_t)row + 1;
            values += p->schema.classes.count;
        }
    }
    varden_tensor_free(result);
    return VD_OK;
}

static void note_unseen(const prediction *p)
{
    enum { MOST_NOTES = 10 };
    for (size_t i = 0, notes = 0; i < p->schema.features.count && notes < MOST_NOTES; i++) {
        vd_column column = p->schema.features.items[i];
        if (column.is_number || !p->unseen[i].count)
            continue;
        column.position = p->encoder.positions[i];
        vd_log(
            "predict",
            "note: %s has a value that training never saw in %lld of %lld rows, first in row %lld",
            vd_column_title(p->schema.arena, &column), (long long)p->unseen[i].count,
            (long long)p->rows, (long long)p->unseen[i].first);
        notes++;
    }
}

static vd_code predict_bags(prediction *p, vd_error *err)
{
    varden_tensor *result;
    VD_TRY(vd_network_run(&p->network, p->session, &p->bags, p->network.logits, &result, err));
    const float *logits = varden_tensor_data(result);
    for (size_t i = 0; i < p->bags.bags.count; i++)
        print_row(p, logits + i * p->schema.classes.count);
    varden_tensor_free(result);
    if (!p->schema.is_libsvm)
        VD_TRY(count_unseen(p, err));
    p->rows += (int64_t)p->bags.bags.count;
    return VD_OK;
}

static vd_code predict(prediction *p, vd_error *err)
{
    if (!p->folder || !p->data)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "give --model the folder that varden train wrote, and --data a file");
    vd_model_kind kind;
    VD_TRY(read_description(p, &kind, err));
    VD_TRY(vd_encoder_open(&p->encoder, strcmp(p->data, "-") != 0 ? p->data : "/dev/stdin",
                           &p->dialect, &p->schema, false, err));
    VD_TRY(restore(p, kind, err));
    p->unseen = vd_arena_alloc(p->schema.arena, p->schema.features.count, sizeof *p->unseen);
    if (p->shows_all)
        print_header(&p->schema);
    while (!ferror(stdout)) {
        VD_TRY(vd_encoder_next(&p->encoder, &p->bags, err));
        if (!p->bags.bags.count)
            break;
        VD_TRY(predict_bags(p, err));
    }
    note_unseen(p);
    return VD_OK;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    prediction p = {0};
    vd_flag rows[3 + VD_DIALECT_FLAG_COUNT] = {
        {"model", NULL, "FOLDER", "What varden train --out wrote", .text = &p.folder},
        {"data", NULL, "FILE", "Rows, with or without their label; - is standard input",
         .text = &p.data},
        {"all", NULL, NULL, "Write a header, and the probability of every class",
         .on = &p.shows_all},
    };
    vd_dialect_flag_rows(&p.dialect, rows + VD_COUNT(rows) - VD_DIALECT_FLAG_COUNT);
    vd_parse_flags(arguments, rows, VD_COUNT(rows));

    p.schema.arena = vd_arena_new();
    p.graph = varden_graph_new();
    vd_code rc = predict(&p, err);
    vd_bags_end(&p.bags);
    vd_encoder_end(&p.encoder);
    varden_session_free(p.session);
    varden_graph_free(p.graph);
    vd_schema_end(&p.schema);
    free(p.checkpoint);
    json_decref(p.description);
    return rc;
}

const vd_command vd_command_predict = {
    .name = "predict",
    .summary = "Write a trained model's label and probability for each row of a file",
    .example = "varden predict --model churn --data customers.csv > predictions.csv",
    .run = run,
};
