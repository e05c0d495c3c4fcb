#include "common/formats/image_set.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "common/arena.h"
#include "common/formats/cifar.h"
#include "common/formats/idx.h"

/* Mirrors and unpacking tools disagree on the separators, and some sets add a prefix. */
#define IDX_NAME(part, kind) "*" part "[-_.]" kind "?([-_.]idx?([0-9])?([-_.]ubyte))?(.gz)"

typedef struct {
    const char *images, *labels, *batches; /* Patterns. */
    const char *idx_prefix, *batch_name;   /* The usual names, for messages. */
} part_names;

static const part_names train_names = {IDX_NAME("train", "images"), IDX_NAME("train", "labels"),
                                       "data_batch_+([0-9]).bin?(.gz)", "train",
                                       "data_batch_1.bin"};
static const part_names test_names = {IDX_NAME("@(t10k|test)", "images"),
                                      IDX_NAME("@(t10k|test)", "labels"), "test_batch.bin?(.gz)",
                                      "t10k", "test_batch.bin"};

typedef VD_VEC(char *) path_list;

typedef struct {
    vd_arena *arena;
    const char *path;
    path_list files; /* In the order of their names' bytes. */
} listing;

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static vd_code list_files(listing *folder, vd_error *err)
{
    struct dirent **entries;
    int count = scandir(folder->path, &entries, NULL, by_bytes);
    if (count < 0)
        return vd_fail(err, VD_NOT_FOUND, "cannot read the data folder %s: %s", folder->path,
                       strerror(errno));
    const char *slash = folder->path[strlen(folder->path) - 1] == '/' ? "" : "/";
    for (int i = 0; i < count; i++) {
        char *path =
            vd_arena_format(folder->arena, "%s%s%s", folder->path, slash, entries[i]->d_name);
        struct stat file;
        if (stat(path, &file) || !S_ISDIR(file.st_mode))
            VD_ARENA_PUSH(folder->arena, &folder->files, path);
        free(entries[i]);
    }
    free(entries);
    return VD_OK;
}

/* Whether the names differ only in their separators and a final ".gz". */
static bool is_same_name(const char *a, const char *b)
{
    for (; *a && (*a == *b || (*b && strchr("-_.", *a) && strchr("-_.", *b))); a++)
        b++;
    return (!*a || !strcasecmp(a, ".gz")) && (!*b || !strcasecmp(b, ".gz"));
}

/* A file that lies beside its own archive counts once. */
static path_list matching(const listing *folder, const char *pattern)
{
    path_list found = {0};
    for (size_t i = 0; i < folder->files.count; i++) {
        char *path = folder->files.items[i];
        if (!fnmatch(pattern, strrchr(path, '/') + 1, FNM_EXTMATCH | FNM_CASEFOLD | FNM_PERIOD) &&
            !(found.count && is_same_name(path, found.items[found.count - 1])))
            VD_ARENA_PUSH(folder->arena, &found, path);
    }
    return found;
}

static vd_code find_one(const listing *folder, const char *pattern, const char *prefix,
                        const char *suffix, const char **path, vd_error *err)
{
    path_list found = matching(folder, pattern);
    if (!found.count)
        return vd_fail(err, VD_NOT_FOUND, "%s has no file %s-%s-ubyte, gzipped or not",
                       folder->path, prefix, suffix);
    if (found.count > 1)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "both %s and %s could be meant: give each data set a folder of its own",
                       found.items[0], found.items[1]);
    *path = found.items[0];
    return VD_OK;
}

/* Where a part came from, for messages. */
typedef struct {
    const char *images, *labels;
} sources;

