#include "common/pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "common/cpu.h"
#include "common/memory.h"

/* A vd_parallel_for in progress. It lives on its caller's stack. */
typedef struct loop {
    struct loop *next;
    void (*body)(void *context, int64_t begin, int64_t end);
    void *context;
    int64_t count, grain;
    atomic_llong cursor;
    int helpers;
} loop;

struct vd_pool {
    pthread_mutex_t mutex;
    pthread_cond_t work_arrived, helper_left;
    vd_job *first, *last;
    loop *loops;
    VD_VEC(pthread_t) threads;
    atomic_int max_threads; /* Only grows, and is also read without the mutex. */
    int sleeping;           /* Threads that wait and that nobody has woken yet. */
    int wakeups;
    bool stopping;
};

static void run_pieces(loop *l)
{
    for (int64_t begin; (begin = atomic_fetch_add(&l->cursor, l->grain)) < l->count;)
        l->body(l->context, begin, VD_MIN(begin + l->grain, l->count));
}

static loop *loop_to_help(const vd_pool *pool)
{
    for (loop *l = pool->loops; l; l = l->next)
        if (l->helpers < pool->max_threads - 1 && atomic_load(&l->cursor) < l->count)
            return l;
    return NULL;
}

static void *work(void *argument)
{
    vd_pool *pool = argument;
    pthread_setname_np(pthread_self(), "varden-pool");
    vd_flush_denormals();
    pthread_mutex_lock(&pool->mutex);
    for (;;) {
        vd_job *job = pool->first;
        loop *l = job ? NULL : loop_to_help(pool);
        if (job) {
            pool->first = job->next;
            pthread_mutex_unlock(&pool->mutex);
            job->run(job);
            pthread_mutex_lock(&pool->mutex);
        } else if (l) {
            l->helpers++;
            pthread_mutex_unlock(&pool->mutex);
            run_pieces(l);
            pthread_mutex_lock(&pool->mutex);
            if (--l->helpers == 0)
                pthread_cond_broadcast(&pool->helper_left);
        } else if (pool->stopping) {
            break;
        } else {
            pool->sleeping++;
            while (pool->wakeups == 0 && !pool->stopping)
                pthread_cond_wait(&pool->work_arrived, &pool->mutex);
            if (pool->wakeups)
                pool->wakeups--;
            else
                pool->sleeping--;
        }
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

static void start_thread(vd_pool *pool)
{
    /* Signals belong to the program that embeds us. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, pool) == 0)
        VD_PUSH(&pool->threads, thread);
    else if (pool->threads.count == 0)
        vd_out_of_memory();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Finds `wanted` threads for new work, and unlocks the pool. */
static void recruit_and_unlock(vd_pool *pool, int wanted)
{
    int woken = VD_MIN(wanted, pool->sleeping);
    pool->sleeping -= woken;
    pool->wakeups += woken;
    for (int i = woken; i < wanted && (int)pool->threads.count < pool->max_threads; i++)
        start_thread(pool);
    /* Unlocked first, or a woken thread would at once sleep again on the mutex. */
    pthread_mutex_unlock(&pool->mutex);
    for (int i = 0; i < woken; i++)
        pthread_cond_signal(&pool->work_arrived);
}

vd_pool *vd_pool_new(int max_threads)
{
    vd_pool *pool = VD_NEW(vd_pool);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->work_arrived, NULL);
    pthread_cond_init(&pool->helper_left, NULL);
    pool->max_threads = VD_MAX(max_threads, 1);
    return pool;
}

void vd_pool_free(vd_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work_arrived);
    for (size_t i = 0; i < pool->threads.count; i++) {
        pthread_t thread = pool->threads.items[i];
        pthread_mutex_unlock(&pool->mutex);
        pthread_join(thread, NULL);
        pthread_mutex_lock(&pool->mutex);
    }
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_destroy(&pool->helper_left);
    pthread_cond_destroy(&pool->work_arrived);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->threads.items);
    free(pool);
}

void vd_pool_submit(vd_pool *pool, vd_job *job)
{
    job->next = NULL;
    pthread_mutex_lock(&pool->mutex);
    *(pool->first ? &pool->last->next : &pool->first) = job;
    pool->last = job;
    recruit_and_unlock(pool, 1);
}

void vd_pool_widen(vd_pool *pool, int max_threads)
{
    pthread_mutex_lock(&pool->mutex);
    int added = VD_MAX(max_threads - pool->max_threads, 0);
    pool->max_threads += added;
    recruit_and_unlock(pool, pool->first ? added : 0);
}

bool vd_pool_is_behind(vd_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    bool behind = pool->first && pool->wakeups == 0;
    pthread_mutex_unlock(&pool->mutex);
    return behind;
}

void vd_parallel_for(vd_pool *pool, int64_t count, int64_t grain,
                     void (*body)(void *context, int64_t begin, int64_t end), void *context)
{
    loop l = {.body = body, .context = context, .count = count, .grain = VD_MAX(grain, 1)};
    if (!pool || pool->max_threads == 1 || count <= l.grain) {
        for (int64_t begin = 0; begin < count; begin += l.grain)
            body(context, begin, VD_MIN(begin + l.grain, count));
        return;
    }
    pthread_mutex_lock(&pool->mutex);
    l.next = pool->loops;
    pool->loops = &l;
    recruit_and_unlock(pool, (int)VD_MIN((count - 1) / l.grain, pool->max_threads - 1));

    run_pieces(&l);

    pthread_mutex_lock(&pool->mutex);
    loop **link = &pool->loops;
    while (*link != &l)
        link = &(*link)->next;
    *link = l.next;
    while (l.helpers)
        pthread_cond_wait(&pool->helper_left, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
}
