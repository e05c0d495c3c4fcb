#include "master/roster.h"

#include "common/date.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/rpc/watch.h"
#include "common/wire/unpack.h"
#include "proto/varden/roster.pb-c.h"
#include "proto/varden/v1.pb-c.h"

/* The long pause is for a keeper that cannot take the claim, such as a stock TensorFlow task. */
static const vd_time short_pause = 250 * VD_MILLISECOND, long_pause = 10 * VD_SECOND;

enum { RETIRED_KEPT = 16 };

typedef Varden__V1__AnnounceRequest claim_message;

/* This task's standing claim with one keeper. */
typedef struct {
    vd_roster *roster;
    vd_time due; /* VD_NEVER while a call is out, and for a member that is not asked. */
    uint64_t generation, keeper, version;
    bool has_moved; /* A keeper has taken its own listing for its new address. */
} attendance;

typedef struct {
    const char *listed;     /* The address in this task's cluster. */
    const char *advertised; /* By the holder, or "". */
    uint64_t own_listing;   /* A hash of its address in the holder's own cluster. */
    uint64_t incarnation, generation, changed_in;
    uint64_t retired[RETIRED_KEPT];
    size_t retirements;
    const char *vacated; /* An address that a call may have been about to dial as it was left. */
    vd_time vacated_at;
    vd_request *listener; /* The holder's call, which waits for news. */
    uint64_t listener_version;
    attendance attendance;
} entry;

struct vd_roster {
    vd_worker *worker;
    vd_cluster *cluster;
    pthread_mutex_t mutex;
    entry *entries; /* By member. */
    uint64_t version;
    bool stopping;
};

static const vd_error stopping = {VD_UNAVAILABLE, "The task is stopping"};

static int count_of(const vd_roster *roster)
{
    return (int)roster->cluster->members.count;
}

static const vd_member *member_of(const vd_roster *roster, const entry *e)
{
    return &roster->cluster->members.items[e - roster->entries];
}

static bool is_coordinator(const vd_roster *roster)
{
    return roster->worker->config.member == roster->worker->config.coordinator;
}

/* NULL for this task's own name too. */
static entry *entry_named(const vd_roster *roster, const char *task)
{
    int member = vd_cluster_find_text(roster->cluster, task);
    return member < 0 || member == roster->worker->config.member ? NULL : &roster->entries[member];
}

/* Changes. All hold the mutex. */

static void retire(vd_roster *roster, entry *e, uint64_t incarnation)
{
    if (!incarnation || !vd_worker_retire(roster->worker, incarnation))
        return;
    e->retired[e->retirements++ % RETIRED_KEPT] = incarnation;
    e->changed_in = ++roster->version;
}

static void clear_vacated(vd_roster *roster, const entry *e)
{
    for (int m = 0; m < count_of(roster); m++)
        if (strcmp(roster->cluster->members.items[m].address, e->vacated) == 0)
            return;
    char *reason = vd_format("it has moved to %s", member_of(roster, e)->address);
    vd_rpc_give_up(roster->worker->transport->rpc, e->vacated, reason);
    free(reason);
}

static void install(vd_roster *roster, entry *e, uint64_t incarnation, const char *advertised)
{
    const vd_member *member = member_of(roster, e);
    const char *old = member->address, *address = *advertised ? advertised : e->listed;
    if (strcmp(old, address) != 0) {
        vd_cluster_move(roster->cluster, (int)(e - roster->entries), address);
        vd_log(roster->worker->self->text, "%s has moved from %s to %s", member->text, old,
               address);
        e->vacated = old;
        e->vacated_at = vd_now();
        clear_vacated(roster, e);
    }
    if (e->incarnation != incarnation)
        retire(roster, e, e->incarnation);
    e->incarnation = incarnation;
    e->advertised = *advertised ? member->address : "";
    e->changed_in = ++roster->version;
}

/* Keeping: the side that is told of claims. */

