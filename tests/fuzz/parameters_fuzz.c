/* Pull and push. Each part is a byte and a message: a frame of one Exchange stream, or the request
 * of a unary call. The server is the only one of its cluster, so it calls nobody.
 *
 * The linker puts the functions at the top in place of the stream and its threads (CMakeLists.txt).
 * The test plays the I/O thread, and a wait ends after a moment. */
#include "common/wire/unpack.h"
#include "ps/parameters/internal.h"
#include "tests/fuzz/running.h"
#include "tests/support/samples.h"

enum { MOST_PARTS = 32, WAIT_MS = 1, CLIENT = 7, PRESENT_RUN = 1 };

typedef struct {
    vd_object base;
    const vd_stream_events *events;
    void *context;
    int holds;
    bool is_closed, has_written;
    uint64_t owed; /* Bytes of the present response's payload. */
    size_t refusals;
    int64_t run;
} fake_stream;

#define WRAPPER(name) __asm__("__wrap_" #name)
bool start_stream(fake_stream *stream, const vd_stream_events *events, void *context)
    WRAPPER(vd_stream_start);
void write_stream(fake_stream *stream, vd_rope *message) WRAPPER(vd_stream_write);
void hold_stream(fake_stream *stream) WRAPPER(vd_stream_hold);
void resume_stream(fake_stream *stream) WRAPPER(vd_stream_resume);
void close_stream(fake_stream *stream, const vd_error *why) WRAPPER(vd_stream_close);
bool run_at_once(vd_parameter_service *service, vd_job *job) WRAPPER(vd_submit_to_runner);
vd_code await_briefly(vd_latch *latch, const vd_patience *patience, const char *what, vd_error *err)
    WRAPPER(vd_await);

bool start_stream(fake_stream *stream, const vd_stream_events *events, void *context)
{
    stream->events = events;
    stream->context = context;
    return true;
}

/* Checks that responses and their payloads add up, as a client would. */
void write_stream(fake_stream *stream, vd_rope *message)
{
    vd_error err;
    vd_frame_parts frame;
    assert_ok(vd_split_frame(vd_reader_of(message->pieces.items, message->pieces.count),
                             VD_RESPONSE_FIELD, &frame, &err),
              &err);
    assert_true(frame.has_header == (stream->owed == 0));
    if (frame.has_header) {
        vd_arena *arena = vd_arena_new();
        Varden__V1__Response *response;
        assert_ok(vd_reader_unpack(frame.header, arena, &varden__v1__response__descriptor,
                                   &response, &err),
                  &err);
        assert_true(response->code == VD_OK || (*response->message && !response->payload_size));
        stream->owed = response->payload_size;
        stream->run = VD_MAX(stream->run, response->run);
        stream->refusals += response->code != VD_OK;
        vd_unref(arena);
    }
    assert_true(frame.data.left <= stream->owed);
    stream->owed -= frame.data.left;
    stream->has_written = true;
    vd_rope_clear(message);
}

void hold_stream(fake_stream *stream)
{
    stream->holds++;
}

void resume_stream(fake_stream *stream)
{
    stream->holds--;
}

void close_stream(fake_stream *stream, const vd_error *why)
{
    stream->is_closed = true;
    stream->refusals += why != NULL;
}

bool run_at_once(vd_parameter_service *service, vd_job *job)
{
    (void)service;
    job->run(job);
    return true;
}

vd_code await_briefly(vd_latch *latch, const vd_patience *patience, const char *what, vd_error *err)
{
    (void)patience;
    if (vd_latch_wait(latch, vd_deadline_in(WAIT_MS)))
        return VD_OK;
    return vd_fail(err, VD_DEADLINE_EXCEEDED, "Timed out waiting for %s", what);
}

static void free_stream(vd_object *object)
{
    free(object);
}

static const vd_class stream_class = {"fake stream", free_stream};

typedef struct {
    fuzz_env *env;
    vd_file_root files;
    vd_parameter_service *service;
    fake_stream *stream;
    vd_error err; /* Of the last call. */
} server;

static void open_server(fuzz_env *env, server *s)
{
    vd_error err;
    *s = (server){env, .stream = VD_NEW(fake_stream)};
    assert_ok(vd_file_root_init(&s->files, env->folder, &err), &err);
    vd_cluster *cluster = fuzz_keep(env, vd_cluster_new());
    assert_ok(vd_cluster_add(cluster, "ps", 0, "", &err), &err);
    vd_parameter_host host = {.cluster = cluster,
                              .store = fuzz_keep(env, vd_store_new()),
                              .buffers = env->buffers,
                              .files = &s->files};
    s->service = vd_parameter_service_new(&host, &(vd_services){env->arena});
    fuzz_begin_epoch(env, host.store);
    vd_object_init(&s->stream->base, &stream_class);
    vd_accept_exchange(s->service, (vd_stream *)s->stream);
}

