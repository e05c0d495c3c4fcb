/* A step between two network namespaces of our own, joined by a wire that delays each packet.
 *
 * The wire is a pair of TUN devices and a thread for each direction, because not every kernel has
 * netem. Nothing is named outside the namespaces, and they end with this process. */
#include "tests/bench/bench.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#define PS_HOST "192.0.2.1"
#define WORKER_HOST "192.0.2.2"
#define CONFIG(job, ps, worker)                                                                    \
    "{\"cluster\": {\"ps\": [\"" ps ":2222\"], \"worker\": [\"" worker ":2223\"]},"                \
    " \"task\": {\"type\": \"" job "\", \"index\": 0}}"

enum { MTU = 65000, IN_FLIGHT = 256 };
static const vd_time delay = VD_MILLISECOND;

typedef struct {
    vd_time due;
    ssize_t size;
    char bytes[MTU];
} packet;

typedef struct {
    int from, to;
    const atomic_bool *stop;
    pthread_t thread;
} direction;

static void *carry(void *context)
{
    const direction *d = context;
    packet *ring = vd_alloc(IN_FLIGHT, sizeof *ring);
    prctl(PR_SET_TIMERSLACK, 1);
    for (size_t taken = 0, given = 0; !*d->stop;) {
        vd_time wait = given < taken ? ring[given % IN_FLIGHT].due - vd_now() : VD_SECOND / 10;
        packet *p = &ring[(wait <= 0 ? given++ : taken) % IN_FLIGHT];
        struct pollfd input = {d->from, taken - given < IN_FLIGHT ? POLLIN : 0};
        if (wait <= 0) {
            assert_int_equal(write(d->to, p->bytes, (size_t)p->size), p->size);
        } else if (ppoll(&input, 1, &(struct timespec){0, wait}, NULL) > 0) {
            p->size = read(d->from, p->bytes, MTU);
            p->due = vd_now() + delay;
            taken += p->size > 0;
        }
    }
    free(ring);
    return NULL;
}

static void configure(const char *device, unsigned long what, struct ifreq request)
{
    int handle = socket(AF_INET, SOCK_DGRAM, 0);
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", device);
    assert_false(ioctl(handle, what, &request));
    close(handle);
}

static struct ifreq address_request(const char *host)
{
    struct ifreq request = {0};
    memcpy(&request.ifr_addr, &(struct sockaddr_in){AF_INET, 0, {inet_addr(host)}},
           sizeof(struct sockaddr_in));
    return request;
}

/* Moves this thread, and what it starts, to a new namespace. Returns its end of the wire, or -1. */
static int enter_host(const char *host, const char *other, const char *congestion)
{
    int wire = unshare(CLONE_NEWNET) ? -1 : open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    struct ifreq device = {.ifr_name = "wire", .ifr_flags = IFF_TUN | IFF_NO_PI};
    if (wire < 0 || ioctl(wire, TUNSETIFF, &device))
        return -1;
    configure("wire", SIOCSIFADDR, address_request(host));
    configure("wire", SIOCSIFDSTADDR, address_request(other));
    configure("wire", SIOCSIFMTU, (struct ifreq){.ifr_mtu = MTU});
    configure("wire", SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
    configure("lo", SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
    if (congestion) {
        FILE *setting = fopen("/proc/sys/net/ipv4/tcp_congestion_control", "w");
        assert_non_null(setting);
        assert_true(fputs(congestion, setting) >= 0 && fclose(setting) == 0);
    }
    return wire;
}

static void start_ps(test_process *ps, const char *config)
{
    test_process_start(ps, config, WORDS("server"));
    test_process_await(ps, TEST_STDERR, "listening on");
}

/* `congestion` names the congestion control of the two namespaces, or is NULL for the system's. */
static void measure_under(const char *congestion, int floats)
{
    test_process far_ps = {0}, near_ps = {0};
    int far_end = enter_host(PS_HOST, WORKER_HOST, congestion);
    if (far_end < 0) {
        puts("skipped: making network namespaces takes root and /dev/net/tun");
        return;
    }
    start_ps(&far_ps, CONFIG("ps", PS_HOST, WORKER_HOST));
    int near_end = enter_host(WORKER_HOST, PS_HOST, congestion);
    start_ps(&near_ps, CONFIG("ps", "127.0.0.1", "127.0.0.1"));
    atomic_bool stop = false;
    direction directions[] = {{near_end, far_end, &stop}, {far_end, near_end, &stop}};
    for (int i = 0; i < 2; i++)
        assert_false(pthread_create(&directions[i].thread, NULL, carry, &directions[i]));

    workload work = exchange_workload(200, floats);
    varden_server *workers[] = {serve_here(CONFIG("worker", "127.0.0.1", "127.0.0.1")),
                                serve_here(CONFIG("worker", PS_HOST, WORKER_HOST))};
    runner runners[2];
    for (int i = 0; i < 2; i++) {
        runners[i] = runner_open(&work, workers[i], NULL);
        runner_initialize(&runners[i]);
    }
    contender c[] = {{runner_step, &runners[0]}, {runner_step, &runners[1]}};
    race(c, 2);
    printf("200 variables of %d floats under %s: loopback %.2f ms, 1 ms each way %.2f ms: %.2f "
           "round trips more\n",
           floats, congestion ? congestion : "the system's TCP", c[0].milliseconds,
           c[1].milliseconds,
           (c[1].milliseconds - c[0].milliseconds) * VD_MILLISECOND / (double)(2 * delay));

    for (int i = 0; i < 2; i++) {
        runner_close(&runners[i]);
        varden_server_free(workers[i]);
    }
    workload_end(&work);
    stop = true;
    for (int i = 0; i < 2; i++)
        pthread_join(directions[i].thread, NULL);
    test_process_end(&far_ps);
    test_process_end(&near_ps);
}

void measure_delay(void)
{
    /* Small variables leave only round trips to count. Large ones add the cost of the wire's
     * threads, and with some kinds of congestion control (BBR, but not Reno) that of pacing. */
    measure_under(NULL, 16);
    measure_under(NULL, 1024);
    measure_under("reno", 1024);
}
