#include "deploy/tabular/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/formats/files.h"

typedef struct {
    int64_t first_term;
    vd_bag bag;
} index_entry;

struct vd_spool {
    char *title; /* For messages. */
    FILE *index, *terms;
    int64_t rows, term_count;
};

static FILE *open_nameless(const char *folder)
{
    char *path = vd_format("%s/varden-rows-XXXXXX", folder);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    free(path);
    return fd < 0 ? NULL : fdopen(fd, "w+");
}

static bool append(vd_spool *spool, const vd_bags *bags)
{
    for (size_t i = 0; i < bags->bags.count; i++, spool->rows++) {
        index_entry entry = {spool->term_count, bags->bags.items[i]};
        if (fwrite(&entry, sizeof entry, 1, spool->index) != 1)
            return false;
        spool->term_count += entry.bag.terms;
    }
    size_t count = bags->terms.count;
    return !count || fwrite(bags->terms.items, sizeof(vd_term), count, spool->terms) == count;
}

static vd_code fill(vd_spool *spool, vd_encoder *encoder, vd_bags *bags, vd_error *err)
{
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/var/tmp"; /* /tmp is often in memory. */
    spool->title = vd_format("a temporary file in %s (TMPDIR names another folder)", folder);
    spool->index = open_nameless(folder);
    spool->terms = spool->index ? open_nameless(folder) : NULL;
    if (!spool->terms)
        return vd_file_error(err, "make", spool->title);
    do {
        VD_TRY(vd_encoder_next(encoder, bags, err));
        if (!append(spool, bags))
            return vd_file_error(err, "write", spool->title);
    } while (bags->bags.count);
    return fflush(spool->index) || fflush(spool->terms) ? vd_file_error(err, "write", spool->title)
                                                        : VD_OK;
}

vd_code vd_spool_new(vd_encoder *encoder, vd_spool **out, vd_error *err)
{
    vd_spool *spool = VD_NEW(vd_spool);
    vd_bags bags = {0};
    vd_code rc = fill(spool, encoder, &bags, err);
    vd_bags_end(&bags);
    if (rc == VD_OK)
        *out = spool;
    else
        vd_spool_free(spool);
    return rc;
}

void vd_spool_free(vd_spool *spool)
{
    if (!spool)
        return;
    if (spool->index)
        fclose(spool->index);
    if (spool->terms)
        fclose(spool->terms);
    free(spool->title);
    free(spool);
}

int64_t vd_spool_rows(const vd_spool *spool)
{
    return spool->rows;
}

vd_code vd_spool_take(const vd_spool *spool, int64_t row, vd_bags *bags, vd_error *err)
{
    index_entry entry;
    vd_input_file index = {spool->title, fileno(spool->index),
                           (uint64_t)spool->rows * sizeof entry};
    vd_input_file terms = {spool->title, fileno(spool->terms),
                           (uint64_t)spool->term_count * sizeof(vd_term)};
    VD_TRY(vd_input_file_read(&index, (uint64_t)row * sizeof entry, &entry, sizeof entry, err));
    VD_PUSH(&bags->bags, entry.bag);
    size_t first = bags->terms.count, count = (size_t)entry.bag.terms;
    for (size_t i = 0; i < count; i++)
        VD_PUSH(&bags->terms, (vd_term){0});
    return count ? vd_input_file_read(&terms, (uint64_t)entry.first_term * sizeof(vd_term),
                                      bags->terms.items + first, count * sizeof(vd_term), err)
                 : VD_OK;
}
