/* Pull and push without a graph, on the same variables and tables that graphs see. Part of
 * varden.h. A client and all that is made from it are for one thread at a time. */
#ifndef VARDEN_PARAMETERS_H
#define VARDEN_PARAMETERS_H

typedef struct varden_client_options varden_client_options;
typedef struct varden_client varden_client;
typedef struct varden_declaration varden_declaration;
typedef struct varden_parameter varden_parameter; /* A variable or table. Its client owns it. */
typedef struct varden_transfer varden_transfer;   /* A pull or push under way. */

/* ---- Clients ---- */

varden_client_options *varden_client_options_new(void);
void varden_client_options_free(varden_client_options *options);

/* A folder that holds ca.pem, cert.pem and key.pem. */
void varden_client_options_set_tls(varden_client_options *options, const char *folder);
/* The limit for each call. Default 0: none, and a long wait logs whom it is for. With a limit, a
 * push copies its values as it sends them, so that it can give up at any moment. */
void varden_client_options_set_timeout(varden_client_options *options, int64_t milliseconds);
/* This client is number `replica` of `replicas`. Default: VARDEN_ASYNC, 0 of 1. */
void varden_client_options_set_mode(varden_client_options *options, varden_mode mode, int replica,
                                    int replicas);
/* For VARDEN_STALE: how many steps a replica may be ahead of the slowest. */
void varden_client_options_set_staleness(varden_client_options *options, int steps);
/* VARDEN_FLOAT16 or VARDEN_BFLOAT16: float32 values are pulled and pushed in that type. */
void varden_client_options_set_wire_type(varden_client_options *options, varden_dtype type);
/* Joins even if a ps has restarted empty, in order to restore a checkpoint. Until then its parts
 * have their initial values, or zeros if those were given. */
void varden_client_options_set_accept_loss(varden_client_options *options, bool accepts);

/* `target` is "grpc://host:port", of any task. Waits for all ps tasks. `options` may be NULL. */
varden_client *varden_client_new(const char *target, const varden_client_options *options,
                                 varden_status *status);

/* Abandons transfers that are still under way, and frees them. */
void varden_client_free(varden_client *client);

/* A client rides out a broken connection by itself. But once a ps has restarted, or somebody has
 * restored a checkpoint under a replica that counts steps, calls are VARDEN_ABORTED until this one
 * succeeds. The parameters stay valid, and varden_client_step tells where to go on. */
varden_code varden_client_rejoin(varden_client *client, varden_status *status);

/* The step that this replica is at, from 0. */
int64_t varden_client_step(const varden_client *client);

/* Ends the step, in which each parameter has been pushed at most once unless the mode is
 * VARDEN_ASYNC, and waits until the mode lets this replica go on. After a timeout, call it again.
 */
varden_code varden_client_end_step(varden_client *client, varden_status *status);

/* Waits for this client's transfers, and then until all replicas have come to the barrier of this
 * name. After a timeout, calling it again goes on waiting. */
varden_code varden_client_barrier(varden_client *client, const char *name, varden_status *status);

/* All variables and tables of the ps tasks, as a TensorFlow checkpoint. A restore sets those that
 * have been declared, all or none, and rejoins. */
varden_code varden_client_save(varden_client *client, const char *prefix, varden_status *status);
varden_code varden_client_restore(varden_client *client, const char *prefix, varden_status *status);

/* ---- Declarations ---- */

/* Both start as zeros that a push adds to. A bad value is reported by varden_declare. */
varden_declaration *varden_declaration_new_variable(const char *name, varden_dtype dtype, int rank,
                                                    const int64_t *dims);
/* Rows of `width` float32 values, by any int64 id. */
varden_declaration *varden_declaration_new_table(const char *name, int64_t width);
void varden_declaration_free(varden_declaration *declaration);

/* The initial values are those that varden_init_constant and the like give in a graph. */
void varden_declaration_set_constant(varden_declaration *declaration, double value);
void varden_declaration_set_uniform(varden_declaration *declaration, double low, double high);
void varden_declaration_set_normal(varden_declaration *declaration, double mean, double deviation);
void varden_declaration_set_truncated_normal(varden_declaration *declaration, double mean,
                                             double deviation);
void varden_declaration_set_glorot(varden_declaration *declaration);
void varden_declaration_set_he(varden_declaration *declaration);
/* For a variable: `size` bytes, which are not copied and must last until varden_declare returns.
 * Of several clients' values, one's are taken whole. */
