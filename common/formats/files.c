#include "common/formats/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/formats/checksum.h"
#include "common/hash.h"

/* Small enough to stay in the cache between its checksum and its copy. */
static const size_t longest_run = 256 << 10;

/* Of a write that bypasses the cache. */
static const size_t block_bytes = 2 << 20, block_alignment = 4096;

static vd_code code_of(int number)
{
    switch (number) {
    case ENOENT:
        return VD_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return VD_PERMISSION_DENIED;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return VD_RESOURCE_EXHAUSTED;
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
        return VD_FAILED_PRECONDITION;
    case ENAMETOOLONG:
        return VD_INVALID_ARGUMENT;
    default:
        return VD_UNKNOWN;
    }
}

vd_code vd_file_error(vd_error *err, const char *verb, const char *path)
{
    int number = errno;
    return vd_fail(err, code_of(number), "Cannot %s %s: %s", verb, path, strerror(number));
}

const char *vd_folder_of(vd_arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return ".";
    return vd_arena_strndup(arena, path, slash == path ? 1 : (size_t)(slash - path));
}

vd_code vd_make_folder(const char *path, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    char *part = vd_arena_strdup(arena, path);
    vd_code rc = VD_OK;
    for (size_t i = 1, length = strlen(path); i <= length && rc == VD_OK; i++) {
        if (path[i] && path[i] != '/')
            continue;
        part[i] = '\0';
        if (mkdir(part, 0777) == 0)
            rc = vd_sync_folder(vd_folder_of(arena, part), err);
        else if (errno != EEXIST)
            rc = vd_file_error(err, "make the folder", part);
        part[i] = path[i];
    }
    vd_unref(arena);
    return rc;
}

vd_code vd_sync_folder(const char *path, vd_error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return vd_file_error(err, "open", path);
    /* EINVAL comes from file systems that have nothing to sync for a folder. */
    vd_code rc = fsync(fd) == 0 || errno == EINVAL ? VD_OK : vd_file_error(err, "sync", path);
    close(fd);
    return rc;
}

