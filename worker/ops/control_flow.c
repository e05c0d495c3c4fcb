/* Branches, loops and transfers. A NULL tensor is a dead value. The executor routes values between
 * frames and tasks; these kernels only choose them. */
#include "worker/op.h"

static vd_code forward(vd_call *c)
{
    if (c->n_out)
        c->out[0] = vd_ref(c->in[0]);
    return VD_OK;
}

static vd_code switch_on_bool(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    c->out[*(const bool *)c->in[1]->data] = vd_ref(c->in[0]);
    return VD_OK;
}

static vd_code switch_on_index(vd_call *c)
{
    int64_t index;
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    VD_TRY(vd_input_int(c, 1, &index));
    if (c->n_out == 0)
        return vd_invalid(c, "num_outs must be at least 1");
    c->out[index >= 0 && index < c->n_out ? index : c->n_out - 1] = vd_ref(c->in[0]);
    return VD_OK;
}

#define PASSES (VD_OP_INSTANT | VD_OP_HANDLE_ONLY)
#define ENTER_ATTRS                                                                                \
    "T: type, frame_name: string, is_constant: bool = false, parallel_iterations: int = 10"
#define TRANSFER_ATTRS                                                                             \
    "tensor_name: string, send_device: string, send_device_incarnation: int, "                     \
    "recv_device: string, client_terminated: bool = false"

const vd_op vd_control_flow_ops[] = {
    {"Switch", "data: T, pred: bool -> output_false: T, output_true: T", "T: type", switch_on_bool,
     PASSES},
    {"RefSwitch", "data: ref T, pred: bool -> output_false: ref T, output_true: ref T", "T: type",
     switch_on_bool, PASSES},
    {"_SwitchN", "data: T, output_index: int32 -> outputs: num_outs*T", "num_outs: int, T: type",
     switch_on_index, PASSES},
    {"Merge", "inputs: N*T -> output: T, value_index: int32", "T: type, N: int", NULL, PASSES},
    {"RefMerge", "inputs: ref N*T -> output: ref T, value_index: int32", "T: type, N: int", NULL,
     PASSES},
    {"Enter", "data: T -> output: T", ENTER_ATTRS, forward, PASSES},
    {"RefEnter", "data: ref T -> output: ref T", ENTER_ATTRS, forward, PASSES},
    {"Exit", "data: T -> output: T", "T: type", forward, PASSES},
    {"RefExit", "data: ref T -> output: ref T", "T: type", forward, PASSES},
    {"NextIteration", "data: T -> output: T", "T: type", forward, PASSES},
    {"RefNextIteration", "data: ref T -> output: ref T", "T: type", forward, PASSES},
    {"LoopCond", "input: bool -> output: bool", "", forward, VD_OP_INSTANT},
    {"ControlTrigger", "->", "", forward, VD_OP_INSTANT},
    {"_Send", "tensor: T ->", TRANSFER_ATTRS ", T: type", NULL, PASSES | VD_OP_STATEFUL},
    {"_HostSend", "tensor: T ->", TRANSFER_ATTRS ", T: type", NULL, PASSES | VD_OP_STATEFUL},
    {"_Recv", "-> tensor: tensor_type", TRANSFER_ATTRS ", tensor_type: type", NULL,
     PASSES | VD_OP_STATEFUL},
    {"_HostRecv", "-> tensor: tensor_type", TRANSFER_ATTRS ", tensor_type: type", NULL,
     PASSES | VD_OP_STATEFUL},
    {0},
};
