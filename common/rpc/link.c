/* A link owns its streams, each wrapped in an `end`. The first is the one it sends on; a second
 * joins it when the peer dialled at the same time. When either closes the link goes down and closes
 * the other, and on_down runs once both have closed.
 *
 * A dialler may send frames right behind its hello. An accepted stream has no link until then. */
#include "common/rpc/link.h"

#include <string.h>

#include "common/hash.h"
#include "common/rpc/watch.h"
#include "common/wire/frame_coding.h"
#include "common/wire/tensor_proto.h"

struct vd_links {
    vd_rpc *rpc;
    vd_buffers *buffers;
    vd_arena *names;
    vd_identity self;
    vd_link_events events;
    void *context;
    vd_intake intake;
    pthread_mutex_t mutex; /* Taken before a link's. */
    vd_map by_address;     /* References. */
    vd_map retired;        /* By incarnation. */
    atomic_size_t retirements;
};

struct vd_link {
    vd_object base;
    uint64_t id;
    char *task, *address; /* The peer's, as dialled or as it says. */

    /* Set before anyone else can see the link. */
    vd_stream *sender;
    int open_ends; /* Then the I/O thread's own. */

    _Atomic(const vd_hello *) peer;
    vd_arena *peer_arena;
    atomic_bool down; /* Set under the mutex, after `why`. */

    pthread_mutex_t mutex;
    vd_stream *second;
    vd_frame_writer writer;
    bool writing; /* The sender has a message, and will ask for the next. */
    vd_error why;
};

/* The I/O thread's own. */
typedef struct {
    vd_links *links;
    vd_stream *stream;
    vd_link *link;
    vd_frame_reader reader;
    size_t retirements_seen;
    bool greeted, refused, delivered;
} end;

static void destroy(vd_object *object)
{
    vd_link *link = (vd_link *)object;
    vd_frame_writer_clear(&link->writer);
    vd_unref(link->sender);
    vd_unref(link->second);
    vd_unref(link->peer_arena);
    pthread_mutex_destroy(&link->mutex);
    free(link->task);
    free(link->address);
    free(link);
}

static const vd_class link_class = {"link", destroy};

/* The caller must send a hello on `sender`. */
static vd_link *new_link(const char *task, const char *address, vd_stream *sender)
{
    vd_link *link = VD_NEW(vd_link);
    vd_object_init(&link->base, &link_class);
    link->id = vd_random_id();
    link->task = vd_strdup(task);
    link->address = vd_strdup(address);
    link->sender = vd_ref(sender);
    link->open_ends = 1;
    link->writing = true;
    pthread_mutex_init(&link->mutex, NULL);
    return link;
}

const vd_identity *vd_link_peer(vd_link *link)
{
    const vd_hello *hello = atomic_load(&link->peer);
    return hello ? &hello->from : NULL;
}

bool vd_link_is_up(vd_link *link, vd_error *why)
{
    bool down = atomic_load(&link->down);
    if (down && why)
        *why = link->why;
    return !down;
}

static void take_down(vd_link *link, vd_code code, const char *reason)
{
    pthread_mutex_lock(&link->mutex);
    if (atomic_load(&link->down)) {
        pthread_mutex_unlock(&link->mutex);
        return;
    }
    const vd_identity *peer = vd_link_peer(link);
    vd_error_set(&link->why, code == VD_FAILED_PRECONDITION ? code : VD_UNAVAILABLE,
                 "The link to %s%s%s is down: %s", peer ? peer->task : link->task,
                 *link->address ? " at " : "", link->address, reason);
    atomic_store(&link->down, true);
    vd_frame_writer unsent = link->writer;
    link->writer = (vd_frame_writer){0};
    pthread_mutex_unlock(&link->mutex);

    vd_frame_writer_clear(&unsent);
    vd_error told;
    vd_error_set(&told, link->why.code, "%s", reason);
    vd_stream_close(link->sender, &told);
    if (link->second)
        vd_stream_close(link->second, &told);
}

void vd_link_close(vd_link *link, const char *reason)
{
    take_down(link, VD_UNAVAILABLE, reason);
}

/* Sending */

vd_code vd_link_add(vd_link *link, const vd_frame *frame, vd_error *err)
{
    vd_tensor *content = NULL;
    if (frame->type == VD_FRAME_TENSOR && frame->tensor)
        VD_TRY(vd_tensor_to_content(frame->tensor, &content, err));
    pthread_mutex_lock(&link->mutex);
    bool up = vd_link_is_up(link, err);
    if (up)
        vd_frame_writer_add(&link->writer, frame, content);
    pthread_mutex_unlock(&link->mutex);
    vd_unref(content);
    return up ? VD_OK : link->why.code;
}

static void send_next(vd_link *link, bool previous_has_left)
{
    vd_rope message;
    pthread_mutex_lock(&link->mutex);
    link->writing &= !previous_has_left;
    bool taken = !link->writing && vd_frame_writer_take(&link->writer, &message);
    link->writing |= taken;
    pthread_mutex_unlock(&link->mutex);
    if (taken)
        vd_stream_write(link->sender, &message);
}

