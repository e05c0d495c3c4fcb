/* varden: build a dataflow graph, take its gradients, and run it in this process or on a cluster.
 *
 * Ownership. What a function named _new or _start returns is the caller's, and ends with the
 * matching _free, which accepts NULL. Whatever is made from a graph (outputs, ops, initializers,
 * optimizers, trainers, lists and names) belongs to that graph and lasts as long as it does. Text
 * and arrays that are passed in are copied.
 *
 * Errors. A call that takes a status returns its code, or NULL in place of an object, and leaves
 * the message in the status, which may be NULL. Calls that build a graph take none: the first
 * failure is kept in the graph, that call and all later ones return NULL, and varden_graph_check
 * and every session of the graph report it.
 *
 * Threads. Any number of threads may use a session at once, provided that none is building its
 * graph. Every other object is for one thread at a time. There is no global state. */
#ifndef VARDEN_H
#define VARDEN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct varden_status varden_status;
typedef struct varden_tensor varden_tensor;
typedef struct varden_server_options varden_server_options;
typedef struct varden_server varden_server;
typedef struct varden_session_options varden_session_options;
typedef struct varden_session varden_session;
typedef struct varden_graph varden_graph;
typedef struct varden_op varden_op;         /* A node of a graph. */
typedef struct varden_output varden_output; /* A value that a node gives, or a variable. */
typedef struct varden_op_builder varden_op_builder;
typedef struct varden_initializer varden_initializer;
typedef struct varden_optimizer varden_optimizer;
typedef struct varden_trainer varden_trainer;

/* A shape or list is passed as a count and an array. In C these macros stand for both. */
#define VARDEN_ARRAY(type, ...)                                                                    \
    sizeof((type[]){__VA_ARGS__}) / sizeof(type), (type[])                                         \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define VARDEN_INTS(...) VARDEN_ARRAY(int64_t, __VA_ARGS__)
#define VARDEN_OUTPUTS(...) VARDEN_ARRAY(varden_output *, __VA_ARGS__)
#define VARDEN_OPS(...) VARDEN_ARRAY(varden_op *, __VA_ARGS__)
#define VARDEN_NONE 0, NULL /* An empty list, or the shape of a scalar. */

/* "MAJOR.MINOR.PATCH". */
const char *varden_version(void);

/* ---- Status ---- */

/* The values are gRPC's and TensorFlow's. */
typedef enum {
    VARDEN_OK = 0,
    VARDEN_CANCELLED = 1,
    VARDEN_UNKNOWN = 2,
    VARDEN_INVALID_ARGUMENT = 3,
    VARDEN_DEADLINE_EXCEEDED = 4,
    VARDEN_NOT_FOUND = 5,
    VARDEN_ALREADY_EXISTS = 6,
    VARDEN_PERMISSION_DENIED = 7,
    VARDEN_RESOURCE_EXHAUSTED = 8,
    VARDEN_FAILED_PRECONDITION = 9,
    VARDEN_ABORTED = 10,
    VARDEN_OUT_OF_RANGE = 11,
    VARDEN_UNIMPLEMENTED = 12,
    VARDEN_INTERNAL = 13,
    VARDEN_UNAVAILABLE = 14,
    VARDEN_DATA_LOSS = 15,
    VARDEN_UNAUTHENTICATED = 16,
} varden_code;

varden_status *varden_status_new(void);
void varden_status_free(varden_status *status);

/* Of the latest call that was given this status. The message is "" after a success. */
varden_code varden_status_code(const varden_status *status);
const char *varden_status_message(const varden_status *status);

/* "FAILED_PRECONDITION" and so on. */
const char *varden_code_name(varden_code code);

/* ---- Tensors ---- */