static void tell_news(const vd_roster *roster, entry *listening)
{
    vd_arena *arena = vd_arena_new();
    VD_VEC(Varden__V1__Presence *) changed = {0};
    for (entry *e = roster->entries;
         is_coordinator(roster) && e < roster->entries + count_of(roster); e++) {
        if (e->changed_in <= listening->listener_version)
            continue;
        Varden__V1__Presence *presence = vd_message_new(arena, &varden__v1__presence__descriptor);
        presence->task = member_of(roster, e)->text;
        presence->address = (char *)e->advertised;
        presence->incarnation = e->incarnation;
        presence->retired = e->retired;
        presence->n_retired = VD_MIN(e->retirements, RETIRED_KEPT);
        VD_ARENA_PUSH(arena, &changed, presence);
    }
    Varden__V1__AnnounceResponse news = VARDEN__V1__ANNOUNCE_RESPONSE__INIT;
    news.generation = listening->generation;
    news.keeper = roster->worker->incarnation;
    news.version = roster->version;
    news.changed = changed.items;
    news.n_changed = changed.count;
    vd_request_reply_message(listening->listener, &news);
    listening->listener = NULL;
    vd_unref(arena);
}

typedef struct {
    vd_job job;
    vd_roster *roster;
    vd_arena *arena; /* Holds this struct. */
    vd_request *request;
    claim_message *message;
    entry *entry;
} claim;

static vd_code superseded(const vd_member *member, vd_error *err)
{
    return vd_fail(err, VD_ALREADY_EXISTS,
                   "This process is no longer %s: a newer one has taken that name, at %s",
                   member->text, member->address);
}

/* Later than any that an earlier coordinator gave, as far as the clocks agree. */
static uint64_t next_generation(uint64_t latest)
{
    uint64_t now = (uint64_t)vd_date();
    return VD_MAX(latest + 1, now);
}

/* Takes the claim's request. */
static void grant(claim *c)
{
    vd_roster *roster = c->roster;
    entry *e = c->entry;
    const claim_message *message = c->message;
    if (e->incarnation != message->incarnation) {
        e->generation = message->generation ? message->generation : next_generation(e->generation);
        e->own_listing = vd_hash_text(message->listed, 0);
        install(roster, e, message->incarnation, message->address);
    }
    /* It calls again, and so learns whether the name is still its own. */
    if (e->listener)
        vd_request_fail(e->listener, &(vd_error){VD_UNAVAILABLE, "A newer call has come"});
    e->listener = c->request;
    e->listener_version = message->keeper == roster->worker->incarnation ? message->version : 0;
    c->request = NULL;
}

typedef enum { NOBODY, CLAIMANT, RIVAL } occupant;

/* Who answers to the name at the member's address. */
static occupant occupant_of(const claim *c)
{
    vd_worker *worker = c->roster->worker;
    const vd_member *member = member_of(c->roster, c->entry);
    vd_callee callee = vd_transport_callee(worker->transport, member);
    vd_patience patience = {.deadline = vd_now() + vd_worker_peer_span(worker),
                            .waits = &worker->waits};
    /* Of its own, since the task's channel may have been left half open by the old process. */
    callee.channel = vd_channel_new(worker->transport->rpc, callee.address);
    Varden__V1__DescribeResponse *there;
    vd_error err;
    vd_code rc = vd_ask(&callee, VD_TASK_METHOD("Describe"),
                        &(Varden__V1__DescribeRequest)VARDEN__V1__DESCRIBE_REQUEST__INIT, &patience,
                        c->arena, &varden__v1__describe_response__descriptor, &there, &err);
    vd_unref(callee.channel);
    if (rc != VD_OK || strcmp(there->task, member->text) != 0)
        return NOBODY;
    return there->incarnation == c->message->incarnation ? CLAIMANT : RIVAL;
}

/* For a claimant whose own cluster puts it elsewhere, and who is not at the known address. It has
 * moved if its predecessor's cluster said otherwise. If not, it may be of another cluster, or call
 * itself by a name that only it can use, so it is left to serve whoever dials it. */
static vd_code follow_listing(claim *c, occupant found, vd_error *err)
{
    const entry *e = c->entry;
    const vd_member *member = member_of(c->roster, e);
    if (found == NOBODY && e->incarnation &&
        e->own_listing != vd_hash_text(c->message->listed, 0)) {
        c->message->address = c->message->listed;
        return VD_OK;
    }
    if (found == RIVAL)
        vd_log(c->roster->worker->self->text,
               "%s is at %s, but a process at %s takes that name too", member->text,
               member->address, c->message->listed);
    return vd_fail(err, VD_FAILED_PRECONDITION, "%s is known at %s", member->text, member->address);
}