void vd_link_flush(vd_link *link)
{
    send_next(link, false);
}

static void on_writable(void *context)
{
    end *e = context;
    if (e->link && e->stream == e->link->sender)
        send_next(e->link, true);
}

static void send_hello(const vd_links *links, const vd_link *link, vd_stream *stream,
                       const char *dialled)
{
    vd_rope message = {0};
    vd_hello_write(&message, &(vd_hello){links->self, link->id, dialled});
    vd_stream_write(stream, &message);
}

/* Greeting */

static const char replaced[] = "another process has taken its name";

bool vd_links_is_retired(vd_links *links, uint64_t incarnation)
{
    pthread_mutex_lock(&links->mutex);
    bool retired = vd_map_get(&links->retired, &incarnation, sizeof incarnation);
    pthread_mutex_unlock(&links->mutex);
    return retired;
}

/* A link that is not listed is closed when its next message comes. */
bool vd_links_retire(vd_links *links, uint64_t incarnation)
{
    pthread_mutex_lock(&links->mutex);
    bool is_news = !vd_map_put(&links->retired, &incarnation, sizeof incarnation, links);
    links->retirements += is_news;
    for (vd_map_entry *e = links->by_address.first; is_news && e; e = vd_map_next(e)) {
        const vd_identity *peer = vd_link_peer(vd_map_value(e));
        if (peer && peer->incarnation == incarnation)
            vd_link_close(vd_map_value(e), replaced);
    }
    pthread_mutex_unlock(&links->mutex);
    return is_news;
}

static vd_code check_standing(end *e, const vd_identity *peer, vd_error *err)
{
    size_t retirements = e->links->retirements;
    if (e->retirements_seen == retirements)
        return VD_OK;
    e->retirements_seen = retirements;
    if (vd_links_is_retired(e->links, peer->incarnation))
        return vd_fail(err, VD_UNAVAILABLE, "%s at %s is refused: %s", peer->task, peer->address,
                       replaced);
    return VD_OK;
}

/* Records who the peer is. False if the link has met another. */
static bool meet(vd_link *link, const vd_hello *hello, vd_arena *arena)
{
    const vd_hello *known = atomic_load(&link->peer);
    if (known)
        return known->link_id == hello->link_id;
    link->peer_arena = vd_ref(arena);
    atomic_store(&link->peer, hello);
    return true;
}

static bool join(vd_link *link, vd_stream *stream, const vd_hello *hello, vd_arena *arena)
{
    pthread_mutex_lock(&link->mutex);
    bool joined = !atomic_load(&link->down) && !link->second && meet(link, hello, arena);
    if (joined) {
        link->second = vd_ref(stream);
        link->open_ends++;
    }
    pthread_mutex_unlock(&link->mutex);
    return joined;
}

/* Finds or makes the link of an accepted stream. A peer that knows us by another name than our own
 * may have a second link under that one, so its stream is not used for what we would dial. */
static void adopt(end *e, const vd_hello *hello, vd_arena *arena)
{
    vd_links *links = e->links;
    const char *address = hello->from.address;
    bool listed = *address && strcmp(hello->dialled, links->self.address) == 0;
    pthread_mutex_lock(&links->mutex);
    vd_link *old = listed ? vd_map_get_text(&links->by_address, address) : NULL;
    if (old && join(old, e->stream, hello, arena)) {
        e->link = vd_ref(old);
        old = NULL;
    } else {
        e->link = new_link(hello->from.task, address, e->stream);
        meet(e->link, hello, arena);
        if (listed)
            vd_map_put_text(&links->by_address, address, vd_ref(e->link));
    }
    pthread_mutex_unlock(&links->mutex);
    if (old)
        vd_link_close(old, "the peer has connected anew");
    vd_unref(old);
    if (*address)
        vd_stream_watch(e->stream, address);
    send_hello(links, e->link, e->stream, "");
}

static vd_code greet(end *e, vd_reader message, vd_arena *arena, vd_error *err)
{
    const vd_identity *self = &e->links->self;
    vd_hello *hello = vd_arena_alloc(arena, 1, sizeof *hello);
    VD_TRY(vd_hello_read(message, arena, hello, err));
    if (hello->from.seed != self->seed)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "%s has the cluster seed %llu and %s has %llu. Give every task the same "
                       "--seed",
                       hello->from.task, (unsigned long long)hello->from.seed, self->task,
                       (unsigned long long)self->seed);
    VD_TRY(check_standing(e, &hello->from, err));
    if (!e->link)
        adopt(e, hello, arena);
    else if (!meet(e->link, hello, arena))
        return vd_fail(err, VD_UNAVAILABLE, "the peer has connected anew");
    return VD_OK;
}

/* Receiving */

static void grant(void *context, uint64_t step)
{
    const end *e = context;
    vd_error err;
    if (vd_link_add(e->link, &(vd_frame){(vd_frame_type)VD_FRAME_GRANT, step}, &err) == VD_OK)
        vd_link_flush(e->link);
}

