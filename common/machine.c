#include "common/machine.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"

enum { TRUSTED_BYTES = 32 << 20, MARGIN = 16 << 20 };

/* The number after `label` at the start of a line, or `absent`. */
static size_t number_in(const char *path, const char *label, size_t absent)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return absent;
    size_t number = absent, length = strlen(label);
    for (char line[256], *end; fgets(line, sizeof line, file);) {
        if (strncmp(line, label, length) != 0)
            continue;
        size_t parsed = strtoull(line + length, &end, 10);
        number = end > line + length ? parsed : absent;
        break;
    }
    fclose(file);
    return number;
}

/* The two versions of control groups. Cached files do not count as used: the kernel drops them. */
typedef struct {
    const char *marker, *mount, *limit, *used;
} hierarchy;

static const hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "anon "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "},
};

/* Over the group and those above it. A container sees its own group at the top. */
static size_t least_room(const hierarchy *h, const char *group, bool counts_use, size_t least)
{
    for (int length = (int)strcspn(group, "\n"); length >= 0; length--) {
        if (group[length] != '/' && group[length] != '\n')
            continue;
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s%.*s/%s", h->mount, length, group, h->limit);
        size_t limit = number_in(path, "", SIZE_MAX);
        if (limit >= SIZE_MAX / 4)
            continue;
        snprintf(path, sizeof path, "%s%.*s/memory.stat", h->mount, length, group);
        size_t used = counts_use ? number_in(path, h->used, 0) : 0;
        least = VD_MIN(least, limit - VD_MIN(used, limit));
    }
    return least;
}

static size_t within_groups(size_t bytes, bool counts_use)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return bytes;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        for (const hierarchy *h = hierarchies; h < hierarchies + VD_COUNT(hierarchies); h++) {
            const char *found = strstr(line, h->marker);
            if (found)
                bytes = least_room(h, found + strlen(h->marker), counts_use, bytes);
        }
    }
    fclose(file);
    return bytes;
}

size_t vd_machine_memory(void)
{
    return within_groups((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE), false);
}

bool vd_machine_has_room(size_t bytes)
{
    if (bytes < TRUSTED_BYTES)
        return true;
    size_t available = number_in("/proc/meminfo", "MemAvailable:", SIZE_MAX >> 10) << 10;
    size_t room = within_groups(available, true);
    return room > MARGIN && bytes <= room - MARGIN;
}