/* With the mutex held, which it gives up while it looks for a rival. */
static vd_code decide(claim *c, vd_error *err)
{
    vd_roster *roster = c->roster;
    entry *e = c->entry;
    const claim_message *message = c->message;
    const vd_member *member = member_of(roster, e);
    for (bool is_vacant = false;;) {
        if (roster->stopping)
            return vd_fail(err, stopping.code, "%s", stopping.message);
        if (e->incarnation == message->incarnation)
            return VD_OK;
        if (vd_worker_is_retired(roster->worker, message->incarnation) ||
            (message->generation && message->generation <= e->generation))
            return superseded(member, err);
        bool is_elsewhere = !*message->address && vd_is_address(message->listed) &&
                            strcmp(message->listed, e->listed) != 0;
        if (is_vacant || message->generation ||
            (!e->incarnation && !*message->address && !is_elsewhere))
            return VD_OK;
        uint64_t holder = e->incarnation;
        pthread_mutex_unlock(&roster->mutex);
        occupant found = occupant_of(c);
        pthread_mutex_lock(&roster->mutex);
        if (is_elsewhere && found != CLAIMANT)
            return follow_listing(c, found, err);
        if (found == RIVAL)
            return vd_fail(err, VD_ALREADY_EXISTS,
                           "Two processes claim to be %s: one is running at %s, so this one may "
                           "not join. Stop that one first, or give this one another --task",
                           member->text, member->address);
        is_vacant = e->incarnation == holder;
    }
}

static void judge(vd_job *job)
{
    claim *c = VD_CONTAINER(job, claim, job);
    vd_roster *roster = c->roster;
    vd_error err;
    pthread_mutex_lock(&roster->mutex);
    vd_code rc = decide(c, &err);
    if (rc == VD_OK)
        grant(c);
    else if (rc == VD_ALREADY_EXISTS)
        retire(roster, c->entry, c->message->incarnation);
    pthread_mutex_unlock(&roster->mutex);
    if (rc == VD_ALREADY_EXISTS)
        vd_log(roster->worker->self->text, "refused a second %s: the name belongs to the one at %s",
               c->message->task, member_of(roster, c->entry)->address);
    if (rc != VD_OK)
        vd_request_fail(c->request, &err);
    vd_unref(c->arena);
}

static vd_code read_claim(claim *c, vd_error *err)
{
    const vd_roster *roster = c->roster;
    const vd_worker *worker = roster->worker;
    VD_TRY(vd_reader_unpack(vd_request_body(c->request), c->arena,
                            &varden__v1__announce_request__descriptor, &c->message, err));
    const claim_message *message = c->message;
    if (!message->incarnation || (*message->address && !vd_is_address(message->address)))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "A claim needs an incarnation, and an address that is HOST:PORT or empty");
    c->entry = entry_named(roster, message->task);
    if (!c->entry || message->seed != worker->config.seed)
        return vd_fail(err, VD_FAILED_PRECONDITION, "%s knows no other task %s with that --seed",
                       worker->self->text, message->task);
    if (!is_coordinator(roster) && c->entry != &roster->entries[worker->config.coordinator])
        return vd_fail(err, VD_FAILED_PRECONDITION, "%s is not the coordinator",
                       worker->self->text);
    return VD_OK;
}

static void serve_announce(void *context, vd_request *request)
{
    vd_arena *arena = vd_arena_new();
    claim *c = vd_arena_copy(arena, &(claim){{judge}, context, arena, request}, sizeof *c);
    vd_error err;
    if (read_claim(c, &err) == VD_OK) {
        vd_pool_submit(c->roster->worker->blocking, &c->job);
        return;
    }
    vd_request_fail(request, &err);
    vd_unref(arena);
}

void vd_add_roster_service(vd_services *services, vd_roster *roster)
{
    static const vd_service_row row = {VD_TASK_METHOD("Announce"), .raw = serve_announce};
    vd_services_add(services, &row, 1, roster);
}

/* Attending: the side that claims. */

static void take_news(attendance *a, const Varden__V1__AnnounceResponse *news)
{
    vd_roster *roster = a->roster;
    a->generation = news->generation;
    a->keeper = news->keeper;
    a->version = news->version;
    for (size_t i = 0; i < news->n_changed; i++) {
        const Varden__V1__Presence *presence = news->changed[i];
        entry *e = entry_named(roster, presence->task);
        if (presence->incarnation == roster->worker->incarnation)
            a->has_moved = *presence->address;
        if (!e || (*presence->address && !vd_is_address(presence->address)))
            continue;
        if (presence->incarnation && !vd_worker_is_retired(roster->worker, presence->incarnation))
            install(roster, e, presence->incarnation, presence->address);
        for (size_t r = 0; r < presence->n_retired; r++)
            retire(roster, e, presence->retired[r]);
    }
}

