/* What an op takes and gives, parsed from two strings in its table row:
 *
 *   ports  "values: N*T, axis: Tidx -> output: T"
 *   attrs  "N: int, T: type, Tidx: type(index) = int32"
 *
 * A port is `name: [ref ][COUNT*]TYPE`, where COUNT is an int attr and TYPE is a dtype, a type
 * attr or a list(type) attr. Names are TensorFlow's: function bodies refer to outputs by them.
 *
 * An attr is `name: KIND[ = DEFAULT]`. KIND is int, float, bool, string, shape, tensor, func, type,
 * type(A|B), enum(A|B) or list(KIND). A type set names dtypes, or the groups floats (float and
 * double), halves (half and bfloat16), index (int32 and int64) and ints (all eight). A DEFAULT is
 * bare or 'quoted' text, ? for an unknown shape, or [A B] for a list or shape.
 * Attrs that a row leaves out are ignored. */
#ifndef VD_COMMON_GRAPH_SIGNATURE_H
#define VD_COMMON_GRAPH_SIGNATURE_H

#include "common/graph/graph.h"
#include "common/shape.h"

/* What passes need to know about an op. */
enum {
    VD_OP_STATEFUL = 1 << 0,    /* Has effects or state: never merged, folded or duplicated. */
    VD_OP_VARIABLE = 1 << 1,    /* Output 0 is a variable's reference or handle. */
    VD_OP_INITIALIZES = 1 << 2, /* Gives the variable at input 0 a value without reading it. */
    VD_OP_UPDATES = 1 << 3,     /* Changes the variables that it takes. */
    VD_OP_HANDLE_ONLY =
        1 << 4,            /* Passes on or inspects references and handles, reading no value. */
    VD_OP_RANDOM = 1 << 5, /* Draws from a stream chosen by the attrs seed and seed2. */
    VD_OP_FIRST_KERNEL_FLAG = 1 << 8,
};

typedef enum {
    VD_ATTR_INT,
    VD_ATTR_FLOAT,
    VD_ATTR_BOOL,
    VD_ATTR_STRING,
    VD_ATTR_ENUM,
    VD_ATTR_TYPE,
    VD_ATTR_SHAPE,
    VD_ATTR_TENSOR,
    VD_ATTR_FUNC,
} vd_attr_kind;

/* A decoded attr. A list has `count` and `items`; a string or enum has its length in `count`. */
typedef struct vd_attr {
    size_t count;
    const char *s; /* A string, or the text of an enum. */
    union {
        int64_t i; /* An int, or the position of an enum's choice. */
        float f;
        bool b;
        vd_dtype type;
        const vd_shape *shape;
        const Tensorflow__TensorProto *tensor;
        const Tensorflow__NameAttrList *func;
        const struct vd_attr *items;
    };
} vd_attr;

typedef struct {
    const char *name;
    vd_attr_kind kind;
    bool is_list, has_default;
    uint32_t allowed_types;       /* A bit for each vd_dtype, or 0 for any. */
    VD_VEC(const char *) choices; /* Of an enum. */
    vd_attr fallback;
} vd_attr_spec;

typedef struct {
    const char *name;
    bool is_ref;
    vd_dtype dtype;            /* VD_NO_TYPE when an attr decides. */
    int type_attr, count_attr; /* Positions among the attrs, or -1. */
} vd_port_spec;

typedef VD_VEC(vd_port_spec) vd_port_specs;

typedef struct vd_signature {
    const char *op;
    unsigned flags;
    vd_port_specs inputs, outputs;
    VD_VEC(vd_attr_spec) attrs;
} vd_signature;

/* Whether the node is bound, and its op has any of the flags. */
static inline bool vd_node_has(const vd_node *node, unsigned flags)
{
    return node->signature && (node->signature->flags & flags);
}

/* Op name to const vd_signature. */
typedef vd_map vd_signatures;

enum { VD_MAX_PORTS = 1 << 20 };

/* Fills the zeroed `signature`, all but its name and flags. Failure means a mistake in a row. */
VD_NODISCARD vd_code vd_signature_parse(vd_arena *arena, const char *ports, const char *attrs,
                                        vd_signature *signature, vd_error *err);

/* The node's attrs in the signature's order, checked, with defaults filled in. */
VD_NODISCARD vd_code vd_node_decode_attrs(vd_arena *arena, const vd_node *node,
                                          const vd_signature *signature, const vd_attr **out,
                                          vd_error *err);

/* How many inputs or outputs a port stands for, given decoded attrs. */
int64_t vd_port_width(const vd_signature *signature, const vd_port_spec *port,
                      const vd_attr *attrs);

/* Checks the node's attrs and its number of inputs, and records the types of its ports. */
VD_NODISCARD vd_code vd_node_bind(vd_graph *graph, vd_node *node, const vd_signature *signature,
                                  vd_error *err);

/* Checks that each input of a bound node exists and has the right type, where its source is bound
 * too. */
VD_NODISCARD vd_code vd_node_check_inputs(const vd_node *node, vd_error *err);

static inline bool vd_has_type_list(const vd_signature *signature, const vd_port_spec *port)
{
    return port->type_attr >= 0 && signature->attrs.items[port->type_attr].is_list;
}

#endif
