/* The frames of an Exchange stream (proto/varden/parameters.proto), for servers and clients. Only
 * headers go through protobuf-c. A payload is a list of places in memory that frames are cut from
 * or copied to. One thread at a time. */
#ifndef VD_PS_PARAMETERS_PAYLOAD_H
#define VD_PS_PARAMETERS_PAYLOAD_H

#include "common/dtype.h"
#include "common/wire/rope.h"

#define VD_PARAMETERS_METHOD(name) "/varden.v1.Parameters/" name

/* How many pushes a client may have unanswered on one server. */
enum { VD_PUSH_WINDOW = 64 };

/* The fields of a Frame. */
typedef enum { VD_REQUEST_FIELD = 1, VD_RESPONSE_FIELD = 2 } vd_header_field;

typedef struct {
    uint8_t *data;
    size_t size;        /* On the wire. */
    vd_dtype wire_type; /* VD_NO_TYPE, or the 16-bit type in which these floats travel. */
    void *owner;
} vd_payload_run;

/* Starts zeroed. */
typedef struct {
    VD_VEC(vd_payload_run) runs;
    size_t size, moved;
    size_t run, offset; /* Where it has got to. */
    uint8_t odd_byte;   /* Of an element that a frame's end has cut in two. */
} vd_payload;

/* Adds `size` bytes of memory, which it borrows. With an `owner`, a vd_object, they are lent to
 * gRPC when sent, and otherwise copied. What is received for a NULL `data` is dropped. */
void vd_payload_add(vd_payload *payload, const void *data, size_t size, vd_dtype wire_type,
                    void *owner);
void vd_payload_rewind(vd_payload *payload);
void vd_payload_clear(vd_payload *payload);

static inline bool vd_payload_is_through(const vd_payload *payload)
{
    return payload->moved == payload->size;
}

/* The next frame: `header`, unless that is NULL, and some of the payload. */
vd_rope vd_payload_next_frame(vd_payload *payload, vd_header_field field, const void *header);

/* Copies a frame's data into place, unless it is more than the payload has room for. */
VD_NODISCARD vd_code vd_payload_fill(vd_payload *payload, vd_reader data, vd_error *err);

typedef struct {
    bool has_header;
    vd_reader header, data;
} vd_frame_parts;

VD_NODISCARD vd_code vd_split_frame(vd_reader frame, vd_header_field field, vd_frame_parts *out,
                                    vd_error *err);

#endif