/* The values are TensorFlow's DataType. A bool is one byte. */
typedef enum {
    VARDEN_NO_TYPE = 0,
    VARDEN_FLOAT32 = 1,
    VARDEN_FLOAT64 = 2,
    VARDEN_INT32 = 3,
    VARDEN_UINT8 = 4,
    VARDEN_INT16 = 5,
    VARDEN_INT8 = 6,
    VARDEN_STRING = 7,
    VARDEN_INT64 = 9,
    VARDEN_BOOL = 10,
    VARDEN_BFLOAT16 = 14,
    VARDEN_UINT16 = 17,
    VARDEN_FLOAT16 = 19,
    VARDEN_RESOURCE = 20,
    VARDEN_VARIANT = 21,
    VARDEN_UINT32 = 22,
    VARDEN_UINT64 = 23,
} varden_dtype;

/* A dense row-major tensor holding a copy of `data`, or zeros if that is NULL. For strings, `data`
 * is an array of C strings. */
varden_tensor *varden_tensor_new(varden_dtype dtype, int rank, const int64_t *dims,
                                 const void *data, varden_status *status);
void varden_tensor_free(varden_tensor *tensor);

varden_dtype varden_tensor_dtype(const varden_tensor *tensor);
int varden_tensor_rank(const varden_tensor *tensor);
const int64_t *varden_tensor_dims(const varden_tensor *tensor);
int64_t varden_tensor_count(const varden_tensor *tensor);

/* The elements of a tensor of numbers or bools, else NULL. */
const void *varden_tensor_data(const varden_tensor *tensor);

/* The same for writing, valid until the tensor is next passed to a graph or session. Those share a
 * tensor's elements, so if they still hold this one, *tensor is first replaced by a copy. NULL if
 * there is no memory for that. */
void *varden_tensor_edit(varden_tensor **tensor);

/* Element `index` of a string tensor, followed by a NUL that `*size` (or NULL) leaves out. NULL if
 * there is no such element. */
const char *varden_tensor_string(const varden_tensor *tensor, int64_t index, size_t *size);

/* Sets that element to any bytes. Like varden_tensor_edit, it may replace *tensor. */
varden_code varden_tensor_set_string(varden_tensor **tensor, int64_t index, const void *bytes,
                                     size_t size, varden_status *status);

/* ---- Servers ---- */

/* The defaults give the single task /job:localhost/replica:0/task:0 on a free loopback port. A bad
 * value is reported by varden_server_start. */
varden_server_options *varden_server_options_new(void);
void varden_server_options_free(varden_server_options *options);

/* JSON: {"ps": ["host:port", ...], "worker": [...]}, or TF_CONFIG's form, which may also name the
 * task. */
void varden_server_options_set_cluster(varden_server_options *options, const char *json);
void varden_server_options_set_task(varden_server_options *options, const char *job, int task);
/* "host:port", in place of the address that the cluster gives this task. */
void varden_server_options_set_listen(varden_server_options *options, const char *address);
/* Decides initial values and unseeded random ops. All tasks must agree on it. Default 0. */
void varden_server_options_set_seed(varden_server_options *options, uint64_t seed);
/* Default 0: one for each core. */
void varden_server_options_set_threads(varden_server_options *options, int threads);
/* Default 1. */
void varden_server_options_set_cpu_devices(varden_server_options *options, int count);
/* As "/job:ps/task:0". Default: the first task of the job master, else chief, worker, ps. */
void varden_server_options_set_coordinator(varden_server_options *options, const char *task);

/* A folder in which each ps keeps its part of the cluster's snapshots. Default none. */
void varden_server_options_set_state_dir(varden_server_options *options, const char *folder);
/* Snapshots are taken after this long, and at multiples of this many steps, as the first ps says.
 * 0 stands for never. Default 10,000 and 0. */
void varden_server_options_set_snapshot_period(varden_server_options *options, int64_t milliseconds,
                                               int64_t steps);

/* Mutual TLS on every link, from a folder that holds ca.pem, cert.pem and key.pem. */
void varden_server_options_set_tls(varden_server_options *options, const char *folder);
/* Allows listening beyond loopback without TLS. */
void varden_server_options_set_insecure(varden_server_options *options, bool insecure);
/* The only folder whose files a request may name. Beyond loopback, the default is no file. */
void varden_server_options_set_file_root(varden_server_options *options, const char *folder);
/* For tensors and tables. Default 0: what the machine has. */
void varden_server_options_set_memory_limit(varden_server_options *options, uint64_t bytes);

