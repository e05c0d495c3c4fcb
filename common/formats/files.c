#include "common/formats/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/hash.h"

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

vd_code vd_draft_open(vd_arena *arena, const char *final_path, vd_draft *draft, vd_error *err)
{
    const char *path =
        vd_arena_format(arena, "%s.temp%016llx", final_path, (unsigned long long)vd_random_id());
    *draft = (vd_draft){path, fopen(path, "wxe")};
    return draft->stream ? VD_OK : vd_file_error(err, "create", path);
}

void vd_draft_write(vd_draft *draft, const void *data, size_t size)
{
    if (size && !draft->failure && fwrite(data, 1, size, draft->stream) != size)
        draft->failure = errno;
    draft->size += size;
}

vd_code vd_draft_close(vd_draft *draft, vd_error *err)
{
    if (!draft->failure && (fflush(draft->stream) != 0 || fsync(fileno(draft->stream)) != 0))
        draft->failure = errno;
    if (fclose(draft->stream) != 0 && !draft->failure)
        draft->failure = errno;
    if (!draft->failure)
        return VD_OK;
    unlink(draft->path);
    errno = draft->failure;
    return vd_file_error(err, "write", draft->path);
}
