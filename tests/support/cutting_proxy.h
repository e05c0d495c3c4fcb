/* A loopback TCP proxy that breaks connections on request. Any trouble fails the test. */
#ifndef VD_TESTS_SUPPORT_CUTTING_PROXY_H
#define VD_TESTS_SUPPORT_CUTTING_PROXY_H

#include <stddef.h>

typedef struct cutting_proxy cutting_proxy;

/* `address` is "127.0.0.1:PORT". */
cutting_proxy *cutting_proxy_start(const char *address);
void cutting_proxy_stop(cutting_proxy *proxy);

/* "grpc://127.0.0.1:PORT". */
const char *cutting_proxy_target(const cutting_proxy *proxy);

/* Passes on this many more bytes from clients, and then closes all connections. */
void cutting_proxy_cut_after(cutting_proxy *proxy, size_t bytes);

/* Drops all that the server sends, until the next cut. */
void cutting_proxy_drop_answers(cutting_proxy *proxy);

/* Closes all connections, and returns once that is done. */
void cutting_proxy_cut(cutting_proxy *proxy);

int cutting_proxy_cuts(cutting_proxy *proxy);

#endif
