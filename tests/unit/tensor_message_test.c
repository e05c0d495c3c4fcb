#include <string.h>

#include "common/handle.h"
#include "common/wire/tensor_message.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "proto/tensorflow/master.pb-c.h"
#include "proto/tensorflow/worker.pb-c.h"
#include "tests/support/samples.h"
#include "tests/support/test.h"

#define RUN_STEP (&tensorflow__run_step_request__descriptor)
#define RECV_TENSOR (&tensorflow__recv_tensor_response__descriptor)

static int setup(void **state)
{
    *state = vd_arena_new();
    return 0;
}

static int teardown(void **state)
{
    vd_unref(*state);
    return 0;
}

static ProtobufCBinaryData pack(vd_arena *arena, const void *message)
{
    vd_rope rope = {0};
    vd_rope_append_message(&rope, message);
    return flatten_rope(arena, &rope);
}

static ProtobufCBinaryData join(vd_arena *arena, const void *message, const char *field,
                                const vd_wire_tensors *tensors)
{
    vd_error err;
    vd_rope rope = {0};
    assert_ok(vd_join_message(&rope, message, field, tensors, &err), &err);
    return flatten_rope(arena, &rope);
}

static vd_wire_tensors sample_feeds(vd_arena *arena, uint64_t *seed)
{
    size_t count = sample_below(seed, 4);
    vd_wire_tensors feeds = {count, vd_arena_alloc(arena, count, sizeof(vd_tensor *)),
                             vd_arena_alloc(arena, count, sizeof(char *))};
    for (size_t i = 0; i < count; i++) {
        feeds.tensors[i] = sample_tensor(arena, seed);
        feeds.names[i] = vd_arena_format(arena, "x%0*d", (int)sample_below(seed, 200), (int)i);
    }
    return feeds;
}

static Tensorflow__RunStepRequest *generated_request(vd_arena *arena, const vd_wire_tensors *feeds)
{
    vd_error err;
    Tensorflow__RunStepRequest *request = vd_message_new(arena, RUN_STEP);
    request->session_handle = "session";
    request->n_feed = feeds->count;
    request->feed =
        vd_messages_new(arena, &tensorflow__named_tensor_proto__descriptor, feeds->count);
    for (size_t i = 0; i < feeds->count; i++) {
        request->feed[i]->name = (char *)feeds->names[i];
        assert_ok(vd_tensor_to_proto(arena, feeds->tensors[i], &request->feed[i]->tensor, &err),
                  &err);
    }
    return request;
}

static void agrees_with_the_generated_codec(void **state)
{
    vd_arena *arena = *state;
    vd_error err;
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        vd_wire_tensors feeds = sample_feeds(arena, &seed), got;
        Tensorflow__RunStepRequest *request = generated_request(arena, &feeds), *rest;
        ProtobufCBinaryData wanted = pack(arena, request);
        ProtobufCBinaryData ours =
            join(arena, generated_request(arena, &(vd_wire_tensors){0}), "feed", &feeds);
        assert_int_equal(ours.len, wanted.len);
        assert_memory_equal(ours.data, wanted.data, ours.len);

        request->request_id = -round;
        assert_ok(vd_split_message(sample_slicing(arena, &seed, pack(arena, request)), arena, NULL,
                                   RUN_STEP, "feed", &rest, &got, &err),
                  &err);
        assert_string_equal(rest->session_handle, "session");
        assert_int_equal(rest->request_id, -round);
        assert_int_equal(got.count, feeds.count);
        for (size_t i = 0; i < got.count; i++) {
            assert_string_equal(got.names[i], feeds.names[i]);
            assert_true(same_tensor(got.tensors[i], feeds.tensors[i]));
        }
    }
}

static void repeated_tensors_need_no_names(void **state)
{
    vd_arena *arena = *state;
    vd_error err;
    uint64_t seed = 2;
    vd_tensor *sent[] = {sample_tensor(arena, &seed), sample_tensor(arena, &seed)};
    Tensorflow__RunCallableResponse empty = TENSORFLOW__RUN_CALLABLE_RESPONSE__INIT, *rest;
    ProtobufCBinaryData bytes = join(arena, &empty, "fetch", &(vd_wire_tensors){2, sent});
    vd_wire_tensors got;
    assert_ok(vd_split_message(sample_slicing(arena, &seed, bytes), arena, NULL,
                               empty.base.descriptor, "fetch", &rest, &got, &err),
              &err);
    assert_int_equal(got.count, 2);
    assert_true(same_tensor(got.tensors[0], sent[0]) && same_tensor(got.tensors[1], sent[1]));
}

