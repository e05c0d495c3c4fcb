/* Digests of named tensors (XXH3-128), which do not depend on where the tensors are kept. */
#ifndef VD_COMMON_DIGEST_H
#define VD_COMMON_DIGEST_H

#include "common/tensor.h"

typedef struct {
    uint64_t high, low;
} vd_digest;

typedef struct {
    const char *name;
    vd_digest digest;
} vd_named_digest;

/* Of the type, shape and elements. Handles and variants count only by type and shape. */
vd_digest vd_digest_tensor(const vd_tensor *tensor);

/* The same for a tensor of a plain type whose elements come in pieces, in order. vd_digester_end
 * frees the digester. */
typedef struct vd_digester vd_digester;
vd_digester *vd_digester_new(vd_dtype dtype, const vd_shape *shape);
void vd_digester_add(vd_digester *digester, const vd_tensor *piece);
vd_digest vd_digester_end(vd_digester *digester);

/* Of the names and their digests. Sorts `items` by name. */
vd_digest vd_digest_all(vd_named_digest *items, size_t count);

/* 32 hex digits. */
enum { VD_DIGEST_TEXT_SIZE = 33 };
const char *vd_digest_format(vd_digest digest, char text[VD_DIGEST_TEXT_SIZE]);

#endif
