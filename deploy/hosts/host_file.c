#include "deploy/hosts/host_file.h"

#include <string.h>
#include <strings.h>

#include "common/formats/data_file.h"

#define BLANKS " \t"
#define DIGITS "0123456789"
#define ADDRESS_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "._-:%[]"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum { MAX_FILE = 1 << 20, MAX_HOSTS = 256, MAX_TASKS_ON_HOST = 256, MAX_PORT = 65535 };

const char *const vd_host_job_names[VD_JOB_COUNT] = {"master", "ps", "worker"};

vd_code vd_split_words(vd_arena *arena, const char *line, vd_words *words, vd_error *err)
{
    char *to = vd_arena_alloc(arena, strlen(line) + 1, 1);
    for (line += strspn(line, BLANKS); *line && *line != '#'; line += strspn(line, BLANKS), to++) {
        VD_ARENA_PUSH(arena, words, to);
        char quote = 0;
        for (; *line && (quote || !strchr(BLANKS, *line)); line++) {
            if (quote ? *line == quote : *line == '"' || *line == '\'')
                quote ^= *line;
            else
                *to++ = *line;
        }
        if (quote)
            return vd_fail(err, VD_INVALID_ARGUMENT, "a %c is not closed", quote);
    }
    return VD_OK;
}

/* -1 for a word that names no job. */
static int job_named(const char *word)
{
    for (int job = 0; job < VD_JOB_COUNT; job++)
        if (!strcasecmp(word, vd_host_job_names[job]))
            return job;
    return strcasecmp(word, "workers") ? -1 : VD_JOB_WORKER;
}

static vd_code read_number(const char *key, const char *text, int least, int most, int *out,
                           vd_error *err)
{
    long number = strtol(text, NULL, 10);
    if (text[strspn(text, DIGITS)] || number < least || number > most)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s takes a whole number from %d to %d, not '%s'",
                       key, least, most, text);
    *out = (int)number;
    return VD_OK;
}

/* Drops the brackets of an IPv6 address. */
static vd_code read_machine(char *text, vd_error *err)
{
    size_t length = strlen(text);
    if (!length || text[0] == '-' || text[strspn(text, ADDRESS_CHARACTERS)])
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "'%s' is not a host's name or address; put one host on each line", text);
    if (text[0] == '[' && text[length - 1] == ']') {
        memmove(text, text + 1, length - 2);
        text[length - 2] = '\0';
    }
    const char *colon = strchr(text, ':');
    if (strstr(text, "]:") || (colon && !strchr(colon + 1, ':')))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "'%s' could give either port: write port=N for varden's, or ssh-port=N",
                       text);
    if (!text[0] || strpbrk(text, "[]"))
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is not one host; put one host on each line",
                       text);
    return VD_OK;
}

static vd_code read_name(char *word, vd_host *host, vd_error *err)
{
    host->name = word;
    char *at = strrchr(word, '@');
    if (at && (at == word || word[0] == '-' || word[strspn(word, ADDRESS_CHARACTERS "@+")]))
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is not USER@HOST", word);
    return read_machine(at ? at + 1 : word, err);
}

static vd_code read_setting(char *key, vd_host *host, bool *names_jobs, vd_error *err)
{
    char *value = key;
    strsep(&value, "=");
    int job = job_named(key), count = 1;
    if (value && !value[0])
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s= has no value", key);
    if (job >= 0) {
        if (value)
            VD_TRY(read_number(key, value, 0, MAX_TASKS_ON_HOST, &count, err));
        host->tasks[job] += count;
        *names_jobs = true;
    } else if (value && !strcasecmp(key, "port")) {
        return read_number(key, value, 1, MAX_PORT, &host->port, err);
    } else if (value && !strcasecmp(key, "ssh-port")) {
        return read_number(key, value, 1, MAX_PORT, &host->ssh_port, err);
    } else if (value && !strcasecmp(key, "address")) {
        host->address = value;
        return read_machine(value, err);
    } else if (value && !strcasecmp(key, "dir")) {
        host->dir = value;
    } else if (value && !strcasecmp(key, "varden")) {
        host->program = value;
    } else {
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "'%s' is none of ps, worker, master, address=, port=, ssh-port=, dir= and "
                       "varden=; put one host on each line",
                       key);
    }
    return VD_OK;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

