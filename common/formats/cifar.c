#include "common/formats/cifar.h"

#include "common/formats/data_file.h"
#include "common/memory.h"

enum {
    SIDE = 32,
    PIXELS = SIDE * SIDE,
    CHANNELS = 3,
    RECORD = 1 + PIXELS * CHANNELS,
    CLASSES = 10,
    MAX_RECORDS = 1000000, /* A hundred times a real batch: this only stops a runaway gzip file. */
};

static vd_code read_batch(const char *path, vd_data_file *file, vd_error *err)
{
    size_t limit = (size_t)MAX_RECORDS * RECORD;
    VD_TRY(vd_data_file_read(path, limit + 1, file, err));
    if (file->size > limit)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s has more than %d records", path, MAX_RECORDS);
    if (!file->size || file->size % RECORD)
        return vd_fail(err, VD_DATA_LOSS,
                       "%s is truncated or not a CIFAR-10 binary batch: it has %zu bytes, and a "
                       "record has %d",
                       path, file->size, RECORD);
    for (size_t at = 0; at < file->size; at += RECORD)
        if (file->bytes[at] >= CLASSES)
            return vd_fail(err, VD_DATA_LOSS, "%s: record %zu has the label %d, not 0 to %d", path,
                           at / RECORD + 1, file->bytes[at], CLASSES - 1);
    return VD_OK;
}

static void unpack(const vd_data_file *files, size_t count, uint8_t *images, uint8_t *labels)
{
    for (const vd_data_file *file = files; file < files + count; file++) {
        for (size_t at = 0; at < file->size; at += RECORD) {
            const uint8_t *planes = file->bytes + at + 1;
            *labels++ = file->bytes[at];
            for (int pixel = 0; pixel < PIXELS; pixel++)
                for (int channel = 0; channel < CHANNELS; channel++)
                    *images++ = planes[channel * PIXELS + pixel];
        }
    }
}

vd_code vd_cifar_read(char *const *paths, size_t count, vd_tensor **images, vd_tensor **labels,
                      vd_error *err)
{
    vd_data_file *files = vd_alloc(count, sizeof *files);
    vd_tensor *pixels = NULL;
    int64_t records = 0;
    vd_code rc = VD_OK;
    for (size_t i = 0; i < count && rc == VD_OK; i++) {
        rc = read_batch(paths[i], &files[i], err);
        records += (int64_t)(files[i].size / RECORD);
    }
    if (rc == VD_OK)
        rc = vd_tensor_new(NULL, VD_U8, VD_SHAPE(records, SIDE, SIDE, CHANNELS), &pixels, err);
    if (rc == VD_OK)
        rc = vd_tensor_new(NULL, VD_U8, VD_SHAPE(records), labels, err);
    if (rc == VD_OK) {
        unpack(files, count, pixels->data, (*labels)->data);
        *images = pixels;
    } else {
        vd_unref(pixels);
    }
    for (size_t i = 0; i < count; i++)
        free(files[i].bytes);
    free(files);
    return rc;
}