static void close_server(server *s)
{
    s->stream->events->on_close(s->stream->context, &(vd_error){VD_OK});
    vd_unref(s->stream);
    vd_parameter_service_stop(s->service);
    vd_parameter_service_free(s->service);
    free(s->files.folder);
}

/* Runs are numbered by the clock, which an input cannot know. */
static fuzz_bytes with_present_run(vd_arena *arena, const fake_stream *stream, fuzz_bytes bytes)
{
    vd_error err;
    Varden__V1__Frame *frame;
    if (vd_unpack(arena, &varden__v1__frame__descriptor, bytes.data, bytes.len, &frame, &err) ||
        !frame->request || !frame->request->turn || frame->request->turn->run != PRESENT_RUN)
        return bytes;
    frame->request->turn->run = stream->run;
    vd_rope rope = {0};
    vd_rope_append_message(&rope, frame);
    return flatten_rope(arena, &rope);
}

static void send_frame(fake_stream *stream, fuzz_bytes frame)
{
    vd_piece whole = {frame.data, frame.len};
    stream->events->on_message(stream->context, vd_reader_of(&whole, 1));
    while (stream->has_written) {
        stream->has_written = false;
        stream->events->on_writable(stream->context);
    }
    assert_int_equal(stream->holds, 0);
    assert_int_equal(stream->owed, 0);
}

#define CALL(name)                                                                                 \
    {                                                                                              \
        NULL, &varden__v1__##name##_request__descriptor,                                           \
            &varden__v1__##name##_response__descriptor, vd_serve_##name                            \
    }

enum { FRAME, DECLARE, LIST, SAVE, RESTORE };

static const vd_service_row kinds[] = {
    {NULL, &varden__v1__frame__descriptor}, CALL(declare), CALL(list), CALL(save), CALL(restore)};

const ProtobufCMessageDescriptor *fuzz_part_type(fuzz_bytes *part)
{
    return FUZZ_PICK(part, kinds).request_type;
}

/* The response, or NULL. */
static void *call(server *s, const vd_service_row *kind, const void *request)
{
    vd_arena *arena = s->env->arena;
    vd_exchange x = {s->service,       arena,  request, vd_message_new(arena, kind->response_type),
                     {NULL, VD_NEVER}, &s->err};
    return kind->serve(&x) == VD_OK ? x.response : NULL;
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    server s;
    open_server(env, &s);
    bool accepted = true;
    for (int i = 0; i < MOST_PARTS && input.len && !s.stream->is_closed; i++) {
        vd_error err;
        void *request;
        fuzz_bytes part = fuzz_part(&input);
        const vd_service_row *kind = &FUZZ_PICK(&part, kinds);
        if (!kind->serve)
            send_frame(s.stream, with_present_run(env->arena, s.stream, part));
        else if (vd_unpack(env->arena, kind->request_type, part.data, part.len, &request, &err) ||
                 !call(&s, kind, request))
            accepted = false;
    }
    if (!s.stream->is_closed)
        s.stream->events->on_read_end(s.stream->context);
    assert_true(s.stream->is_closed);
    accepted &= s.stream->refusals == 0;
    close_server(&s);
    return accepted;
}

/* Seeds. They are played to a server as they are written, for its tickets. */

enum { WIDTH = 2, ROWS = 2 };

typedef struct {
    fuzz_seeds *seeds;
    server server;
    Varden__V1__Item item;
    Varden__V1__Turn turn;
    uint64_t sequence;
} script;

static void *seed_call(script *s, unsigned kind, const void *request)
{
    fuzz_seed_byte(s->seeds, kind);
    fuzz_seed_message(s->seeds, request);
    return call(&s->server, &kinds[kind], request);
}

/* A payload is cut across two frames, inside an element. */
static void seed_request(script *s, Varden__V1__Request__Operation operation)
{
    static const struct {
        int64_t ids[ROWS];
        float values[ROWS * WIDTH];
    } payload = {{0, 1}, {1, 2, 3, 4}};
    Varden__V1__Item *item = &s->item;
    Varden__V1__Request request = VARDEN__V1__REQUEST__INIT;
    request.operation = operation;
    request.client = CLIENT;
    request.epoch = FUZZ_EPOCH;
    request.turn = s->turn.replicas ? &s->turn : NULL;
    request.items = &item;
    request.n_items = operation <= VD_OPERATION(OFFER);
    if (operation == VD_OPERATION(PUSH) || operation == VD_OPERATION(ASSIGN))
        request.sequence = ++s->sequence;
    if (request.n_items && item->by_ids)
        request.payload_size = sizeof payload.ids;
    if (request.n_items && operation != VD_OPERATION(PULL))
        request.payload_size += sizeof payload.values / (item->wire_type ? 2 : 1);

    Varden__V1__Frame frame = VARDEN__V1__FRAME__INIT;
    frame.request = &request;
    frame.data.data = item->by_ids ? (uint8_t *)&payload : (uint8_t *)payload.values;
    frame.data.len = request.payload_size - (item->wire_type && request.payload_size ? 3 : 0);
    fuzz_seed_byte(s->seeds, FRAME);
    fuzz_seed_message(s->seeds, &frame);
    if (frame.data.len == request.payload_size)
        return;
    frame.request = NULL;
    frame.data = (fuzz_bytes){request.payload_size - frame.data.len, frame.data.data};
    fuzz_seed_byte(s->seeds, FRAME);
    fuzz_seed_message(s->seeds, &frame);
}