static vd_code receive(vd_arena *arena, ProtobufCBinaryData bytes, vd_wire_tensors *got,
                       vd_error *err)
{
    Tensorflow__RecvTensorResponse *rest;
    return vd_split_message(sample_slicing(arena, &(uint64_t){3}, bytes), arena, NULL, RECV_TENSOR,
                            "tensor", &rest, got, err);
}

static vd_code receive_proto(vd_arena *arena, Tensorflow__TensorProto *proto, vd_wire_tensors *got,
                             vd_error *err)
{
    Tensorflow__RecvTensorResponse response = TENSORFLOW__RECV_TENSOR_RESPONSE__INIT;
    response.tensor = proto;
    return receive(arena, pack(arena, &response), got, err);
}

static void a_single_tensor_may_be_absent_listed_or_in_parts(void **state)
{
    vd_arena *arena = *state;
    vd_error err;
    vd_wire_tensors got;
    assert_ok(receive_proto(arena, NULL, &got, &err), &err);
    assert_int_equal(got.count, 0);

    Tensorflow__TensorProto proto = TENSORFLOW__TENSOR_PROTO__INIT;
    proto.dtype = TENSORFLOW__DATA_TYPE__DT_INT32;
    proto.tensor_shape = vd_shape_to_proto(arena, VD_SHAPE(4));
    proto.int_val = (int32_t[]){1, 2};
    proto.n_int_val = 2;
    assert_ok(receive_proto(arena, &proto, &got, &err), &err);
    assert_memory_equal(got.tensors[0]->data, ((int32_t[]){1, 2, 2, 2}), 16);

    uint8_t content_then_bool[] = {0x0a, 3, 0x22, 1, 7, 0x0a, 2, 0x08, VD_BOOL};
    assert_ok(receive(arena, (ProtobufCBinaryData){9, content_then_bool}, &got, &err), &err);
    assert_int_equal(got.count, 1);
    assert_int_equal(*(uint8_t *)got.tensors[0]->data, 1);
}

static void content_must_fit_the_shape(void **state)
{
    vd_error err;
    vd_wire_tensors got;
    Tensorflow__TensorProto proto = TENSORFLOW__TENSOR_PROTO__INIT;
    proto.tensor_shape = vd_shape_to_proto(*state, VD_SHAPE(INT64_C(1) << 40));
    proto.tensor_content = (ProtobufCBinaryData){4, (uint8_t[4]){0}};
    static const vd_dtype dtypes[] = {VD_F32, VD_STRING, VD_RESOURCE};
    for (size_t i = 0; i < VD_COUNT(dtypes); i++) {
        proto.dtype = (Tensorflow__DataType)dtypes[i];
        assert_error(receive_proto(*state, &proto, &got, &err), &err, VD_INVALID_ARGUMENT,
                     "4 bytes are not a");
    }
}

static void handles_travel_by_name(void **state)
{
    vd_arena *arena = *state;
    vd_error err;
    vd_tensor *sent =
        vd_handle_tensor(VD_RESOURCE, "/cpu:0", "ps", "v", "N10tensorflow3VarE", arena);
    Tensorflow__TensorProto *proto;
    vd_arena *scratch = vd_arena_new();
    assert_ok(vd_tensor_to_proto(scratch, sent, &proto, &err), &err);
    vd_unref(sent);
    Tensorflow__ResourceHandleProto *element;
    assert_ok(vd_unpack(arena, &tensorflow__resource_handle_proto__descriptor,
                        proto->tensor_content.data + 1, proto->tensor_content.data[0], &element,
                        &err),
              &err);
    assert_true(element->hash_code == UINT64_C(17454915466513971685));

    for (int listed = 0; listed < 2; listed++) {
        if (listed) {
            proto->tensor_content.len = 0;
            proto->resource_handle_val = &element;
            proto->n_resource_handle_val = 1;
        }
        vd_wire_tensors got;
        assert_ok(receive_proto(arena, proto, &got, &err), &err);
        const vd_handle *handle = *(vd_handle **)got.tensors[0]->data;
        assert_string_equal(handle->device, "/cpu:0");
        assert_string_equal(handle->container, "ps");
        assert_string_equal(handle->name, "v");
        assert_string_equal(handle->type, "N10tensorflow3VarE");
        assert_null(handle->target);
    }
    vd_unref(scratch);
}

