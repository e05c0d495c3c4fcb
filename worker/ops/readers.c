/* The ops that read input files, and the readers that take their files' names from a queue.
 *
 * Calls take turns at a reader. One may wait for its turn and then for a name; since it is woken
 * under a lock, it goes on as a job of the pool. */
#include <inttypes.h>
#include <string.h>

#include "common/formats/records.h"
#include "ps/queue.h"
#include "worker/ops/state.h"

typedef struct {
    vd_monitor monitor;
    vd_line waiting;
    bool is_taken;
    atomic_llong records_produced, files_completed;
    /* For the call whose turn it is. */
    vd_record_format format;
    vd_records *file;
    vd_string name;
} reader;

static void serve(vd_monitor *monitor)
{
    reader *r = (reader *)monitor;
    if (!r->is_taken && r->waiting.first) {
        r->is_taken = true;
        vd_waiter_wake(r->waiting.first, VD_OK);
    }
}

static void explain_turn(const vd_monitor *monitor, const vd_waiter *waiter, vd_error *text)
{
    (void)waiter;
    vd_error_append(text, "reader '%s'", monitor->resource.name);
}

static void close_file(reader *r)
{
    vd_records_close(r->file);
    r->file = NULL;
}

static void destroy(vd_object *object)
{
    reader *r = (reader *)object;
    close_file(r);
    free(r->name.data);
    vd_monitor_finish(&r->monitor);
    free(r);
}

static const vd_class reader_class = {"Reader", destroy};

static void *create_reader(const void *format, const char *container, const char *name)
{
    static const vd_monitor_hooks hooks = {serve, explain_turn};
    reader *r = VD_NEW(reader);
    vd_monitor_init(&r->monitor, &reader_class, &hooks, container, name);
    r->format = *(const vd_record_format *)format;
    return r;
}

static vd_code prepare_reader(vd_kernel *kernel, vd_error *err)
{
    enum { CONTAINER, SHARED_NAME, COMPRESSION };
    enum { SKIPPED_LINES = COMPRESSION, HEADER, SIZE, HOP, FOOTER };
    static const vd_state_maker maker = {create_reader};
    const vd_attr *attr = kernel->attr;
    vd_record_format *f = vd_arena_alloc(kernel->arena, 1, sizeof *f);
    f->kind = *(const vd_record_kind *)kernel->op->variant;
    if (f->kind == VD_TEXT_LINES)
        f->header = attr[SKIPPED_LINES].i;
    if (f->kind == VD_FIXED_RECORDS)
        *f = (vd_record_format){f->kind, .header = attr[HEADER].i, attr[SIZE].i,
                                attr[HOP].i ? attr[HOP].i : attr[SIZE].i, attr[FOOTER].i};
    if (f->header < 0 || f->hop < 0 || f->footer < 0 || f->size < (f->kind == VD_FIXED_RECORDS))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "A reader's sizes must be >= 0, and record_bytes must be > 0");
    if (f->kind == VD_FIXED_RECORDS || f->kind == VD_TF_RECORDS) {
        f->is_gzipped = attr[COMPRESSION].count > 0;
        if (f->is_gzipped && (strcmp(attr[COMPRESSION].s, "GZIP") != 0 || f->footer))
            return vd_fail(err, VD_UNIMPLEMENTED,
                           "The only compression supported is GZIP, without footer_bytes");
    }
    return vd_declare_state(kernel, &maker, f, &attr[CONTAINER], attr[SHARED_NAME].count, err);
}

typedef struct {
    vd_waiter turn;
    vd_queue_request request;
    vd_job job;
    vd_code woken_with;
    bool has_turn;
    pthread_mutex_t mutex; /* Orders a cancellation with the start of a wait. */
    bool is_cancelled;
    reader *reader;
    vd_queue *queue; /* NULL for a reset. */
    vd_tensor *name;
    int64_t wanted;
    VD_VEC(vd_string) keys_and_values;
} reading;

static void wake(vd_waiter *waiter, vd_code rc)
{
    vd_call *c = waiter->context;
    reading *task = c->waiter;
    task->woken_with = rc;
    task->has_turn |= rc == VD_OK;
    vd_pool_submit(c->pool, &task->job);
}

static vd_code local_path(vd_call *c, const vd_tensor *path, const char **local)
{
    const vd_string *text = path->data;
    if (path->count != 1 || strlen(vd_string_text(text)) != text->size)
        return vd_invalid(c, "A file's name must be one string with no NUL in it");
    return vd_confine_path(c->kernel->env->files, vd_call_hold(c, vd_arena_new()),
                           vd_string_text(text), local, c->err);
}

