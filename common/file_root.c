#include "common/file_root.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/formats/bundle.h"

enum { MAX_MATCHES = 1 << 22 };

static const char wildcards[] = "*?[\\";

vd_code vd_file_root_init(vd_file_root *root, const char *folder, vd_error *err)
{
    char real[PATH_MAX];
    struct stat status;
    if (!realpath(folder, real) || stat(real, &status) != 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Cannot use '%s' as the file root: %s", folder,
                       strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The file root %s is not a folder", folder);
    *root = (vd_file_root){vd_strdup(real), false};
    return VD_OK;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

static bool goes_up(const char *path)
{
    for (const char *dots = path; (dots = strstr(dots, "..")); dots++)
        if ((dots == path || dots[-1] == '/') && (!dots[2] || dots[2] == '/'))
            return true;
    return false;
}

/* Whether an absolute path is inside, judged by as much of it as exists. */
static bool is_inside(const vd_file_root *root, const char *path)
{
    char start[PATH_MAX], real[PATH_MAX];
    if (goes_up(path) || snprintf(start, sizeof start, "%s", path) >= (int)sizeof start)
        return false;
    while (!realpath(start[0] ? start : "/", real)) {
        /* A file made through a link that leads nowhere yet could land anywhere. */
        if (!start[0] || is_link(start))
            return false;
        *strrchr(start, '/') = '\0';
    }
    size_t length = strlen(root->folder);
    return length == 1 || (starts_with(real, root->folder) && strchr("/", real[length]));
}

static vd_code check_inside(const vd_file_root *root, const char *path, const char *given,
                            vd_error *err)
{
    if (is_inside(root, path))
        return VD_OK;
    return vd_fail(err, VD_PERMISSION_DENIED, "'%.1000s' leads outside this task's --file-root, %s",
                   given, root->folder);
}

static bool confines(const vd_file_root *root)
{
    return root && root->folder;
}

/* All but the check of where the path leads. Under a root, `*local` is absolute. */
static vd_code localize(const vd_file_root *root, vd_arena *arena, const char *path,
                        const char **local, vd_error *err)
{
    static const char file_scheme[] = "file://";
    /* Without the check, "gs://bucket/model" would quietly become a local folder named "gs:". */
    size_t scheme = strspn(path, "abcdefghijklmnopqrstuvwxyz0123456789.");
    if (starts_with(path, file_scheme))
        path += strlen(file_scheme);
    else if (scheme && starts_with(path + scheme, "://"))
        return vd_fail(err, VD_UNIMPLEMENTED,
                       "File system scheme '%.*s' not implemented (file: '%s')", (int)scheme, path,
                       path);
    if (root && root->refuses_all)
        return vd_fail(err, VD_PERMISSION_DENIED,
                       "This task listens beyond loopback, so it opens no file unless it is "
                       "started with --file-root FOLDER (file: '%s')",
                       path);
    if (confines(root) && goes_up(path))
        return vd_fail(err, VD_PERMISSION_DENIED,
                       "Under --file-root a path may not have '..' in it (file: '%s')", path);
    *local = confines(root) && path[0] != '/' ? vd_arena_format(arena, "%s/%s", root->folder, path)
                                              : path;
    return VD_OK;
}

vd_code vd_confine_path(const vd_file_root *root, vd_arena *arena, const char *path,
                        const char **local, vd_error *err)
{
    VD_TRY(localize(root, arena, path, local, err));
    return confines(root) ? check_inside(root, *local, path, err) : VD_OK;
}

/* Even a link that stays inside is refused: a merge would move it to where it means another file.
 */
static vd_code refuse_links(vd_arena *arena, const char *folder, const char *name, vd_error *err)
{
    DIR *listing = opendir(folder);
    if (!listing && (errno == ENOENT || errno == ENOTDIR))
        return VD_OK;
    if (!listing)
        return vd_fail(err, VD_PERMISSION_DENIED, "Cannot list %s: %s", folder, strerror(errno));
    vd_code rc = VD_OK;
    for (const struct dirent *entry; rc == VD_OK && (entry = readdir(listing));) {
        if (!vd_is_bundle_file(entry->d_name, name))
            continue;
        const char *path = vd_arena_format(arena, "%s%s", folder, entry->d_name);
        if (is_link(path))
            rc = vd_fail(
                err, VD_PERMISSION_DENIED,
                "Under --file-root a checkpoint's file may not be a symbolic link, as %s is", path);
    }
    closedir(listing);
    return rc;
}

vd_code vd_confine_prefix(const vd_file_root *root, vd_arena *arena, const char *prefix,
                          const char **local, vd_error *err)
{
    const char *path;
    VD_TRY(localize(root, arena, prefix, &path, err));
    if (confines(root)) {
        const char *name = strrchr(path, '/') + 1;
        const char *folder = vd_arena_strndup(arena, path, (size_t)(name - path));
        VD_TRY(check_inside(root, folder, prefix, err));
        VD_TRY(refuse_links(arena, folder, name, err));
    }
    *local = path;
    return VD_OK;
}

/* With a NULL root, keeps every match. */
static vd_code add_matches(const vd_file_root *root, vd_arena *arena, const char *pattern,
                           vd_paths *matches, vd_error *err)
{
    glob_t found = {0};
    bool fits = glob(pattern, GLOB_NOSORT, NULL, &found) != GLOB_NOSPACE &&
                matches->count + found.gl_pathc <= MAX_MATCHES;
    for (size_t i = 0; fits && i < found.gl_pathc; i++)
        if (!root || is_inside(root, found.gl_pathv[i]))
            VD_ARENA_PUSH(arena, matches, vd_arena_strdup(arena, found.gl_pathv[i]));
    globfree(&found);
    return fits ? VD_OK
                : vd_fail(err, VD_RESOURCE_EXHAUSTED, "Over %d files match", (int)MAX_MATCHES);
}

static const char *escaped(vd_arena *arena, const char *path)
{
    char *text = vd_arena_alloc(arena, 2 * strlen(path) + 1, 1), *at = text;
    for (; *path; *at++ = *path++)
        if (strchr(wildcards, *path))
            *at++ = '\\';
    return text;
}

vd_code vd_confined_matches(const vd_file_root *root, vd_arena *arena, const char *pattern,
                            vd_paths *matches, vd_error *err)
{
    const char *local;
    VD_TRY(localize(root, arena, pattern, &local, err));
    if (!confines(root))
        return add_matches(NULL, arena, local, matches, err);

    size_t fixed = starts_with(local, root->folder) ? strlen(root->folder) : 0;
    const char *rest = memrchr(local, '/', fixed + strcspn(local + fixed, wildcards));
    const char *start = vd_arena_strndup(arena, local, (size_t)(rest - local));
    VD_TRY(check_inside(root, start, pattern, err));
    vd_paths reached = {&start, 1, 1};
    /* One level at a time, so that what leaves the root is dropped before it is listed. */
    for (int length; *rest && reached.count; rest += length) {
        length = 1 + (int)strcspn(rest + 1, "/");
        vd_paths next = {0};
        for (size_t i = 0; i < reached.count; i++) {
            const char *level =
                vd_arena_format(arena, "%s%.*s", escaped(arena, reached.items[i]), length, rest);
            VD_TRY(add_matches(root, arena, level, &next, err));
        }
        reached = next;
    }
    for (size_t i = 0; i < reached.count; i++)
        VD_ARENA_PUSH(arena, matches, reached.items[i]);
    return VD_OK;
}