/* A damaged typed list may name any shape, so those that would fill much memory are left out. */
static bool is_huge(const Tensorflow__RunStepRequest *request)
{
    for (size_t i = 0; i < request->n_feed; i++) {
        const Tensorflow__TensorProto *t = request->feed[i]->tensor;
        double count = 1;
        for (size_t d = 0; t && t->tensor_shape && d < t->tensor_shape->n_dim; d++)
            count *= (double)t->tensor_shape->dim[d]->size;
        if (count > 1e6)
            return true;
    }
    return false;
}

static void damage_is_judged_as_the_generated_codec_would(void **state)
{
    (void)state;
    vd_error err;
    uint64_t seed = 4;
    int refused = 0, accepted = 0, merged = 0;
    for (int round = 0; round < 2000; round++) {
        vd_arena *arena = vd_arena_new();
        vd_wire_tensors feeds = sample_feeds(arena, &seed), got;
        ProtobufCBinaryData bytes = pack(arena, generated_request(arena, &feeds));
        if (round % 4 == 0)
            bytes.len = sample_below(&seed, bytes.len);
        else
            bytes.data[sample_below(&seed, VD_MIN(bytes.len, 150))] ^= 1 << round % 8;
        Tensorflow__RunStepRequest *whole, *rest;
        vd_code wanted = vd_unpack(arena, RUN_STEP, bytes.data, bytes.len, &whole, &err);
        if (wanted != VD_OK || !is_huge(whole)) {
            vd_code rc = vd_split_message(sample_slicing(arena, &seed, bytes), arena, NULL,
                                          RUN_STEP, "feed", &rest, &got, &err);
            for (size_t i = 0; wanted == VD_OK && i < whole->n_feed; i++) {
                vd_tensor *tensor = NULL;
                wanted = vd_tensor_from_proto(NULL, whole->feed[i]->tensor, &tensor, &err);
                assert_true(rc != VD_OK || !tensor || same_tensor(tensor, got.tensors[i]));
                vd_unref(tensor);
            }
            assert_true(rc == wanted || rc == VD_OK);
            merged += rc != wanted;
            ++*(rc == VD_OK ? &accepted : &refused);
        }
        vd_unref(arena);
    }
    assert_true(refused > 200 && accepted > 200);
    /* Damage can cut a tensor in two parts, and protobuf-c loses the type when it joins them. */
    assert_true(merged < 5);
}

static void large_tensors_are_lent_up_to_two_gibibytes(void **state)
{
    vd_error err;
    vd_tensor *tensor = sample_tensor_of(*state, &(uint64_t){5}, VD_U8, VD_SHAPE(1 << 20));
    vd_tensor *many[2048];
    for (size_t i = 0; i < VD_COUNT(many); i++)
        many[i] = tensor;
    Tensorflow__RunCallableResponse empty = TENSORFLOW__RUN_CALLABLE_RESPONSE__INIT;
    vd_rope rope = {0};
    assert_ok(vd_join_message(&rope, &empty, "fetch", &(vd_wire_tensors){2047, many}, &err), &err);
    assert_ptr_equal(rope.pieces.items[1].data, tensor->data);
    vd_rope_clear(&rope);
    assert_error(vd_join_message(&rope, &empty, "fetch", &(vd_wire_tensors){2048, many}, &err),
                 &err, VD_INVALID_ARGUMENT, "2 GiB");
    assert_true(vd_is_sole_reference(tensor));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
    const struct CMUnitTest tests[] = {
        TEST(agrees_with_the_generated_codec),
        TEST(repeated_tensors_need_no_names),
        TEST(a_single_tensor_may_be_absent_listed_or_in_parts),
        TEST(content_must_fit_the_shape),
        TEST(handles_travel_by_name),
        TEST(damage_is_judged_as_the_generated_codec_would),
        TEST(large_tensors_are_lent_up_to_two_gibibytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