static vd_code read_idx(const listing *folder, const part_names *names, vd_examples *part,
                        sources *from, vd_error *err)
{
    VD_TRY(find_one(folder, names->images, names->idx_prefix, "images-idx3", &from->images, err));
    VD_TRY(find_one(folder, names->labels, names->idx_prefix, "labels-idx1", &from->labels, err));
    VD_TRY(vd_idx_read(from->labels, &part->labels, err));
    VD_TRY(vd_idx_read(from->images, &part->images, err));
    vd_shape *shape = &part->images->shape;
    if (shape->rank < 2 || shape->rank > 4 || !part->images->count)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s holds no images: its shape is %s",
                       from->images, VD_SHAPE_TEXT(shape));
    if (part->labels->count != part->labels->shape.dims[0])
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s is not a list of labels: its shape is %s",
                       from->labels, VD_SHAPE_TEXT(&part->labels->shape));
    if (part->labels->count != shape->dims[0])
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s has %" PRId64 " labels, but %s has %" PRId64 " images", from->labels,
                       part->labels->count, from->images, shape->dims[0]);
    part->labels->shape.rank = 1;
    while (shape->rank < 4)
        shape->dims[shape->rank++] = 1;
    return VD_OK;
}

static vd_code read_cifar(const listing *folder, const part_names *names, vd_examples *part,
                          sources *from, vd_error *err)
{
    path_list found = matching(folder, names->batches);
    if (!found.count)
        return vd_fail(err, VD_NOT_FOUND, "%s has no file %s", folder->path, names->batch_name);
    from->images = from->labels = found.items[0];
    return vd_cifar_read(found.items, found.count, &part->images, &part->labels, err);
}

static int largest_label(const vd_examples *part)
{
    int largest = 0;
    for (int64_t i = 0; i < part->labels->count; i++)
        largest = VD_MAX(largest, ((const uint8_t *)part->labels->data)[i]);
    return largest;
}

static vd_code check_parts(vd_image_set *set, const sources *train, const sources *test,
                           vd_error *err)
{
    const vd_shape *a = &set->train.images->shape, *b = &set->test.images->shape;
    if (memcmp(a->dims + 1, b->dims + 1, 3 * sizeof a->dims[0]) != 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the images of %s are %s, but those of %s are %s",
                       test->images, VD_SHAPE_TEXT(b), train->images, VD_SHAPE_TEXT(a));
    set->classes = largest_label(&set->train) + 1;
    if (largest_label(&set->test) >= set->classes)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s has the label %d, but the training labels end at %d", test->labels,
                       largest_label(&set->test), set->classes - 1);
    return VD_OK;
}

static vd_code read_set(listing *folder, vd_image_set *set, vd_error *err)
{
    VD_TRY(list_files(folder, err));
    bool is_idx = matching(folder, IDX_NAME("", "@(images|labels)")).count;
    if (!is_idx && !matching(folder, "*_batch*.bin?(.gz)").count)
        return vd_fail(err, VD_NOT_FOUND,
                       "%s holds neither IDX files (train-images-idx3-ubyte and so on) nor "
                       "CIFAR-10's binary batches (data_batch_1.bin and so on)",
                       folder->path);
    sources train, test;
    VD_TRY((is_idx ? read_idx : read_cifar)(folder, &train_names, &set->train, &train, err));
    VD_TRY((is_idx ? read_idx : read_cifar)(folder, &test_names, &set->test, &test, err));
    return check_parts(set, &train, &test, err);
}

vd_code vd_image_set_read(const char *folder, vd_image_set *out, vd_error *err)
{
    listing files = {.arena = vd_arena_new(), .path = folder};
    vd_image_set set = {0};
    vd_code rc = read_set(&files, &set, err);
    if (rc == VD_OK)
        *out = set;
    else
        vd_image_set_end(&set);
    vd_unref(files.arena);
    return rc;
}

void vd_examples_end(vd_examples *examples)
{
    vd_unref(examples->images);
    vd_unref(examples->labels);
    *examples = (vd_examples){0};
}

void vd_image_set_end(vd_image_set *set)
{
    vd_examples_end(&set->train);
    vd_examples_end(&set->test);
}
