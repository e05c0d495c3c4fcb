#ifndef VD_COMMON_HASH_H
#define VD_COMMON_HASH_H

#include <stddef.h>
#include <stdint.h>

/* XXH3. Seeds and digests are made from it, so it must never change. */
uint64_t vd_hash(const void *data, size_t size, uint64_t seed);
uint64_t vd_hash_text(const char *text, uint64_t seed);

/* TensorFlow's Hash64 (MurmurHash64A) and its combiner, for values that peers also compute. */
uint64_t vd_tf_hash(const void *data, size_t size);
uint64_t vd_tf_hash_combine(uint64_t a, uint64_t b);

/* From the operating system: never zero, and never reproducible. */
uint64_t vd_random_id(void);

#endif
