#include "tests/support/client.h"

#include <math.h>
#include <string.h>

enum { TIMEOUT_MS = 120000 };

client *client_new(const char *target)
{
    client *c = VD_NEW(client);
    c->target = target;
    c->options = varden_session_options_new();
    varden_session_options_set_timeout(c->options, TIMEOUT_MS);
    c->status = varden_status_new();
    c->arena = vd_arena_new();
    c->g = varden_graph_new();
    return c;
}

static void drop_graph(client *c)
{
    varden_session_free(c->session);
    c->session = NULL;
    varden_graph_free(c->g);
    c->feeds.count = c->values.count = 0;
}

void client_clear(client *c)
{
    drop_graph(c);
    c->g = varden_graph_new();
}

void client_free(client *c)
{
    if (!c)
        return;
    drop_graph(c);
    varden_session_options_free(c->options);
    varden_status_free(c->status);
    vd_unref(c->arena);
    free(c);
}

int client_set_up(void **state)
{
    *state = client_new("");
    return 0;
}

int client_tear_down(void **state)
{
    client_free(*state);
    return 0;
}

void client_check_status(const char *file, int line, client *c, varden_code got, varden_code wanted,
                         const char *text)
{
    const char *message = varden_status_message(c->status);
    if (got != wanted || varden_status_code(c->status) != wanted)
        test_fail(file, line, "wanted %s but got %s: %s", varden_code_name(wanted),
                  varden_code_name(got), message);
    test_check_contains(file, line, message, text);
}

varden_session *client_session(client *c)
{
    if (!c->session) {
        c->session = varden_session_new(c->g, c->target, c->options, c->status);
        assert_succeeds(c, varden_status_code(c->status));
    }
    return c->session;
}

static varden_tensor *own(client *c, varden_tensor *tensor)
{
    vd_arena_keep(c->arena, tensor);
    varden_tensor_free(tensor);
    return tensor;
}

void client_feed(client *c, varden_output *output, int rank, const int64_t *dims, const void *data)
{
    assert_succeeds(c, varden_graph_check(c->g, c->status));
    varden_tensor *value =
        varden_tensor_new(varden_output_dtype(output), rank, dims, data, c->status);
    assert_non_null(value);
    size_t i = 0;
    while (i < c->feeds.count && c->feeds.items[i] != output)
        i++;
    if (i == c->feeds.count) {
        VD_ARENA_PUSH(c->arena, &c->feeds, output);
        VD_ARENA_PUSH(c->arena, &c->values, NULL);
    }
    c->values.items[i] = own(c, value);
}

varden_code client_try(client *c, varden_output *fetch, varden_op *target, varden_tensor **result)
{
    assert_succeeds(c, varden_graph_check(c->g, c->status));
    assert_true(fetch || target);
    varden_tensor *value = NULL;
    varden_code code =
        varden_session_run(client_session(c), c->feeds.count, c->feeds.items, c->values.items,
                           fetch != NULL, &fetch, &value, target != NULL, &target, c->status);
    own(c, value);
    if (result)
        *result = value;
    return code;
}

void client_run(client *c, varden_op *target)
{
    assert_succeeds(c, client_try(c, NULL, target, NULL));
}

varden_tensor *client_fetch(client *c, varden_output *output)
{
    varden_tensor *result;
    assert_succeeds(c, client_try(c, output, NULL, &result));
    return result;
}

double tensor_element(const varden_tensor *tensor, int64_t i)
{
    const void *data = varden_tensor_data(tensor);
    assert_in_range(i, 0, varden_tensor_count(tensor) - 1);
    switch (varden_tensor_dtype(tensor)) {
    case VARDEN_FLOAT32:
        return ((const float *)data)[i];
    case VARDEN_FLOAT64:
        return ((const double *)data)[i];
    case VARDEN_INT32:
        return ((const int32_t *)data)[i];
    case VARDEN_INT64:
        return (double)((const int64_t *)data)[i];
    case VARDEN_BOOL:
        return ((const bool *)data)[i];
    default:
        test_fail(__FILE__, __LINE__, "the tensor has type %d", (int)varden_tensor_dtype(tensor));
    }
}

double client_number(client *c, varden_output *output)
{
    const varden_tensor *value = client_fetch(c, output);
    assert_int_equal(varden_tensor_count(value), 1);
    return tensor_element(value, 0);
}

static const char *append(client *c, const char *words, const char *word)
{
    return vd_arena_format(c->arena, "%s%s%s", words, words[0] ? " " : "", word);
}

const char *client_digest(client *c)
{
    char *digest = vd_arena_alloc(c->arena, VARDEN_DIGEST_SIZE, 1);
    assert_succeeds(c, varden_digest(client_session(c), VARDEN_NONE, digest, c->status));
    return digest;
}

const char *client_words(client *c, const varden_tensor *strings)
{
    const char *words = "";
    for (int64_t i = 0; i < varden_tensor_count(strings); i++)
        words = append(c, words, varden_tensor_string(strings, i, NULL));
    return words;
}

const char *client_names(client *c, size_t count, varden_output *const *outputs)
{
    const char *words = "";
    for (size_t i = 0; i < count; i++)
        words = append(c, words, varden_output_name(outputs[i]));
    return words;
}

void client_check_values(const char *file, int line, client *c, varden_output *output, size_t count,
                         const double *values)
{
    varden_tensor *got;
    client_check_status(file, line, c, client_try(c, output, NULL, &got), VARDEN_OK, "");
    if (varden_tensor_count(got) != (int64_t)count)
        test_fail(file, line, "wanted %zu elements but got %lld", count,
                  (long long)varden_tensor_count(got));
    for (size_t i = 0; i < count; i++)
        test_check_near(file, line, tensor_element(got, (int64_t)i), values[i],
                        1e-5 * fmax(1, fabs(values[i])));
}
