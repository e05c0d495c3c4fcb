#include "common/device_name.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool take(const char **at, const char *prefix)
{
    size_t length = strlen(prefix);
    if (strncmp(*at, prefix, length) != 0)
        return false;
    *at += length;
    return true;
}

static bool take_word(const char **at, char *word, size_t size)
{
    size_t length = 0;
    if (!take(at, "*")) {
        while (isalnum((unsigned char)(*at)[length]) || (*at)[length] == '_')
            length++;
        if (!isalpha((unsigned char)**at) || length >= size)
            return false;
    }
    memcpy(word, *at, length);
    word[length] = '\0';
    *at += length;
    return true;
}

static bool take_number(const char **at, int *number)
{
    *number = -1;
    if (take(at, "*"))
        return true;
    if (!isdigit((unsigned char)**at))
        return false;
    char *end;
    long value = strtol(*at, &end, 10);
    *at = end;
    *number = (int)value;
    return value <= INT_MAX;
}

static bool take_part(const char **at, vd_device_name *name)
{
    if (take(at, "job:"))
        return take_word(at, name->job, sizeof name->job);
    if (take(at, "replica:"))
        return take_number(at, &name->replica);
    if (take(at, "task:"))
        return take_number(at, &name->task);
    if (take(at, "device:")) {
        if (!take_word(at, name->type, sizeof name->type))
            return false;
    } else if (take(at, "cpu") || take(at, "CPU")) {
        strcpy(name->type, "CPU");
    } else if (take(at, "gpu") || take(at, "GPU")) {
        strcpy(name->type, "GPU");
    } else {
        return **at == '\0';
    }
    for (char *c = name->type; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return !take(at, ":") || take_number(at, &name->id);
}

vd_code vd_device_parse(const char *text, vd_device_name *name, vd_error *err)
{
    *name = VD_ANY_DEVICE;
    for (const char *at = text; *at;)
        if (!(take(&at, "/") || at == text) || !take_part(&at, name))
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Malformed device specification '%s': expected parts of "
                           "/job:NAME/replica:R/task:T/device:CPU:N",
                           text);
    return VD_OK;
}

bool vd_is_job_name(const char *job)
{
    char word[VD_JOB_SIZE];
    return take_word(&job, word, sizeof word) && word[0] && *job == '\0';
}

static bool numbers_agree(int a, int b)
{
    return a < 0 || b < 0 || a == b;
}

static bool words_agree(const char *a, const char *b)
{
    return !a[0] || !b[0] || strcmp(a, b) == 0;
}

bool vd_device_compatible(const vd_device_name *a, const vd_device_name *b)
{
    return numbers_agree(a->task, b->task) && numbers_agree(a->replica, b->replica) &&
           numbers_agree(a->id, b->id) && words_agree(a->job, b->job) &&
           words_agree(a->type, b->type);
}

void vd_device_complete(vd_device_name *name, const vd_device_name *defaults)
{
    if (!name->job[0])
        memmove(name->job, defaults->job, sizeof name->job);
    if (name->replica < 0)
        name->replica = defaults->replica;
    if (name->task < 0)
        name->task = defaults->task;
    if (!name->type[0])
        memmove(name->type, defaults->type, sizeof name->type);
    if (name->id < 0)
        name->id = defaults->id;
}

vd_device_name vd_device_task(const vd_device_name *name)
{
    vd_device_name task = *name;
    task.type[0] = '\0';
    task.id = -1;
    return task;
}

const char *vd_device_format(const vd_device_name *name, char text[VD_DEVICE_TEXT_SIZE])
{
    char *end = text;
    *end = '\0';
    if (name->job[0])
        end += sprintf(end, "/job:%s", name->job);
    if (name->replica >= 0)
        end += sprintf(end, "/replica:%d", name->replica);
    if (name->task >= 0)
        end += sprintf(end, "/task:%d", name->task);
    if (name->id >= 0)
        sprintf(end, "/device:%s:%d", name->type[0] ? name->type : "*", name->id);
    else if (name->type[0])
        sprintf(end, "/device:%s:*", name->type);
    return text;
}
