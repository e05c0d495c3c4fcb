/* Graphs, from their bytes through every pass to execution. Each part is STEP and a RunStepRequest,
 * or another byte and a GraphDef that extends the session. */
#include "common/graph/graph_def.h"
#include "common/wire/tensor_message.h"
#include "common/wire/unpack.h"
#include "proto/tensorflow/master.pb-c.h"
#include "tests/fuzz/running.h"
#include "tests/support/graph_text.h"
#include "tests/support/samples.h"

enum { GRAPH = 'g', STEP = 's', MOST_PARTS = 32 };

const ProtobufCMessageDescriptor *fuzz_part_type(fuzz_bytes *part)
{
    return fuzz_byte(part) == STEP ? &tensorflow__run_step_request__descriptor
                                   : &tensorflow__graph_def__descriptor;
}

static vd_code extend(fuzz_env *env, vd_session *session, fuzz_bytes part)
{
    vd_error err;
    Tensorflow__GraphDef *def;
    vd_arena *owner = fuzz_keep(env, vd_arena_new());
    VD_TRY(vd_unpack(owner, &tensorflow__graph_def__descriptor, part.data, part.len, &def, &err));
    return vd_session_extend(session, def, owner, NULL, &err);
}

static vd_code run(fuzz_env *env, vd_session *session, fuzz_bytes part)
{
    vd_error err;
    Tensorflow__RunStepRequest *request;
    vd_wire_tensors feeds;
    vd_piece whole = {part.data, part.len};
    VD_TRY(vd_split_message(
        vd_reader_of(&whole, 1), env->arena, session->master->worker->env.buffers,
        &tensorflow__run_step_request__descriptor, "feed", &request, &feeds, &err));
    vd_step_spec spec = {{feeds.names, feeds.count},
                         {(const char *const *)request->fetch, request->n_fetch},
                         {(const char *const *)request->target, request->n_target}};
    return fuzz_session_run(env, session, &spec, feeds.tensors);
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    vd_session *session = fuzz_session_open(env);
    bool all_ran = true;
    vd_code rc = VD_OK;
    for (int i = 0; i < MOST_PARTS && input.len && rc != VD_DEADLINE_EXCEEDED; i++) {
        fuzz_bytes part = fuzz_part(&input);
        bool is_step = fuzz_byte(&part) == STEP;
        rc = (is_step ? run : extend)(env, session, part);
        all_ran &= fuzz_has_run(rc);
        if (!is_step && rc != VD_OK)
            break;
    }
    fuzz_session_close(session);
    return all_ran;
}

/* Each fetches "y", after running "init" if it has that. Any "x" is fed. */
static const char *const graphs[] = {
    "x Placeholder shape=(2,2)\n m MatMul x x @/job:ps/cpu:1\n y AddN m x N=2 @/cpu:0",

    "v VarHandleOp shape=() shared_name=v\n w VariableV2 shape=()\n one Const value=#1\n"
    "set AssignVariableOp v one\n read ReadVariableOp v\n copy Assign w read\n"
    "init NoOp ^set ^copy\n y ApplyGradientDescent w one read",

    "one Const value=#1\n nine Const value=#9\n enter Enter one frame_name=f\n"
    "limit Enter nine frame_name=f is_constant=true\n merge Merge enter next N=2\n"
    "less Less merge limit\n more LoopCond less\n switch Switch merge more\n"
    "twice AddV2 switch:1 switch:1\n next NextIteration twice\n y Exit switch",

    "def same a:$T -> b:$T\n ret b a\n end\n"
    "def twice a:float -> b:float\n s same a\n sum AddV2 a s:b:0\n ret b sum:z:0\n run s\n end\n"
    "def small a:float -> p:bool\n c Const value=#9\n l Less a c:output:0\n ret p l:z:0\n end\n"
    "one Const value=#1\n loop While one T=[float] cond=&small body=&twice\n"
    "y PartitionedCall loop Tin=[float] Tout=[float] f=&twice",

    "def neg a:float -> b:float\n n Neg a\n ret b n:y:0\n end\n"
    "def keep a:float -> b:float\n ret b a\n end\n"
    "one Const value=#1\n k Cast one SrcT=float DstT=int32\n"
    "pick Case k one Tin=[float] Tout=[float] branches=[&neg,&keep]\n"
    "y If one pick Tcond=float Tin=[float] Tout=[float] then_branch=&neg else_branch=&keep",

    "one Const value=#1\n n Cast one SrcT=float DstT=int64\n z ZerosLike n T=int64\n"
    "step VarHandleOp shape=() dtype=int64\n start AssignVariableOp step z dtype=int64\n"
    "v VarHandleOp shape=()\n set AssignVariableOp v one\n init NoOp ^start ^set\n"
    "epoch Pack n z z z N=4 T=int64\n worker Pack z n N=2 T=int64\n"
    "join VardenJoinPace step epoch mode=sync replicas=1\n"
    "first VardenNextTurn step worker join mode=sync replicas=1 limit=9\n"
    "ready VardenReach first mode=sync replicas=1\n"
    "submit VardenSubmit v one one first ^ready mode=sync replicas=1 rule=sgd M=1\n"
    "next VardenNextTurn step worker first ^submit mode=sync replicas=1 limit=9\n"
    "reach VardenReach next mode=sync replicas=1\n y ReadVariableOp v ^reach",

    ("x Placeholder\n q FIFOQueueV2 component_types=[float] capacity=2\n"
     "init QueueEnqueueV2 q x Tcomponents=[float]\n y QueueDequeueV2 q component_types=[float]"),
};

static void seed_step(fuzz_seeds *seeds, const vd_graph *graph, char *name, bool is_fetch)
{
    vd_error err;
    Tensorflow__RunStepRequest request = TENSORFLOW__RUN_STEP_REQUEST__INIT;
    request.fetch = request.target = &name;
    *(is_fetch ? &request.n_fetch : &request.n_target) = 1;
    vd_tensor *x = sample_tensor_of(seeds->env->arena, &(uint64_t){1}, VD_F32, VD_SHAPE(2, 2));
    vd_wire_tensors feeds = {vd_graph_find(graph, "x") != NULL, &x, (const char *[]){"x"}};
    fuzz_seed_byte(seeds, STEP);
    assert_ok(vd_join_message(&seeds->open, &request, "feed", &feeds, &err), &err);
    fuzz_seed_part(seeds, (fuzz_bytes){0});
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    for (size_t i = 0; i < VD_COUNT(graphs); i++) {
        vd_graph *graph = vd_graph_new();
        graph_add_text(graph, "%s", graphs[i]);
        Tensorflow__GraphDef *def = vd_graph_export(graph, 0, seeds->env->arena);
        def->library = vd_graph_export_functions(graph, seeds->env->arena);
        fuzz_seed_byte(seeds, GRAPH);
        fuzz_seed_message(seeds, def);
        if (vd_graph_find(graph, "init"))
            seed_step(seeds, graph, "init", false);
        seed_step(seeds, graph, "y", true);
        fuzz_seed_end(seeds);
        vd_graph_free(graph);
    }
}