/* "host:port" at which the others find this task, if it has left its address in the cluster. */
void varden_server_options_set_advertise(varden_server_options *options, const char *address);
/* "host:port" on which to serve this task's Prometheus metrics, over plain HTTP. Default: none.
 * Beyond loopback it needs varden_server_options_set_insecure, with or without TLS. */
void varden_server_options_set_metrics(varden_server_options *options, const char *address);
/* How long a task that is waited for may stay silent. Default 5,000; 0 for no limit. */
void varden_server_options_set_peer_timeout(varden_server_options *options, int64_t milliseconds);
/* Whether the server heeds word that the job is over. Default false. */
void varden_server_options_set_exit_when_done(varden_server_options *options, bool exits);

/* Runs one task of a cluster on threads of its own. `options` may be NULL. */
varden_server *varden_server_start(const varden_server_options *options, varden_status *status);

/* "grpc://host:port". */
const char *varden_server_target(const varden_server *server);

/* Stops the task and drops its variables. Sessions made on it must have been freed. */
void varden_server_free(varden_server *server);

/* ---- Sessions ---- */

varden_session_options *varden_session_options_new(void);
void varden_session_options_free(varden_session_options *options);

/* Whether a node that asks for a device that does not exist runs on a CPU. Default false. */
void varden_session_options_set_soft_placement(varden_session_options *options, bool soft);
/* The limit for each call. Default 0: none. */
void varden_session_options_set_timeout(varden_session_options *options, int64_t milliseconds);
/* As a server's, for a target "grpc://...". Default none: plaintext. */
void varden_session_options_set_tls(varden_session_options *options, const char *folder);
/* How long a remote master may stay silent. Default 5,000; 0 for no limit. */
void varden_session_options_set_peer_timeout(varden_session_options *options, int64_t milliseconds);
/* As a server's, for the task behind the target "". */
void varden_session_options_set_seed(varden_session_options *options, uint64_t seed);
void varden_session_options_set_threads(varden_session_options *options, int threads);
void varden_session_options_set_cpu_devices(varden_session_options *options, int count);

/* `target` is "grpc://host:port", or "" for a task of the session's own with no socket. `options`
 * may be NULL. The graph must outlive the session, and may keep growing between runs. */
varden_session *varden_session_new(varden_graph *graph, const char *target,
                                   const varden_session_options *options, varden_status *status);

/* A session on a server of this process, with no socket in between. */
varden_session *varden_session_new_on(varden_graph *graph, varden_server *server,
                                      const varden_session_options *options, varden_status *status);
void varden_session_free(varden_session *session);

/* Runs one step: gives feeds[i] the value values[i], runs the targets, and sets results[i] to the
 * value of fetches[i]. The caller frees each result; on failure all are NULL. */
varden_code varden_session_run(varden_session *session, size_t feed_count,
                               varden_output *const *feeds, varden_tensor *const *values,
                               size_t fetch_count, varden_output *const *fetches,
                               varden_tensor **results, size_t target_count,
                               varden_op *const *targets, varden_status *status);

/* Has the coordinator initialize those of the graph's global variables that have no value, and
 * returns once all have one. However many workers ask, and whenever, each variable is initialized
 * once. `*ran` (or NULL) tells whether this call initialized any. */
varden_code varden_session_initialize(varden_session *session, bool *ran, varden_status *status);

/* Takes a snapshot now, and returns once it is durable on every ps. It does nothing on a cluster
 * that has no state folders. */
varden_code varden_session_snapshot(varden_session *session, varden_status *status);

/* The full names of the cluster's devices, as a vector of strings that the caller frees. */
varden_tensor *varden_session_devices(varden_session *session, varden_status *status);

/* Drops the variables and other state in the named containers of every task, or in the default
 * container if none is named. As in TensorFlow, it ends the sessions of this session's master. */
varden_code varden_session_reset(varden_session *session, size_t container_count,
                                 const char *const *containers, varden_status *status);