void varden_declaration_set_values(varden_declaration *declaration, const void *values,
                                   size_t size);

/* What a push does. One by ids changes only those rows and their slots. */
void varden_declaration_set_sgd(varden_declaration *declaration, double rate);
void varden_declaration_set_momentum(varden_declaration *declaration, double rate, double momentum);
void varden_declaration_set_adagrad(varden_declaration *declaration, double rate,
                                    double initial_accumulator, double epsilon);
void varden_declaration_set_adam(varden_declaration *declaration, double rate, double beta1,
                                 double beta2, double epsilon);
void varden_declaration_set_ftrl(varden_declaration *declaration, double rate,
                                 double initial_accumulator, double l1, double l2);

/* For a table: its number of parts (default 24), the update in which an id gets a row, the steps
 * after which an idle row goes, and the most rows. 0 stands for the default, or for no limit. */
void varden_declaration_set_shards(varden_declaration *declaration, int shards);
void varden_declaration_set_admission(varden_declaration *declaration, int64_t updates);
void varden_declaration_set_max_age(varden_declaration *declaration, int64_t steps);
void varden_declaration_set_capacity(varden_declaration *declaration, int64_t rows);

/* Makes the parameter unless it exists, and never changes a value. A declaration that differs from
 * an earlier one, or from what a graph has made, is VARDEN_FAILED_PRECONDITION and shows both. */
varden_parameter *varden_declare(varden_client *client, const varden_declaration *declaration,
                                 varden_status *status);

/* One that a client or a graph has made. A push adds to one that nobody has declared. */
varden_parameter *varden_client_find(varden_client *client, const char *name,
                                     varden_status *status);

/* The names of all, optimizers' slots included, as a vector of strings that the caller frees. */
varden_tensor *varden_client_list(varden_client *client, varden_status *status);

const char *varden_parameter_name(const varden_parameter *parameter);
varden_dtype varden_parameter_dtype(const varden_parameter *parameter);
/* A table has the shape [-1, width]. */
int varden_parameter_rank(const varden_parameter *parameter);
const int64_t *varden_parameter_dims(const varden_parameter *parameter);

/* ---- Pull and push ---- */

/* One parameter's share of a call. Fields that do not apply are zero:
 *
 *     {.parameter = weights, .into = copy, .size = sizeof copy}
 *     {.parameter = table, .from = gradient, .size = sizeof gradient, .ids = ids, .id_count = 3} */
typedef struct {
    varden_parameter *parameter;
    void *into;       /* For a pull. */
    const void *from; /* For a push or an assignment. */
    size_t size;      /* Of either, in bytes, which is checked. */

    /* Just these rows of a variable, or ids of a table. They may repeat: each travels once, and a
     * push sends the sum of its rows. */
    const int64_t *ids;
    size_t id_count;

    /* For float32: one row of values stands for a bag of ids. Bag i starts at ids[offsets[i]] and
     * runs up to the next. A pull gives the sum or the mean of its rows, which is zero for an empty
     * bag, and a push takes the gradient of that. */
    const int64_t *offsets;
    size_t bag_count;
    bool mean;

    const double *rate; /* For this push, in place of the optimizer's. */
} varden_item;

#define VARDEN_ITEMS(...) VARDEN_ARRAY(varden_item, __VA_ARGS__)

varden_code varden_pull(varden_client *client, size_t count, const varden_item *items,
                        varden_status *status);

/* Gives gradients to the optimizers. Each ps takes its share whole or not at all, and once even if
 * the connection breaks. */
varden_code varden_push(varden_client *client, size_t count, const varden_item *items,
                        varden_status *status);

/* Sets variables, or rows of them, at once in any mode. Of a row that repeats, the last counts. */
varden_code varden_client_assign(varden_client *client, size_t count, const varden_item *items,
                                 varden_status *status);

/* The same without waiting. A client's transfers take effect in the order in which they start. The
 * memory at `into` and `from` is in use until varden_transfer_wait returns; the rest is copied. */
varden_transfer *varden_pull_start(varden_client *client, size_t count, const varden_item *items,
                                   varden_status *status);
varden_transfer *varden_push_start(varden_client *client, size_t count, const varden_item *items,
                                   varden_status *status);

/* Whether varden_transfer_wait would return at once. */
bool varden_transfer_is_done(const varden_transfer *transfer);

/* Waits for the outcome, and frees the transfer. */
varden_code varden_transfer_wait(varden_transfer *transfer, varden_status *status);

#endif
