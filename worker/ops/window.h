/* Strided windows onto a tensor's elements. Slicing, transposing, reversing, tiling and
 * broadcasting only change a window; one copy between two windows then moves the elements.
 * A window borrows its tensor. Arguments are the caller's to check, unless a function can fail. */
#ifndef VD_WORKER_OPS_WINDOW_H
#define VD_WORKER_OPS_WINDOW_H

#include "worker/op.h"

/* Enough to split every axis of a tensor in two. */
enum { VD_MAX_WINDOW_RANK = 2 * VD_MAX_RANK };

typedef struct {
    vd_dtype dtype;
    char *data; /* The first element. */
    int rank;
    int64_t dims[VD_MAX_WINDOW_RANK];
    int64_t strides[VD_MAX_WINDOW_RANK]; /* In elements. May be zero or negative. */
} vd_window;

/* An element of any type that is zero or empty. */
#define VD_ZERO_ELEMENT (&(const vd_string){0})

/* All of `tensor`, or its elements laid out as `shape`. */
vd_window vd_window_of(const vd_tensor *tensor);
vd_window vd_window_as(const vd_tensor *tensor, const vd_shape *shape);

/* Its rank must be at most VD_MAX_RANK. */
vd_shape vd_window_shape(const vd_window *w);

/* Whether the elements follow each other in row-major order. */
bool vd_window_is_contiguous(const vd_window *w);

/* Keeps `size` positions of an axis: begin, begin + step, ... */
void vd_window_narrow(vd_window *w, int axis, int64_t begin, int64_t size, int64_t step);
void vd_window_reverse(vd_window *w, int axis);

/* Axis i becomes what axis order[i] was. */
void vd_window_permute(vd_window *w, const int *order);

/* Adds an axis along which the elements repeat. */
void vd_window_insert(vd_window *w, int axis, int64_t size);

/* Replaces an axis by two, of sizes `outer` and `inner`. */
void vd_window_split(vd_window *w, int axis, int64_t outer, int64_t inner);

/* Gives `w` the dimensions of `like` by NumPy's rules, or returns false and leaves it alone. */
bool vd_window_broadcast(vd_window *w, const vd_window *like);

/* The windows have the same type and dimensions, and share no element. `pool` may be NULL. */
void vd_window_copy(vd_pool *pool, const vd_window *to, const vd_window *from);
void vd_window_fill(vd_pool *pool, const vd_window *to, const void *element);

/* Sets output `i` to the elements of `w`, a window onto `source`, in row-major order under `shape`,
 * which has as many. Shares them where they are contiguous. */
VD_NODISCARD vd_code vd_output_window(vd_call *c, int i, vd_tensor *source, const vd_window *w,
                                      const vd_shape *shape);

/* The same, for an output with the dimensions of `w`. */
VD_NODISCARD vd_code vd_output_as_seen(vd_call *c, int i, vd_tensor *source, const vd_window *w);

/* `source` between margins of `element`, valid until the call ends. `margins` has the sizes before
 * and after for each axis in turn, and is checked. A NULL `element` leaves them unset. */
VD_NODISCARD vd_code vd_padded(vd_call *c, vd_tensor *source, const int64_t *margins,
                               const void *element, vd_tensor **out);

/* `source` repeated to a `shape` that it broadcasts to, valid until the call ends. May be itself.
 */
VD_NODISCARD vd_code vd_broadcasted(vd_call *c, vd_tensor *source, const vd_shape *shape,
                                    vd_tensor **out);

/* `source` with its axes permuted, valid until the call ends. May share its elements. */
VD_NODISCARD vd_code vd_transposed(vd_call *c, vd_tensor *source, const int *order,
                                   vd_tensor **out);

#endif