/* ---- Graphs ---- */

varden_graph *varden_graph_new(void);
void varden_graph_free(varden_graph *graph);

/* The first error in building the graph, if any. */
varden_code varden_graph_check(const varden_graph *graph, varden_status *status);

/* By "name" and by "name" or "name:index". NULL, which is no error, if there is none. */
varden_op *varden_find_op(const varden_graph *graph, const char *name);
varden_output *varden_find_output(const varden_graph *graph, const char *name);

/* These accept NULL, and then give NULL, "", 0 or -1. */
const char *varden_op_name(const varden_op *op);
const char *varden_op_type(const varden_op *op);
int varden_op_output_count(const varden_op *op);
varden_output *varden_op_output(const varden_op *op, int index);
varden_op *varden_output_op(const varden_output *output);
const char *varden_output_name(const varden_output *output); /* "name", or "name:1" and up. */

/* What is known without running. An unknown rank or size is -1. A negative axis counts from the
 * end. */
varden_dtype varden_output_dtype(const varden_output *output);
int varden_output_rank(const varden_output *output);
int64_t varden_output_dim(const varden_output *output, int axis);

/* Scopes nest, and apply to the nodes that are made until the matching varden_pop. */

/* Names start with "name/". */
void varden_push_name(varden_graph *graph, const char *name);
/* A whole or partial name such as "/job:ps/task:1", completed from the outer device scopes. */
void varden_push_device(varden_graph *graph, const char *device);
/* Nodes run where `output` is made, whatever the device scopes say. */
void varden_push_colocation(varden_graph *graph, varden_output *output);
/* Nodes run, and read their variables, after these ops. */
void varden_push_control(varden_graph *graph, size_t count, varden_op *const *ops);
void varden_pop(varden_graph *graph);

/* ---- Any op ---- */

/* Begins a node of one of TensorFlow's op types, which varden_build_finish adds to the graph. A
 * NULL name stands for the type, and one that is taken gets a suffix. Type and count attrs that
 * the inputs decide may be left out. All of these accept a NULL builder. */
varden_op_builder *varden_build(varden_graph *graph, const char *type, const char *name);

/* One call for each of the op's inputs, in order; a list input takes one varden_build_inputs. A
 * variable is read, unless the op asks for the variable itself. */
void varden_build_input(varden_op_builder *builder, varden_output *input);
void varden_build_inputs(varden_op_builder *builder, size_t count, varden_output *const *inputs);
void varden_build_control(varden_op_builder *builder, varden_op *op);
void varden_build_device(varden_op_builder *builder, const char *device);

void varden_attr_int(varden_op_builder *builder, const char *name, int64_t value);
void varden_attr_float(varden_op_builder *builder, const char *name, float value);
void varden_attr_bool(varden_op_builder *builder, const char *name, bool value);
void varden_attr_type(varden_op_builder *builder, const char *name, varden_dtype value);
void varden_attr_string(varden_op_builder *builder, const char *name, const char *value);
void varden_attr_shape(varden_op_builder *builder, const char *name, int rank, const int64_t *dims);
void varden_attr_tensor(varden_op_builder *builder, const char *name, varden_tensor *value);
void varden_attr_ints(varden_op_builder *builder, const char *name, size_t count,
                      const int64_t *values);
void varden_attr_floats(varden_op_builder *builder, const char *name, size_t count,
                        const float *values);
void varden_attr_types(varden_op_builder *builder, const char *name, size_t count,
                       const varden_dtype *values);
void varden_attr_strings(varden_op_builder *builder, const char *name, size_t count,
                         const char *const *values);
void varden_attr_shapes(varden_op_builder *builder, const char *name, size_t count,
                        const int *ranks, const int64_t *const *dims);

/* Checks attrs, types and shapes, and ends the builder. */
varden_op *varden_build_finish(varden_op_builder *builder);

/* The first output of an op that needs no attr: varden_call(g, "Erf", VARDEN_OUTPUTS(x)). */
varden_output *varden_call(varden_graph *graph, const char *type, size_t count,
                           varden_output *const *inputs);

