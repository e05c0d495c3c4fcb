/* A chained hash table. An entry is a waiting receiver, or one of ours with no callback that holds
 * a value. */
#include "worker/rendezvous.h"

static const vd_error never_sent = {VD_INVALID_ARGUMENT,
                                    "The step ended without producing a value that was asked for"};

void vd_rendezvous_init(vd_rendezvous *r)
{
    *r = (vd_rendezvous){.bucket_count = 16, .buckets = vd_alloc(16, sizeof *r->buckets)};
    pthread_mutex_init(&r->mutex, NULL);
}

static vd_receiver **bucket(const vd_rendezvous *r, vd_key key)
{
    uint64_t hash = (key.edge + key.frame + key.iteration) * 0x9e3779b97f4a7c15;
    return &r->buckets[(hash >> 32) & (r->bucket_count - 1)];
}

static void link_entry(vd_rendezvous *r, vd_receiver *entry)
{
    vd_receiver **head = bucket(r, entry->key);
    entry->next = *head;
    *head = entry;
    r->count++;
}

/* Unlinks every entry, or only the receivers that need the run, and returns them as a list. */
static vd_receiver *remove_entries(vd_rendezvous *r, bool all)
{
    vd_receiver *removed = NULL;
    for (size_t b = 0; r->count && b < r->bucket_count; b++) {
        for (vd_receiver **link = &r->buckets[b], *entry; (entry = *link);) {
            if (all || entry->needs_run) {
                *link = entry->next;
                entry->next = removed;
                removed = entry;
                r->count--;
            } else {
                link = &entry->next;
            }
        }
    }
    return removed;
}

static void add_entry(vd_rendezvous *r, vd_receiver *entry)
{
    if (r->count == r->bucket_count) {
        vd_receiver *entries = remove_entries(r, true);
        free(r->buckets);
        r->bucket_count *= 8;
        r->buckets = vd_alloc(r->bucket_count, sizeof *r->buckets);
        for (vd_receiver *next; entries; entries = next) {
            next = entries->next;
            link_entry(r, entries);
        }
    }
    link_entry(r, entry);
}

static vd_receiver *take_entry(vd_rendezvous *r, vd_key key, bool is_receiver)
{
    for (vd_receiver **link = bucket(r, key), *entry; (entry = *link); link = &entry->next) {
        if (!memcmp(&entry->key, &key, sizeof key) && (entry->arrived != NULL) == is_receiver) {
            *link = entry->next;
            r->count--;
            return entry;
        }
    }
    return NULL;
}

static vd_tensor *unwrap(vd_receiver *entry)
{
    vd_tensor *value = entry->value;
    free(entry);
    return value;
}

static void dismiss(vd_receiver *entries, const vd_error *failure)
{
    for (vd_receiver *next; entries; entries = next) {
        next = entries->next;
        if (entries->arrived)
            entries->arrived(entries, NULL, failure);
        else
            vd_unref(unwrap(entries));
    }
}

void vd_rendezvous_destroy(vd_rendezvous *r)
{
    dismiss(remove_entries(r, true), &never_sent);
    free(r->buckets);
    free(r->failure);
    pthread_mutex_destroy(&r->mutex);
}

void vd_rendezvous_send(vd_rendezvous *r, vd_key key, vd_tensor *value)
{
    pthread_mutex_lock(&r->mutex);
    vd_receiver *receiver = take_entry(r, key, true);
    bool kept = !receiver && !r->failure;
    if (kept) {
        vd_receiver *entry = vd_realloc(NULL, 1, sizeof *entry);
        *entry = (vd_receiver){.key = key, .value = value};
        add_entry(r, entry);
    }
    pthread_mutex_unlock(&r->mutex);
    if (receiver)
        receiver->arrived(receiver, value, NULL);
    else if (!kept)
        vd_unref(value);
}

bool vd_rendezvous_poll(vd_rendezvous *r, vd_key key, vd_tensor **value)
{
    pthread_mutex_lock(&r->mutex);
    vd_receiver *entry = take_entry(r, key, false);
    pthread_mutex_unlock(&r->mutex);
    if (entry)
        *value = unwrap(entry);
    return entry != NULL;
}

void vd_rendezvous_receive(vd_rendezvous *r, vd_receiver *receiver)
{
    pthread_mutex_lock(&r->mutex);
    vd_receiver *entry = take_entry(r, receiver->key, false);
    const vd_error *failure = r->failure;
    if (!failure && r->run_ended && receiver->needs_run)
        failure = &never_sent;
    if (!entry && !failure)
        add_entry(r, receiver);
    pthread_mutex_unlock(&r->mutex);
    if (entry)
        receiver->arrived(receiver, unwrap(entry), NULL);
    else if (failure)
        receiver->arrived(receiver, NULL, failure);
}

bool vd_rendezvous_fail(vd_rendezvous *r, const vd_error *failure)
{
    pthread_mutex_lock(&r->mutex);
    bool first = !r->failure;
    if (first)
        r->failure = memcpy(VD_NEW(vd_error), failure, sizeof *failure);
    vd_receiver *entries = remove_entries(r, true);
    pthread_mutex_unlock(&r->mutex);
    dismiss(entries, r->failure);
    return first;
}

void vd_rendezvous_end_run(vd_rendezvous *r)
{
    pthread_mutex_lock(&r->mutex);
    r->run_ended = true;
    vd_receiver *entries = remove_entries(r, false);
    pthread_mutex_unlock(&r->mutex);
    dismiss(entries, &never_sent);
}