/* Lines that differ only in their tasks share one connection. */
static vd_code add_host(vd_arena *arena, vd_host_file *file, const vd_host *host, vd_error *err)
{
    for (size_t i = 0; i < file->hosts.count; i++) {
        vd_host *other = &file->hosts.items[i];
        if (!same_text(other->name, host->name) || !same_text(other->address, host->address) ||
            !same_text(other->dir, host->dir) || !same_text(other->program, host->program) ||
            other->port != host->port || other->ssh_port != host->ssh_port)
            continue;
        for (int job = 0; job < VD_JOB_COUNT; job++)
            other->tasks[job] += host->tasks[job];
        return VD_OK;
    }
    if (file->hosts.count == MAX_HOSTS)
        return vd_fail(err, VD_INVALID_ARGUMENT, "there are more than %d hosts", MAX_HOSTS);
    VD_ARENA_PUSH(arena, &file->hosts, *host);
    return VD_OK;
}

static vd_code read_line(vd_arena *arena, const char *line, vd_host_file *file, vd_error *err)
{
    vd_words words = {0};
    VD_TRY(vd_split_words(arena, line, &words, err));
    if (!words.count)
        return VD_OK;
    /* `ps node1` is `node1 ps`, while `master ps` is a host called master. */
    size_t name_at = words.count > 1 && job_named(words.items[0]) >= 0 &&
                     job_named(words.items[1]) < 0 && !strchr(words.items[1], '=');
    vd_host host = {0};
    bool names_jobs = false;
    for (size_t i = 0; i < words.count; i++)
        VD_TRY(i == name_at ? read_name(words.items[i], &host, err)
                            : read_setting(words.items[i], &host, &names_jobs, err));
    if (file->hosts.count && names_jobs != file->names_jobs)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "'%s' has %s, unlike the hosts before it; name the tasks of all or of none",
                       host.name, names_jobs ? "tasks" : "no task");
    file->names_jobs = names_jobs;
    return add_host(arena, file, &host, err);
}

static vd_code read_lines(vd_arena *arena, const char *path, vd_host_file *file, vd_error *err)
{
    const char *rest = file->text;
    if (!strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        rest += strlen(BYTE_ORDER_MARK);
    for (int number = 1; *rest; number++) {
        size_t length = strcspn(rest, "\r\n");
        vd_code rc = read_line(arena, vd_arena_strndup(arena, rest, length), file, err);
        VD_TRY(vd_error_wrap(err, rc, "%s:%d", path, number));
        rest += length;
        rest += *rest == '\r';
        rest += *rest == '\n';
    }
    return file->hosts.count ? VD_OK : vd_fail(err, VD_INVALID_ARGUMENT, "%s has no host", path);
}

vd_code vd_host_file_read(vd_arena *arena, const char *path, vd_host_file *out, vd_error *err)
{
    vd_data_file content;
    VD_TRY(vd_data_file_read(path, MAX_FILE + 1, &content, err));
    *out = (vd_host_file){
        .text = content.size ? vd_arena_strndup(arena, (char *)content.bytes, content.size) : ""};
    free(content.bytes);
    if (content.size > MAX_FILE)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s is over 1 MiB, too long for a host file",
                       path);
    if (strlen(out->text) != content.size)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s is not UTF-8 text: save it as that", path);
    return read_lines(arena, path, out, err);
}

int vd_host_file_count(const vd_host_file *file, vd_host_job job)
{
    int count = 0;
    for (size_t i = 0; i < file->hosts.count; i++)
        count += file->hosts.items[i].tasks[job];
    return count;
}

static vd_code agree(const vd_host_file *file, vd_host_job job, const char *flag, int *count,
                     vd_error *err)
{
    int listed = vd_host_file_count(file, job);
    if (*count && *count != listed)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the host file has %d, not --%s %d", listed, flag,
                       *count);
    *count = listed;
    return VD_OK;
}

vd_code vd_host_file_place(vd_host_file *file, int *ps, int *workers, vd_error *err)
{
    if (file->names_jobs) {
        VD_TRY(agree(file, VD_JOB_PS, "ps", ps, err));
        return agree(file, VD_JOB_WORKER, "workers", workers, err);
    }
    int hosts = (int)file->hosts.count;
    *ps = *ps ? *ps : hosts;
    *workers = *workers ? *workers : hosts;
    for (int host = 0; host < hosts; host++)
        for (int i = host; i < *ps + *workers; i += hosts)
            file->hosts.items[host].tasks[i < *ps ? VD_JOB_PS : VD_JOB_WORKER]++;
    return VD_OK;
}
