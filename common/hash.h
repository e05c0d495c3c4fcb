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

/* FarmHash's Fingerprint64 and TensorFlow's combiner for it, which choose features' buckets. The
 * library has only a C++ header, so the function is named by its symbol. */
uint64_t vd_fingerprint(const char *data, size_t size) __asm__("_ZN4util13Fingerprint64EPKcm");
uint64_t vd_fingerprint_combine(uint64_t a, uint64_t b);

/* From the operating system: never zero, and never reproducible. */
uint64_t vd_random_id(void);

#endif
