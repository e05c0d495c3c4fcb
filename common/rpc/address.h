/* Turns "host:port" into what gRPC listens on or dials. */
#ifndef VD_COMMON_RPC_ADDRESS_H
#define VD_COMMON_RPC_ADDRESS_H

#include <netdb.h>
#include <stdbool.h>

#include "common/error.h"

enum { VD_NUMERIC_ADDRESS_SIZE = 96 };

/* The port, or NULL if the address is malformed. `host` loses the brackets of an IPv6 literal. */
const char *vd_split_address(const char *address, char host[NI_MAXHOST]);

/* May block. The caller ends `*found` with freeaddrinfo. */
VD_NODISCARD vd_code vd_look_up(const char *address, struct addrinfo **found, vd_error *err);

/* Picks one address of the host, IPv4 if it has any. */
VD_NODISCARD vd_code vd_numeric_address(const char *address, char numeric[VD_NUMERIC_ADDRESS_SIZE],
                                        bool *is_loopback, vd_error *err);

/* The same, and tries binding it: gRPC would log a failure at length and not tell its caller the
 * reason. */
VD_NODISCARD vd_code vd_listening_address(const char *address,
                                          char numeric[VD_NUMERIC_ADDRESS_SIZE], vd_error *err);

/* A gRPC target, to be freed, that avoids the DNS resolver where it can. NULL if malformed. */
char *vd_dialling_target(const char *address);

#endif