static vd_code open_next(vd_call *c, reading *task)
{
    reader *r = task->reader;
    const vd_string *name = task->name->data;
    const char *path;
    VD_TRY(local_path(c, task->name, &path));
    vd_string_set(&r->name, name->data, name->size);
    return vd_records_open(&r->format, path, &r->file, c->err);
}

/* Stops at the end of the file. A damaged file is given up. */
static vd_code take_records(vd_call *c, reading *task)
{
    reader *r = task->reader;
    bool is_whole = r->format.kind == VD_WHOLE_FILE;
    while (r->file && (int64_t)task->keys_and_values.count / 2 < task->wanted) {
        vd_string value = {0};
        int64_t position;
        vd_code rc = vd_records_next(r->file, &value, &position, c->err);
        if (rc != VD_OK || is_whole) {
            close_file(r);
            r->files_completed++;
        }
        if (rc != VD_OK) {
            free(value.data);
            return rc == VD_OUT_OF_RANGE ? VD_OK : rc;
        }
        char *key =
            is_whole ? vd_strdup(r->name.data) : vd_format("%s:%" PRId64, r->name.data, position);
        VD_PUSH(&task->keys_and_values, (vd_string){key, strlen(key)});
        VD_PUSH(&task->keys_and_values, value);
        r->records_produced++;
    }
    return VD_OK;
}

static vd_code output_records(vd_call *c, reading *task)
{
    int64_t count = (int64_t)task->keys_and_values.count / 2;
    for (int i = 0; i < c->n_out; i++) {
        VD_TRY(vd_output_new(c, i, c->n_in > 2 ? VD_SHAPE(count) : VD_SCALAR));
        for (int64_t k = 0; k < count; k++) {
            ((vd_string *)c->out[i]->data)[k] = task->keys_and_values.items[2 * k + i];
            task->keys_and_values.items[2 * k + i].data = NULL;
        }
    }
    return VD_OK;
}

static vd_code advance(vd_call *c, reading *task, bool *is_waiting)
{
    VD_TRY(task->woken_with);
    if (!task->queue) {
        close_file(task->reader);
        task->reader->records_produced = task->reader->files_completed = 0;
        return VD_OK;
    }
    if (task->name)
        VD_TRY(open_next(c, task));
    VD_TRY(take_records(c, task));
    if (task->keys_and_values.count > 0 || task->wanted <= 0)
        return output_records(c, task);
    if (task->is_cancelled)
        return vd_fail(c->err, VD_CANCELLED, "The read was cancelled");
    vd_unref(task->name);
    task->name = NULL;
    task->request = (vd_queue_request){
        {wake, c->err, c}, VD_ONE_ELEMENT, &task->name, 1, c->kernel->env->buffers};
    vd_queue_dequeue(task->queue, &task->request);
    *is_waiting = true;
    return VD_OK;
}

static void proceed(vd_job *job)
{
    reading *task = VD_CONTAINER(job, reading, job);
    vd_call *c = task->turn.context;
    bool is_waiting = false;
    pthread_mutex_lock(&task->mutex);
    vd_code rc = advance(c, task, &is_waiting);
    pthread_mutex_unlock(&task->mutex);
    if (is_waiting)
        return;
    if (task->has_turn) {
        vd_monitor_enter(&task->reader->monitor);
        task->reader->is_taken = false;
        vd_monitor_leave(&task->reader->monitor);
    }
    for (size_t i = 0; i < task->keys_and_values.count; i++)
        free(task->keys_and_values.items[i].data);
    free(task->keys_and_values.items);
    vd_unref(task->name);
    vd_call_finish(c, rc);
}

static vd_code use_reader(vd_call *c)
{
    reader *r;
    vd_queue *queue = NULL;
    int64_t wanted = 1;
    VD_TRY(vd_input_resource(c, 0, &reader_class, &r));
    if (c->n_in > 1) {
        VD_TRY(vd_input_resource(c, 1, &vd_queue_class, &queue));
        const vd_queue_spec *spec = vd_queue_spec_of(queue);
        if (spec->width != 1 || spec->components[0].dtype != VD_STRING)
            return vd_invalid(c, "Expected queue with single string component");
    }
    if (c->n_in > 2)
        VD_TRY(vd_input_int(c, 2, &wanted));
    reading *task = vd_call_wait(c, sizeof *task);
    *task = (reading){{wake, c->err, c}, .job = {proceed}, .mutex = PTHREAD_MUTEX_INITIALIZER,
                      .reader = r,       .queue = queue,   .wanted = wanted};
    vd_monitor_enter(&r->monitor);
    vd_line_join(&r->waiting, &r->monitor, &task->turn);
    vd_monitor_leave(&r->monitor);
    return VD_OK;
}