/* ---- Common ops, with TensorFlow's meanings ---- */

/* A rank or size may be -1. */
varden_output *varden_placeholder(varden_graph *graph, const char *name, varden_dtype dtype,
                                  int rank, const int64_t *dims);
/* `data` is as for varden_tensor_new. */
varden_output *varden_constant(varden_graph *graph, varden_dtype dtype, int rank,
                               const int64_t *dims, const void *data);
/* A number or bool constant. */
varden_output *varden_scalar(varden_graph *graph, varden_dtype dtype, double value);
/* Gives a value a name, or brings it to the device in scope. */
varden_output *varden_identity(varden_graph *graph, const char *name, varden_output *x);
/* Done when all of `ops` are. */
varden_op *varden_group(varden_graph *graph, size_t count, varden_op *const *ops);

varden_output *varden_add(varden_graph *graph, varden_output *x, varden_output *y);
varden_output *varden_sub(varden_graph *graph, varden_output *x, varden_output *y);
varden_output *varden_mul(varden_graph *graph, varden_output *x, varden_output *y);
varden_output *varden_div(varden_graph *graph, varden_output *x, varden_output *y);
varden_output *varden_less(varden_graph *graph, varden_output *x, varden_output *y);
varden_output *varden_equal(varden_graph *graph, varden_output *x, varden_output *y);
varden_output *varden_matmul(varden_graph *graph, varden_output *x, varden_output *y);
/* x times a constant. */
varden_output *varden_scale(varden_graph *graph, varden_output *x, double factor);
varden_output *varden_cast(varden_graph *graph, varden_output *x, varden_dtype dtype);

/* Over the given axes, or over all if `axes` is NULL. */
varden_output *varden_sum(varden_graph *graph, varden_output *x, size_t count, const int64_t *axes);
varden_output *varden_mean(varden_graph *graph, varden_output *x, size_t count,
                           const int64_t *axes);
/* Gives int64. */
varden_output *varden_argmax(varden_graph *graph, varden_output *x, int axis);

/* One size may be -1. */
varden_output *varden_reshape(varden_graph *graph, varden_output *x, int rank, const int64_t *dims);
varden_output *varden_concat(varden_graph *graph, size_t count, varden_output *const *values,
                             int axis);
/* Rows of `x`. Those of a variable are picked on its task, and only they travel. */
varden_output *varden_gather(varden_graph *graph, varden_output *x, varden_output *indices);

typedef enum { VARDEN_VALID = 0, VARDEN_SAME = 1 } varden_padding;

varden_output *varden_bias_add(varden_graph *graph, varden_output *x, varden_output *bias);
varden_output *varden_relu(varden_graph *graph, varden_output *x);
varden_output *varden_softmax(varden_graph *graph, varden_output *logits);
/* Images are [batch, height, width, channels], and filters [height, width, in, out]. */
varden_output *varden_conv2d(varden_graph *graph, varden_output *images, varden_output *filters,
                             int stride, varden_padding padding);
varden_output *varden_max_pool(varden_graph *graph, varden_output *images, int window, int stride,
                               varden_padding padding);
varden_output *varden_lrn(varden_graph *graph, varden_output *images, int radius, float bias,
                          float alpha, float beta);
/* The loss of each row of `logits`, given the index of its class. */
varden_output *varden_cross_entropy(varden_graph *graph, varden_output *logits,
                                    varden_output *labels);
/* Half the sum of squares, for weight decay. */
varden_output *varden_l2_loss(varden_graph *graph, varden_output *x);
/* Zeroes a share `rate` of the elements and scales up the rest. Which ones depends only on `seed`
 * and the int64 scalars `step` and `replica`; give each layer its own seed. */
varden_output *varden_dropout(varden_graph *graph, varden_output *x, double rate, uint64_t seed,
                              varden_output *step, varden_output *replica);
/* The float32 rate * factor ^ (step / period), with a whole exponent if `staircase`. */
varden_output *varden_exponential_decay(varden_graph *graph, double rate, varden_output *step,
                                        int64_t period, double factor, bool staircase);