static void announced(void *context, const vd_error *status, vd_reader response)
{
    attendance *a = context;
    vd_roster *roster = a->roster;
    if (status->code == VD_ALREADY_EXISTS) {
        if (!roster->worker->refuses_steps)
            vd_log(roster->worker->self->text, "refuses all work from now on. %s", status->message);
        vd_error why = *status;
        why.code = VD_FAILED_PRECONDITION;
        vd_worker_refuse_steps(roster->worker, &why);
        return;
    }
    vd_arena *arena = vd_arena_new();
    Varden__V1__AnnounceResponse *news;
    vd_error err;
    vd_code rc = status->code;
    if (rc == VD_OK)
        rc = vd_reader_unpack(response, arena, &varden__v1__announce_response__descriptor, &news,
                              &err);
    else if (rc != VD_UNAVAILABLE && rc != VD_CANCELLED && roster->worker->config.server.advertise)
        vd_log(roster->worker->self->text, "cannot announce its address: %s", status->message);
    pthread_mutex_lock(&roster->mutex);
    if (rc == VD_OK)
        take_news(a, news);
    a->due = rc == VD_OK ? 0
                         : vd_now() + (rc == VD_UNAVAILABLE || rc == VD_CANCELLED ? short_pause
                                                                                  : long_pause);
    pthread_mutex_unlock(&roster->mutex);
    vd_unref(arena);
}

static void announce(vd_roster *roster, entry *keeper)
{
    const vd_worker *worker = roster->worker;
    attendance *a = &keeper->attendance;
    claim_message message = VARDEN__V1__ANNOUNCE_REQUEST__INIT;
    message.task = worker->self->text;
    message.listed = worker->self->address;
    message.address = worker->config.server.advertise || a->has_moved ? message.listed : "";
    message.incarnation = worker->incarnation;
    message.seed = worker->config.seed;
    message.generation = a->generation;
    message.keeper = a->keeper;
    message.version = a->version;
    vd_rope rope = {0};
    vd_rope_append_message(&rope, &message);
    vd_error err;
    if (vd_channel_start(vd_transport_callee(worker->transport, member_of(roster, keeper)).channel,
                         VD_TASK_METHOD("Announce"), &rope, NULL, announced, a, NULL,
                         &err) == VD_OK)
        a->due = VD_NEVER;
}

void vd_roster_tick(vd_roster *roster, vd_time now)
{
    pthread_mutex_lock(&roster->mutex);
    for (entry *e = roster->entries; e < roster->entries + count_of(roster); e++) {
        if (now >= e->attendance.due)
            announce(roster, e);
        if (e->listener && e->listener_version != roster->version)
            tell_news(roster, e);
        if (e->vacated && now - e->vacated_at >= short_pause) {
            clear_vacated(roster, e);
            e->vacated = NULL;
        }
    }
    pthread_mutex_unlock(&roster->mutex);
}

vd_roster *vd_roster_new(vd_worker *worker)
{
    const vd_task_config *config = &worker->config;
    vd_roster *roster = VD_NEW(vd_roster);
    *roster = (vd_roster){worker, config->cluster, PTHREAD_MUTEX_INITIALIZER,
                          vd_alloc(config->cluster->members.count, sizeof(entry))};
    for (int m = 0; m < count_of(roster); m++) {
        bool is_keeper = is_coordinator(roster) ? m != config->member && config->server.advertise
                                                : m == config->coordinator;
        roster->entries[m] = (entry){config->cluster->members.items[m].address, "",
                                     .attendance = {roster, is_keeper ? 0 : VD_NEVER}};
    }
    return roster;
}

void vd_roster_stop(vd_roster *roster)
{
    pthread_mutex_lock(&roster->mutex);
    roster->stopping = true;
    for (entry *e = roster->entries; e < roster->entries + count_of(roster); e++) {
        if (e->listener)
            vd_request_fail(e->listener, &stopping);
        e->listener = NULL;
    }
    pthread_mutex_unlock(&roster->mutex);
}

void vd_roster_free(vd_roster *roster)
{
    pthread_mutex_destroy(&roster->mutex);
    free(roster->entries);
    free(roster);
}

bool vd_roster_has_seen(vd_roster *roster, int member)
{
    pthread_mutex_lock(&roster->mutex);
    const entry *e = &roster->entries[member];
    bool seen = e->incarnation || e->attendance.keeper || member == roster->worker->config.member;
    pthread_mutex_unlock(&roster->mutex);
    return seen;
}