vd_code vd_list_folder(vd_arena *arena, const char *path, vd_file_names *names, vd_error *err)
{
    DIR *folder = opendir(path);
    if (!folder)
        return vd_file_error(err, "open", path);
    *names = (vd_file_names){0};
    for (struct dirent *entry; errno = 0, (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            VD_ARENA_PUSH(arena, names, vd_arena_strdup(arena, entry->d_name));
    vd_code rc = errno ? vd_file_error(err, "list", path) : VD_OK;
    closedir(folder);
    return rc;
}

void vd_remove_files(const char *folder, bool (*matches)(const char *name, const void *context),
                     const void *context)
{
    DIR *files = opendir(folder);
    if (!files)
        return;
    for (const struct dirent *file; (file = readdir(files));)
        if (!matches || matches(file->d_name, context))
            unlinkat(dirfd(files), file->d_name, 0);
    closedir(files);
}

vd_code vd_input_file_open(const char *path, vd_input_file *file, vd_error *err)
{
    /* Without O_NONBLOCK, a pipe of that name would hold the thread for ever. */
    *file = (vd_input_file){path, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->fd < 0)
        return vd_file_error(err, "open", path);
    struct stat status;
    if (fstat(file->fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(file->fd);
        return vd_fail(err, VD_FAILED_PRECONDITION, "%s is not a regular file", path);
    }
    file->size = (uint64_t)status.st_size;
    return VD_OK;
}

static vd_code truncated(const vd_input_file *file, vd_error *err)
{
    return vd_file_damaged(err, file->path, "it is truncated");
}

vd_code vd_input_file_check(const vd_input_file *file, uint64_t offset, uint64_t size,
                            vd_error *err)
{
    return offset <= file->size && size <= file->size - offset ? VD_OK : truncated(file, err);
}

vd_code vd_input_file_read(const vd_input_file *file, uint64_t offset, void *to, size_t size,
                           vd_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, (char *)to + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return truncated(file, err);
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return vd_file_error(err, "read", file->path);
    }
    return VD_OK;
}

vd_code vd_input_file_read_summed(const vd_input_file *file, uint64_t offset, void *to, size_t size,
                                  uint32_t *crc, vd_error *err)
{
    for (size_t done = 0, run; done < size; done += run) {
        run = VD_MIN(size - done, longest_run);
        VD_TRY(vd_input_file_read(file, offset + done, (char *)to + done, run, err));
        *crc = vd_crc32c(*crc, (char *)to + done, run);
    }
    return VD_OK;
}

vd_code vd_draft_open(vd_arena *arena, const char *final_path, vd_draft *draft, vd_error *err)
{
    const char *path =
        vd_arena_format(arena, "%s.temp%016llx", final_path, (unsigned long long)vd_random_id());
    *draft = (vd_draft){path, fopen(path, "wxe")};
    return draft->stream ? VD_OK : vd_file_error(err, "create", path);
}

void vd_draft_bypass_cache(vd_draft *draft)
{
    draft->block = aligned_alloc(block_alignment, block_bytes);
    if (!draft->block)
        vd_out_of_memory();
    fcntl(fileno(draft->stream), F_SETFL, O_DIRECT);
}

/* What is not aligned, such as the last block, is refused as invalid and goes through the cache. */
static void write_block(vd_draft *draft, size_t size)
{
    int fd = fileno(draft->stream);
    bool is_direct = true;
    for (size_t done = 0; done < size && !draft->failure;) {
        ssize_t written = write(fd, draft->block + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EINVAL && is_direct && fcntl(fd, F_SETFL, 0) == 0)
            is_direct = false;
        else if (errno != EINTR)
            draft->failure = errno;
    }
}

static void gather(vd_draft *draft, const char *bytes, size_t size)
{
    for (size_t done = 0, run; done < size; done += run) {
        size_t held = (draft->size + done) % block_bytes;
        run = VD_MIN(size - done, block_bytes - held);
        memcpy(draft->block + held, bytes + done, run);
        if (held + run == block_bytes)
            write_block(draft, block_bytes);
    }
}

void vd_draft_write(vd_draft *draft, const void *data, size_t size)
{
    if (draft->block)
        gather(draft, data, size);
    else if (size && !draft->failure && fwrite(data, 1, size, draft->stream) != size)
        draft->failure = errno;
    draft->size += size;
}

uint32_t vd_draft_write_summed(vd_draft *draft, uint32_t crc, const void *data, size_t size)
{
    for (size_t done = 0, run; done < size && !draft->failure; done += run) {
        run = VD_MIN(size - done, longest_run);
        crc = vd_crc32c(crc, (const char *)data + done, run);
        vd_draft_write(draft, (const char *)data + done, run);
    }
    return crc;
}

vd_code vd_draft_check(const vd_draft *draft, vd_error *err)
{
    errno = draft->failure;
    return draft->failure ? vd_file_error(err, "write", draft->path) : VD_OK;
}

static void release(vd_draft *draft)
{
    if (fclose(draft->stream) != 0 && !draft->failure)
        draft->failure = errno;
    free(draft->block);
    draft->stream = NULL;
    draft->block = NULL;
}

void vd_draft_abandon(vd_draft *draft)
{
    if (!draft->stream)
        return;
    release(draft);
    unlink(draft->path);
}

vd_code vd_draft_close(vd_draft *draft, vd_error *err)
{
    if (draft->block)
        write_block(draft, draft->size % block_bytes);
    if (!draft->failure && (fflush(draft->stream) != 0 || fsync(fileno(draft->stream)) != 0))
        draft->failure = errno;
    release(draft);
    if (draft->failure)
        unlink(draft->path);
    return vd_draft_check(draft, err);
}