static void seed_declaration(script *s, unsigned kind, bool is_table)
{
    Varden__V1__Optimizer optimizer = VARDEN__V1__OPTIMIZER__INIT;
    optimizer.kind = (Varden__V1__Optimizer__Kind)kind;
    optimizer.rate = optimizer.momentum = optimizer.initial_accumulator = 0.5;
    optimizer.beta1 = optimizer.beta2 = optimizer.epsilon = 0.5;
    Varden__V1__Initializer initializer = VARDEN__V1__INITIALIZER__INIT;
    initializer.kind = (Varden__V1__Initializer__Kind)(kind + !is_table);
    initializer.b = 1;
    Varden__V1__TableOptions table = VARDEN__V1__TABLE_OPTIONS__INIT;
    table.shards = 1;
    table.admit_after = table.max_age = table.capacity = kind % 3;
    Varden__V1__Declaration declaration = VARDEN__V1__DECLARATION__INIT;
    declaration.name = "w";
    declaration.type = VARDEN__V1__ELEMENT_TYPE__FLOAT32;
    declaration.shape = (int64_t[]){WIDTH, ROWS};
    declaration.n_shape = is_table ? 1 : 2;
    declaration.table = is_table ? &table : NULL;
    declaration.initializer = &initializer;
    declaration.optimizer = &optimizer;
    Varden__V1__DeclareRequest request = VARDEN__V1__DECLARE_REQUEST__INIT;
    request.declaration = &declaration;
    request.client = CLIENT;
    request.epoch = FUZZ_EPOCH;
    const Varden__V1__DeclareResponse *response = seed_call(s, DECLARE, &request);
    if (!response)
        test_fail(__FILE__, __LINE__, "%s", s->server.err.message);
    s->item.ticket = response->parameter->ticket;
    if (response->needs_values) {
        seed_request(s, VD_OPERATION(OFFER));
        fuzz_seed_byte(s->seeds, DECLARE);
        fuzz_seed_message(s->seeds, &request);
    }
}

static void seed_checkpoint(script *s)
{
    Varden__V1__SaveRequest save = VARDEN__V1__SAVE_REQUEST__INIT;
    Varden__V1__RestoreRequest restore = VARDEN__V1__RESTORE_REQUEST__INIT;
    save.prefix = restore.prefix = "m";
    Varden__V1__ListRequest list = VARDEN__V1__LIST_REQUEST__INIT;
    save.epoch = restore.epoch = list.epoch = FUZZ_EPOCH;
    seed_call(s, SAVE, &save);
    seed_call(s, RESTORE, &restore);
    seed_call(s, LIST, &list);
}

static void seed_training(script *s, unsigned kind, bool is_table)
{
    seed_declaration(s, kind, is_table);
    s->item.by_ids = is_table || kind % 2;
    s->item.id_count = s->item.by_ids ? ROWS : 0;
    s->item.wire_type = kind % 3 == 1 ? VARDEN__V1__ELEMENT_TYPE__FLOAT16 : 0;
    if (!is_table)
        seed_request(s, VD_OPERATION(ASSIGN));
    s->turn.mode = (Varden__V1__Turn__Mode)(kind % 3);
    s->turn.replicas = 1;
    s->turn.run = PRESENT_RUN;
    s->turn.staleness = s->turn.mode == VARDEN__V1__TURN__MODE__STALE;
    seed_request(s, VD_OPERATION(BEGIN));
    for (; s->turn.step < 2; s->turn.step++) {
        seed_request(s, VD_OPERATION(PUSH));
        seed_request(s, VD_OPERATION(COMMIT));
    }
    seed_request(s, VD_OPERATION(REACH));
    if (kind == VARDEN__V1__OPTIMIZER__KIND__ADAM)
        seed_checkpoint(s);
    seed_request(s, VD_OPERATION(PULL));
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    for (unsigned kind = 0; kind <= VARDEN__V1__OPTIMIZER__KIND__FTRL; kind++) {
        for (int is_table = 0; is_table < 2; is_table++) {
            script s = {seeds, .item = VARDEN__V1__ITEM__INIT, .turn = VARDEN__V1__TURN__INIT};
            open_server(seeds->env, &s.server);
            seed_training(&s, kind, is_table);
            close_server(&s.server);
            fuzz_seed_end(seeds);
        }
    }
}