/* ---- Branches and loops ---- */

/* Builds part of a graph and sets `results`. It may use any output from outside, but what it makes
 * can leave only through `results`: it cannot be fetched, fed, run or used elsewhere. A branch has
 * no `arguments`. Each callback is called once, before the function that takes it returns. */
typedef void varden_body(varden_graph *graph, varden_output *const *arguments,
                         varden_output **results, void *context);

/* Sets `count` results to those of the branch that the bool scalar picks. Only that branch runs,
 * and the results wait for every assignment or other effect in it. */
void varden_cond(varden_graph *graph, const char *name, varden_output *predicate,
                 varden_body *if_true, varden_body *if_false, void *context, size_t count,
                 varden_output **results);

/* Starting from `count` initial values, replaces them by the results of `body` for as long as the
 * one result of `condition` is true. A value keeps its type and its initial static shape. An
 * iteration's results wait for its effects. */
void varden_while_loop(varden_graph *graph, const char *name, varden_body *condition,
                       varden_body *body, void *context, size_t count,
                       varden_output *const *initial, varden_output **results);

/* ---- Variables ---- */

/* Random values depend only on the cluster's seed, the variable's name and the element's index. */
varden_initializer *varden_init_zeros(varden_graph *graph);
varden_initializer *varden_init_constant(varden_graph *graph, double value);
varden_initializer *varden_init_uniform(varden_graph *graph, double low, double high);
varden_initializer *varden_init_normal(varden_graph *graph, double mean, double deviation);
/* Within two deviations of the mean. */
varden_initializer *varden_init_truncated_normal(varden_graph *graph, double mean,
                                                 double deviation);
/* Uniform with variance 2 / (fan in + fan out), and truncated normal with variance 2 / fan in. */
varden_initializer *varden_init_glorot(varden_graph *graph);
varden_initializer *varden_init_he(varden_graph *graph);

/* With no flag, a variable is a resource variable, global and trainable. */
enum {
    VARDEN_NOT_TRAINABLE = 1 << 0,
    VARDEN_LOCAL = 1 << 1,     /* Local in place of global: not trainable, not sent to the ps. */
    VARDEN_REFERENCE = 1 << 2, /* TensorFlow's older kind, VariableV2. */
    VARDEN_WHOLE = 1 << 3,     /* Never split: see varden_place_variables. */
};

/* A variable is an output: using or fetching it reads it. Its name, scopes included, must be new
 * to the graph; every graph on the cluster that has the name shares the value. */
varden_output *varden_variable(varden_graph *graph, const char *name, varden_dtype dtype, int rank,
                               const int64_t *dims, varden_initializer *initializer,
                               unsigned flags);

/* Takes the type and static shape of `initial`, which may read other variables: a step that
 * initializes those too does so first. */
varden_output *varden_variable_from(varden_graph *graph, const char *name, varden_output *initial,
                                    unsigned flags);

/* The first two depend on the variables made before. By name does not, so it suits programs that
 * build different graphs, and it agrees with pull and push. */
typedef enum { VARDEN_ROUND_ROBIN = 0, VARDEN_BY_SIZE = 1, VARDEN_BY_NAME = 2 } varden_spread;

/* From now on, global variables are spread over the tasks of `job` (NULL to stop), except under a
 * colocation or a device scope that names a job. One of over 4 MiB that is not pinned to a task is
 * split by rows among all of them, whatever `spread` says. It is used like any other, and has the
 * same values. Colocating with it means with its first part, or part by part for a variable of the
 * same type and shape. */
void varden_place_variables(varden_graph *graph, const char *job, varden_spread spread);

/* Below, a variable may also be the output of a Variable, VariableV2 or VarHandleOp node from
 * varden_build. Such a one has no initializer and starts in no collection. */

/* A read of its own, which follows the control scopes. */
varden_output *varden_read(varden_graph *graph, varden_output *variable);
varden_op *varden_assign(varden_graph *graph, varden_output *variable, varden_output *value);
varden_op *varden_assign_add(varden_graph *graph, varden_output *variable, varden_output *value);

