/* Errors are a code, returned, and a message that each layer may add context to. */
#ifndef VD_COMMON_ERROR_H
#define VD_COMMON_ERROR_H

#include <stdarg.h>

#define VD_NODISCARD __attribute__((warn_unused_result))
#define VD_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* The values are gRPC's and TensorFlow's. */
typedef enum {
    VD_OK,
    VD_CANCELLED,
    VD_UNKNOWN,
    VD_INVALID_ARGUMENT,
    VD_DEADLINE_EXCEEDED,
    VD_NOT_FOUND,
    VD_ALREADY_EXISTS,
    VD_PERMISSION_DENIED,
    VD_RESOURCE_EXHAUSTED,
    VD_FAILED_PRECONDITION,
    VD_ABORTED,
    VD_OUT_OF_RANGE,
    VD_UNIMPLEMENTED,
    VD_INTERNAL,
    VD_UNAVAILABLE,
    VD_DATA_LOSS,
    VD_UNAUTHENTICATED,
} vd_code;

/* Longer status text would be lost in gRPC's metadata limit. */
enum { VD_MESSAGE_SIZE = 3072 };

typedef struct {
    vd_code code;
    char message[VD_MESSAGE_SIZE];
} vd_error;

/* Messages are cut to fit and made valid UTF-8, which protobuf clients insist on. */
void vd_error_set(vd_error *err, vd_code code, const char *format, ...) VD_PRINTF(3, 4);
void vd_error_vset(vd_error *err, vd_code code, const char *format, va_list args);
void vd_error_append(vd_error *err, const char *format, ...) VD_PRINTF(2, 3);

/* Prefixes "CONTEXT: " and returns `rc`. VD_OK passes through. */
vd_code vd_error_wrap(vd_error *err, vd_code rc, const char *format, ...) VD_PRINTF(3, 4);

/* Fills `err` and yields `code`. A macro, so that static analysis sees the value. */
#define vd_fail(err, code, ...) (vd_error_set(err, code, __VA_ARGS__), (code))

/* Returns early on failure: only for functions that hold nothing to release. */
#define VD_TRY(call)                                                                               \
    do {                                                                                           \
        vd_code try_rc = (call);                                                                   \
        if (try_rc != VD_OK)                                                                       \
            return try_rc;                                                                         \
    } while (0)

/* A peer's code, with anything out of range as VD_UNKNOWN. */
vd_code vd_code_from_wire(long long code);
const char *vd_code_name(vd_code code);

#endif