static void cancel(vd_call *c)
{
    reading *task = c->waiter;
    pthread_mutex_lock(&task->mutex);
    task->is_cancelled = true;
    vd_waiter_cancel(&task->turn);
    vd_waiter_cancel(&task->request.waiter);
    pthread_mutex_unlock(&task->mutex);
}

static void explain(vd_call *c, vd_error *text)
{
    reading *task = c->waiter;
    pthread_mutex_lock(&task->mutex);
    vd_waiter_explain(&task->turn, text);
    vd_waiter_explain(&task->request.waiter, text);
    pthread_mutex_unlock(&task->mutex);
}

static vd_code progress(vd_call *c)
{
    reader *r;
    VD_TRY(vd_input_resource(c, 0, &reader_class, &r));
    int64_t count = *(const bool *)c->variant ? r->files_completed : r->records_produced;
    c->out[0] = vd_tensor_scalar(VD_I64, &count);
    return VD_OK;
}

static vd_code read_file(vd_call *c)
{
    vd_records *file;
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    const char *path;
    VD_TRY(local_path(c, c->in[0], &path));
    VD_TRY(vd_output_new(c, 0, VD_SCALAR));
    VD_TRY(vd_records_open(&(vd_record_format){VD_WHOLE_FILE}, path, &file, c->err));
    vd_code rc = vd_records_next(file, c->out[0]->data, &(int64_t){0}, c->err);
    vd_records_close(file);
    return rc;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static vd_code matching_files(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 0, 0, 1));
    vd_arena *arena = vd_call_hold(c, vd_arena_new());
    vd_paths found = {0};
    for (int64_t i = 0; i < c->in[0]->count; i++)
        VD_TRY(vd_confined_matches(c->kernel->env->files, arena,
                                   vd_string_text(vd_tensor_at(c->in[0], i)), &found, c->err));
    VD_TRY(vd_output_new(c, 0, VD_SHAPE((int64_t)found.count)));
    if (found.count > 0)
        qsort(found.items, found.count, sizeof *found.items, compare_paths);
    for (size_t i = 0; i < found.count; i++)
        vd_string_set((vd_string *)c->out[0]->data + i, found.items[i], strlen(found.items[i]));
    return VD_OK;
}

#define READER(name, kind, attrs)                                                                  \
    {                                                                                              \
        name, "-> reader_handle: resource", VD_STATE_NAME_ATTRS attrs, vd_output_declared,         \
            VD_OP_INSPECTS, &(const vd_record_kind){kind}, prepare_reader, vd_release_declared     \
    }
#define USE(name, ports)                                                                           \
    {                                                                                              \
        name, "reader_handle: resource" ports, "", use_reader, VD_OP_STATEFUL, .cancel = cancel,   \
                                                                               .explain = explain  \
    }

const vd_op vd_readers_ops[] = {
    READER("TextLineReaderV2", VD_TEXT_LINES, ", skip_header_lines: int = 0"),
    READER("FixedLengthRecordReaderV2", VD_FIXED_RECORDS,
           ", encoding: string = '', header_bytes: int = 0, record_bytes: int, hop_bytes: int = 0, "
           "footer_bytes: int = 0"),
    READER("TFRecordReaderV2", VD_TF_RECORDS, ", compression_type: string = ''"),
    READER("WholeFileReaderV2", VD_WHOLE_FILE, ""),
    USE("ReaderReadV2", ", queue_handle: resource -> key: string, value: string"),
    USE("ReaderReadUpToV2",
        ", queue_handle: resource, num_records: int64 -> keys: string, values: string"),
    USE("ReaderResetV2", " ->"),
    {"ReaderNumRecordsProducedV2", "reader_handle: resource -> records_produced: int64", "",
     progress, VD_OP_STATEFUL, &(const bool){false}},
    {"ReaderNumWorkUnitsCompletedV2", "reader_handle: resource -> units_completed: int64", "",
     progress, VD_OP_STATEFUL, &(const bool){true}},
    {"ReadFile", "filename: string -> contents: string", "", read_file, VD_OP_STATEFUL},
    {"MatchingFiles", "pattern: string -> filenames: string", "", matching_files, VD_OP_STATEFUL},
    {0},
};