/* Variables of one type as one vector, and the assignment of such a vector to them. */
varden_output *varden_read_flat(varden_graph *graph, size_t count, varden_output *const *variables);
varden_op *varden_assign_flat(varden_graph *graph, size_t count, varden_output *const *variables,
                              varden_output *vector);

/* The names of the collections that variables join. Any other name is the user's own. */
#define VARDEN_GLOBAL_VARIABLES "variables"
#define VARDEN_LOCAL_VARIABLES "local_variables"
#define VARDEN_TRAINABLE_VARIABLES "trainable_variables"

void varden_collection_add(varden_graph *graph, const char *collection, varden_output *output);

/* Sets *outputs, never to NULL, and returns their number: the members, oldest first, whose name
 * starts with a match of the POSIX extended regular expression `scope` (NULL for all). */
size_t varden_collection(varden_graph *graph, const char *collection, const char *scope,
                         varden_output *const **outputs);

/* Ops that give variables their initial values, whether or not they have a value already. Workers
 * that share variables call varden_session_initialize instead. */
varden_op *varden_variable_initializer(varden_graph *graph, varden_output *variable);
varden_op *varden_variables_initializer(varden_graph *graph, size_t count,
                                        varden_output *const *variables);
varden_op *varden_global_variables_initializer(varden_graph *graph);
varden_op *varden_local_variables_initializer(varden_graph *graph);

/* The variable's value if it has one, else its initial value. */
varden_output *varden_initialized_value(varden_graph *graph, varden_output *variable);

/* A vector of the names of those that have no value. NULL `variables`: the global and local. */
varden_output *varden_report_uninitialized_variables(varden_graph *graph, size_t count,
                                                     varden_output *const *variables);

/* In the next three, NULL `variables` stands for the global ones. */

enum { VARDEN_DIGEST_SIZE = 33 };

/* Fetches the variables in one step, and writes 32 hex digits and a NUL that depend on their
 * names, types, shapes and values, but not on their order, placement or splitting. Split variables
 * take a further step for each 128 MiB. */
varden_code varden_digest(varden_session *session, size_t count, varden_output *const *variables,
                          char digest[VARDEN_DIGEST_SIZE], varden_status *status);

/* Checkpoints are in TensorFlow's format. A restore runs no initializer, and sets all of the
 * variables or none. Both may add nodes, so they count as building the session's graph. */
varden_code varden_save(varden_session *session, const char *prefix, size_t count,
                        varden_output *const *variables, varden_status *status);
varden_code varden_restore(varden_session *session, const char *prefix, size_t count,
                           varden_output *const *variables, varden_status *status);

/* ---- Gradients and optimizers ---- */

/* Sets gradients[i] to the gradient of the sum of `y` with respect to xs[i]: zeros if `y` does not
 * depend on it. Gradients pass through varden_cond, but not through a loop. */
void varden_gradients(varden_graph *graph, varden_output *y, size_t count, varden_output *const *xs,
                      varden_output **gradients);

/* `rate` is a scalar. Updates run on each variable's task, which also holds the optimizer's slots:
 * global variables named after it, as in "weights/Adam". */
varden_optimizer *varden_sgd(varden_graph *graph, varden_output *rate);
varden_optimizer *varden_momentum(varden_graph *graph, varden_output *rate, double momentum);
varden_optimizer *varden_adagrad(varden_graph *graph, varden_output *rate,
                                 double initial_accumulator);
varden_optimizer *varden_adam(varden_graph *graph, varden_output *rate, double beta1, double beta2,
                              double epsilon);

/* One update of each variable, begun only when all the gradients have been computed. */
varden_op *varden_apply_gradients(varden_graph *graph, varden_optimizer *optimizer, size_t count,
                                  varden_output *const *variables, varden_output *const *gradients);

/* The same with the gradients of `loss`, for those of `variables` (NULL: the trainable ones) that
 * it depends on. A variable that is only gathered from is sent just the rows that were used. */