static void deliver(void *context, const vd_frame *frame)
{
    end *e = context;
    if ((int)frame->type == VD_FRAME_GRANT) {
        pthread_mutex_lock(&e->link->mutex);
        vd_frame_writer_resume(&e->link->writer, frame->step);
        pthread_mutex_unlock(&e->link->mutex);
        vd_link_flush(e->link);
        return;
    }
    e->delivered = true;
    e->links->events.on_frame(e->links->context, e->link, frame);
}

static void on_message(void *context, vd_reader message)
{
    end *e = context;
    if (e->refused)
        return;
    vd_error err;
    vd_code rc;
    if (e->greeted) {
        e->delivered = false;
        rc = check_standing(e, vd_link_peer(e->link), &err);
        if (rc == VD_OK)
            rc = vd_frame_reader_feed(&e->reader, message, deliver, e, &err);
        if (e->delivered)
            e->links->events.on_batch_end(e->links->context, e->link);
    } else {
        vd_arena *arena = vd_arena_new();
        rc = greet(e, message, arena, &err);
        vd_unref(arena);
        e->greeted = true;
    }
    e->refused = rc != VD_OK;
    if (e->refused && e->link)
        take_down(e->link, rc, err.message);
    else if (e->refused)
        vd_stream_close(e->stream, &err);
}

static void free_end(end *e)
{
    vd_frame_reader_clear(&e->reader);
    vd_unref(e->stream);
    vd_unref(e->link);
    free(e);
}

static void unlist(vd_links *links, vd_link *link)
{
    pthread_mutex_lock(&links->mutex);
    if (vd_map_get_text(&links->by_address, link->address) == link)
        vd_unref(vd_map_remove_text(&links->by_address, link->address));
    pthread_mutex_unlock(&links->mutex);
}

static void on_close(void *context, const vd_error *status)
{
    end *e = context;
    if (e->link) {
        take_down(e->link, status->code, status->code ? status->message : "the peer closed it");
        if (--e->link->open_ends == 0) {
            unlist(e->links, e->link);
            e->links->events.on_down(e->links->context, e->link, &e->link->why);
        }
    }
    free_end(e);
}

static const vd_stream_events stream_events = {on_message, on_writable, on_close};

static bool start_end(vd_links *links, vd_stream *stream, vd_link *link)
{
    end *e = VD_NEW(end);
    e->links = links;
    e->stream = vd_ref(stream);
    e->link = vd_ref(link);
    e->reader = (vd_frame_reader){links->buffers, &links->intake, grant, e};
    if (vd_stream_start(stream, &stream_events, e))
        return true;
    free_end(e);
    return false;
}

/* The set of links */

static void accept_stream(void *context, vd_stream *stream)
{
    start_end(context, stream, NULL);
}

vd_method vd_links_method(vd_links *links)
{
    return (vd_method){.path = VD_LINK_PATH, .context = links, .stream = accept_stream};
}

static vd_link *dial(vd_links *links, const char *task, const char *address)
{
    vd_channel *channel = vd_channel_new(links->rpc, address);
    vd_stream *stream = vd_stream_new(channel, VD_LINK_PATH);
    vd_link *link = new_link(task, address, stream);
    if (start_end(links, stream, link))
        send_hello(links, link, stream, address);
    else
        vd_link_close(link, "this task is stopping");
    vd_unref(stream);
    vd_unref(channel);
    return link;
}

vd_link *vd_links_get(vd_links *links, const char *task, const char *address)
{
    pthread_mutex_lock(&links->mutex);
    vd_link *link = vd_map_get_text(&links->by_address, address);
    if (!link || !vd_link_is_up(link, NULL)) {
        link = dial(links, task, address);
        vd_unref(vd_map_put_text(&links->by_address, address, link));
    }
    vd_ref(link);
    pthread_mutex_unlock(&links->mutex);
    return link;
}

vd_links *vd_links_new(vd_rpc *rpc, vd_buffers *buffers, const vd_identity *self,
                       const vd_link_events *events, void *context)
{
    vd_links *links = VD_NEW(vd_links);
    links->rpc = rpc;
    links->buffers = vd_ref(buffers);
    links->names = vd_arena_new();
    links->self = *self;
    links->self.address = vd_arena_strdup(links->names, self->address);
    links->self.task = vd_arena_strdup(links->names, self->task);
    links->events = *events;
    links->context = context;
    links->intake = VD_EMPTY_INTAKE;
    pthread_mutex_init(&links->mutex, NULL);
    return links;
}

void vd_links_tidy(vd_links *links, vd_time now)
{
    vd_intake_review(&links->intake, now);
}

void vd_links_free(vd_links *links)
{
    if (!links)
        return;
    vd_map_clear(&links->by_address, vd_unref);
    vd_map_clear(&links->retired, NULL);
    pthread_mutex_destroy(&links->mutex);
    vd_unref(links->names);
    vd_unref(links->buffers);
    free(links);
}
