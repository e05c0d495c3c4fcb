/* A graph and a session for tests of the C API. Any trouble fails the test. */
#ifndef VD_TESTS_SUPPORT_CLIENT_H
#define VD_TESTS_SUPPORT_CLIENT_H

#include "api/varden.h"
#include "common/arena.h"
#include "tests/support/test.h"

/* Owns every tensor that it hands out. */
typedef struct {
    varden_graph *g;
    varden_session_options *options;
    varden_status *status;
    const char *target;
    varden_session *session; /* Opened on first use. */
    vd_arena *arena;
    VD_VEC(varden_output *) feeds;
    VD_VEC(varden_tensor *) values;
} client;

/* `target` is not copied. client_free accepts NULL. */
client *client_new(const char *target);
void client_free(client *c);

/* Starts again, with an empty graph and the same options. */
void client_clear(client *c);

/* cmocka fixtures; the state is a client with the target "". */
int client_set_up(void **state);
int client_tear_down(void **state);
#define client_test(test) cmocka_unit_test_setup_teardown(test, client_set_up, client_tear_down)

varden_session *client_session(client *c);

/* Feeds `output` in every later step, replacing an earlier value. */
void client_feed(client *c, varden_output *output, int rank, const int64_t *dims, const void *data);

/* One step with a fetch, a target or both. `result` may be NULL. */
varden_code client_try(client *c, varden_output *fetch, varden_op *target, varden_tensor **result);
void client_run(client *c, varden_op *target);
varden_tensor *client_fetch(client *c, varden_output *output);

/* Element `i` of a tensor of floats, doubles, int32s, int64s or bools. */
double tensor_element(const varden_tensor *tensor, int64_t i);

/* The only element of a fetch. */
double client_number(client *c, varden_output *output);

/* Of all the graph's global variables. */
const char *client_digest(client *c);

/* Strings, and the names of outputs, with spaces between them. */
const char *client_words(client *c, const varden_tensor *strings);
const char *client_names(client *c, size_t count, varden_output *const *outputs);

void client_check_values(const char *file, int line, client *c, varden_output *output, size_t count,
                         const double *values);
void client_check_status(const char *file, int line, client *c, varden_code got, varden_code wanted,
                         const char *text);

#define assert_values(c, output, ...)                                                              \
    client_check_values(__FILE__, __LINE__, c, output, VARDEN_ARRAY(double, __VA_ARGS__))
#define assert_status(c, call, code, text)                                                         \
    client_check_status(__FILE__, __LINE__, c, call, code, text)
#define assert_succeeds(c, call) assert_status(c, call, VARDEN_OK, "")
#define assert_message(c, text) assert_contains(varden_status_message((c)->status), text)

/* Checks the graph's error, and then clears the client. */
#define assert_build_error(c, code, text)                                                          \
    (assert_status(c, varden_graph_check((c)->g, (c)->status), code, text), client_clear(c))

/* Float32 constants. */
#define FLOATS(g, ...)                                                                             \
    varden_constant(g, VARDEN_FLOAT32,                                                             \
                    VARDEN_INTS(sizeof((float[]){__VA_ARGS__}) / sizeof(float)),                   \
                    (float[]){__VA_ARGS__})
#define FLOAT(g, value) varden_scalar(g, VARDEN_FLOAT32, value)

#endif
