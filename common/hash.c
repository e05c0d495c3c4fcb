#include "common/hash.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

uint64_t vd_hash(const void *data, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, size, seed);
}

uint64_t vd_hash_text(const char *text, uint64_t seed)
{
    return vd_hash(text, strlen(text), seed);
}

static const uint64_t multiplier = 0xc6a4a7935bd1e995;

static uint64_t absorb(uint64_t hash, uint64_t word)
{
    word *= multiplier;
    return (hash ^ ((word ^ word >> 47) * multiplier)) * multiplier;
}

static uint64_t scramble(uint64_t hash)
{
    hash = (hash ^ hash >> 47) * multiplier;
    return hash ^ hash >> 47;
}

uint64_t vd_tf_hash(const void *data, size_t size)
{
    const char *bytes = data;
    uint64_t hash = 0xDECAFCAFFE ^ (size * multiplier);
    for (; size >= 8; size -= 8, bytes += 8) {
        uint64_t word;
        memcpy(&word, bytes, 8);
        hash = absorb(hash, word);
    }
    if (size) {
        uint64_t tail = 0;
        memcpy(&tail, bytes, size);
        hash = (hash ^ tail) * multiplier;
    }
    return scramble(hash);
}

uint64_t vd_fingerprint_combine(uint64_t a, uint64_t b)
{
    return scramble(absorb(a ^ multiplier, b));
}

uint64_t vd_tf_hash_combine(uint64_t a, uint64_t b)
{
    return a ^ (b + 0x9e3779b97f4a7800 + (a << 10) + (a >> 4));
}

uint64_t vd_random_id(void)
{
    uint64_t id = 0;
    while (id == 0)
        arc4random_buf(&id, sizeof id);
    return id;
}