varden_op *varden_minimize(varden_graph *graph, varden_optimizer *optimizer, varden_output *loss,
                           size_t count, varden_output *const *variables);

/* The global variable "NAME/ExponentialMovingAverage", made on first use, which lives with
 * `variable` and starts at its value. */
varden_output *varden_moving_average(varden_graph *graph, varden_output *variable);

/* Moves the average of each variable (NULL: the trainable ones) a share 1 - decay toward it. */
varden_op *varden_update_averages(varden_graph *graph, double decay, size_t count,
                                  varden_output *const *variables);

/* ---- Training on a cluster ---- */

typedef enum {
    /* Each step applies the mean of one gradient from every replica. The result depends on the
     * seed and the number of replicas, and not on the tasks, threads or timing. */
    VARDEN_SYNC = 0,
    /* Each gradient is a step, applied when it arrives. */
    VARDEN_ASYNC = 1,
    /* Each replica counts its own steps, and its gradients are applied when they arrive. None gets
     * more than the staleness ahead of the slowest, whose step is the cluster's. */
    VARDEN_STALE = 2,
} varden_mode;

/* Trains until the cluster has done `steps` steps, which it counts in the global variable
 * "global_step". Every worker builds the same graph, with one trainer. */
varden_trainer *varden_train(varden_graph *graph, varden_mode mode, int replicas, int64_t steps);

/* int64 scalars that the trainer feeds, for rate decay and dropout. */
varden_output *varden_trainer_step(const varden_trainer *trainer);
varden_output *varden_trainer_replica(const varden_trainer *trainer);

/* Optional, before varden_trainer_minimize: each step also updates the moving averages of the
 * trained variables, with the decay min(decay, (1 + step) / (10 + step)). */
void varden_trainer_keep_averages(varden_trainer *trainer, double decay);

/* Optional, before varden_trainer_minimize, in mode VARDEN_STALE. Default 1. */
void varden_trainer_set_staleness(varden_trainer *trainer, int steps);

/* Says, once, what a step does. The arguments are those of varden_minimize. */
void varden_trainer_minimize(varden_trainer *trainer, varden_optimizer *optimizer,
                             varden_output *loss, size_t count, varden_output *const *variables);

/* Calls varden_session_initialize, and picks up at the cluster's step as worker number `worker` of
 * `workers`, who share out the replicas. Call it again, with a new session, after a failure. */
varden_code varden_trainer_join(varden_trainer *trainer, varden_session *session, int worker,
                                int workers, varden_status *status);

/* In place of varden_trainer_join, for any number of workers that come and go. Each does whichever
 * replicas need doing, so a batch must follow from its step and replica alone. The trainer rides
 * out failures, connecting `session` anew if need be: varden_trainer_run then gives VARDEN_ABORTED,
 * which only means that this batch is void, and varden_trainer_next waits for the cluster. */
varden_code varden_trainer_enlist(varden_trainer *trainer, varden_session *session,
                                  varden_status *status);

/* How long an enlisted trainer waits for the cluster to recover. Default 60,000; 0 for no limit. */
void varden_trainer_set_patience(varden_trainer *trainer, int64_t milliseconds);

/* How many steps the recoveries that it saw are known to have undone. Always 0 in sync mode, which
 * repeats them exactly. */
int64_t varden_trainer_lost_updates(const varden_trainer *trainer);

/* Tells which batch to make next. False when training is over, or has failed: see the status. */
bool varden_trainer_next(varden_trainer *trainer, int64_t *step, int *replica,
                         varden_status *status);

/* Runs that batch, as varden_session_run does. Fetches see the variables before the update. */
varden_code varden_trainer_run(varden_trainer *trainer, size_t feed_count,
                               varden_output *const *feeds, varden_tensor *const *values,
                               size_t fetch_count, varden_output *const *fetches,
                               varden_tensor **results, varden_status *status);

#include "varden/job.h"
#include "varden/parameters.h"
#include "varden/tables.h"

#ifdef __cplusplus
}
#endif

#endif
