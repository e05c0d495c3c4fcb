#include <math.h>

#include "common/cluster.h"
#include "common/graph/signature.h"
#include "common/hash.h"
#include "common/pool.h"
#include "common/tensor.h"
#include "tests/support/test.h"
#include "worker/request_ids.h"
#include "worker/route.h"

static void device_names_take_every_spelling(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        {"", ""},
        {"/cpu:0", "/device:CPU:0"},
        {"/job:ps/gpu:1", "/job:ps/device:GPU:1"},
        {"/task:3/job:worker/device:CPU:*", "/job:worker/task:3/device:CPU:*"},
        {"/job:*/replica:0", "/replica:0"},
    };
    vd_device_name name;
    vd_error err;
    for (size_t i = 0; i < VD_COUNT(pairs); i++) {
        assert_ok(vd_device_parse(pairs[i][0], &name, &err), &err);
        assert_string_equal(VD_DEVICE_TEXT(&name), pairs[i][1]);
    }
    static const char *const bad[] = {"/job:",   "/job:9a", "/task:-1", "/task:99999999999",
                                      "/cpu:0x", "/ps"};
    for (size_t i = 0; i < VD_COUNT(bad); i++)
        assert_error(vd_device_parse(bad[i], &name, &err), &err, VD_INVALID_ARGUMENT, bad[i]);
}

static void the_coordinator_is_the_first_task_of_the_leading_job(void **state)
{
    (void)state;
    static const char *const jobs[] = {"zeta", "alpha", "ps", "worker", "chief", "master"};
    vd_cluster *cluster = vd_cluster_new();
    vd_error err;
    for (size_t i = 0; i < VD_COUNT(jobs); i++) {
        assert_ok(vd_cluster_add(cluster, jobs[i], 5, "host:1", &err), &err);
        assert_ok(vd_cluster_add(cluster, jobs[i], 2, "host:2", &err), &err);
        const vd_member *chosen = &cluster->members.items[vd_cluster_coordinator(cluster)];
        assert_string_equal(chosen->name.job, jobs[i]);
        assert_int_equal(chosen->name.task, 2);
    }
    vd_unref(cluster);
}

static void frame_ids_are_tensorflows(void **state)
{
    (void)state;
    assert_int_equal(vd_tf_hash("while", 5), 1961276039768772509u);
    assert_int_equal(vd_tf_hash_combine(0, vd_tf_hash_combine(0, vd_tf_hash("while", 5))),
                     6315961604705615773u);
    assert_int_equal(vd_tf_hash("N10tensorflow3VarE", 18), 17454915466513971685u);
}

static void rendezvous_keys_are_parsed_or_refused(void **state)
{
    (void)state;
    vd_key key;
    uint64_t incarnation;
    vd_error err;
    assert_ok(vd_key_parse("/a;00000000000000ff;/b;edge;7:3", &key, &incarnation, &err), &err);
    assert_true(incarnation == 255 && key.frame == 7 && key.iteration == 3);
    assert_int_equal(key.edge, vd_hash_text("/a;00000000000000ff;/b;edge", 0));
    static const char *const bad[] = {"", ";", "/a;ff;/b;0:0", "/a;zz;/b;e;0:0", "/a;ff;/b;e;0:0x"};
    for (size_t i = 0; i < VD_COUNT(bad); i++)
        assert_error(vd_key_parse(bad[i], &key, &incarnation, &err), &err, VD_INVALID_ARGUMENT,
                     "rendezvous key");
}

static void halves_survive_a_round_trip_and_round_to_even(void **state)
{
    (void)state;
    for (unsigned bits = 0; bits <= UINT16_MAX; bits++) {
        float half = vd_f16_to_f32((uint16_t)bits), brain = vd_bf16_to_f32((uint16_t)bits);
        assert_true(isnan(half) || vd_f32_to_f16(half) == bits);
        assert_true(isnan(brain) || vd_f32_to_bf16(brain) == bits);
    }
    assert_int_equal(vd_f32_to_f16(1), 15360);
    assert_int_equal(vd_f32_to_f16(1 + 0x1p-11f), 15360);
    assert_int_equal(vd_f32_to_f16(1 + 0x3p-11f), 15362);
    assert_int_equal(vd_f32_to_f16(65520), 0x7c00);
}

static void impossible_tensors_are_refused(void **state)
{
    (void)state;
    vd_tensor *tensor;
    vd_error err;
    assert_error(vd_tensor_new(NULL, VD_F32, VD_SHAPE(2, -1), &tensor, &err), &err,
                 VD_INVALID_ARGUMENT, "[2,?]");
    assert_error(vd_tensor_new(NULL, VD_F32, VD_SHAPE(0, 1LL << 40, 1LL << 40), &tensor, &err),
                 &err, VD_INVALID_ARGUMENT, "too many");
    assert_error(vd_tensor_new(NULL, (vd_dtype)8, VD_SCALAR, &tensor, &err), &err,
                 VD_INVALID_ARGUMENT, "complex64");
}

static void messages_are_cut_to_valid_utf8(void **state)
{
    (void)state;
    vd_error err;
    vd_error_set(&err, VD_INTERNAL, "a\xff \xc3\xa9 \xed\xa0\x80");
    assert_string_equal(err.message, "a? \xc3\xa9 \?\?\?");
    vd_error_set(&err, VD_INTERNAL, "%*s\xc3\xa9", VD_MESSAGE_SIZE - 2, "");
    assert_string_equal(err.message + VD_MESSAGE_SIZE - 2, "?");
}

static void a_mistake_in_a_signature_is_pointed_at(void **state)
{
    (void)state;
    static const char *const bad[][2] = {{"x: U -> y: T", "T: type"},
                                         {"x: N*T ->", "T: type"},
                                         {"->", "T: type(flaot)"},
                                         {"->", "padding: enum(SAME|VALID) = FULL"}};
    vd_arena *arena = vd_arena_new();
    vd_error err;
    for (size_t i = 0; i < VD_COUNT(bad); i++)
        assert_error(
            vd_signature_parse(arena, bad[i][0], bad[i][1], &(vd_signature){.op = "Op"}, &err),
            &err, VD_INTERNAL, "signature of Op");
    vd_unref(arena);
}

static void record_piece(void *context, int64_t begin, int64_t end)
{
    ((int64_t *)context)[begin] += end;
}

static void pieces_do_not_depend_on_the_thread_count(void **state)
{
    (void)state;
    for (int threads = 1; threads <= 4; threads++) {
        vd_pool *pool = vd_pool_new(threads);
        int64_t ends[1000] = {0};
        vd_parallel_for(pool, 1000, 7, record_piece, ends);
        vd_pool_free(pool);
        for (int i = 0; i < 1000; i++)
            assert_int_equal(ends[i], i % 7 ? 0 : VD_MIN(i + 7, 1000));
    }
}

static void recent_request_ids_are_remembered_and_old_ones_forgotten(void **state)
{
    (void)state;
    vd_request_ids *ids = vd_request_ids_new();
    vd_error err;
    const int64_t last = 3 * VD_REMEMBERED_REQUESTS + 10;
    for (int64_t id = 0; id <= last; id++)
        assert_ok(vd_request_ids_admit(ids, id, "RunStep", &err), &err);
    assert_error(vd_request_ids_admit(ids, last - VD_REMEMBERED_REQUESTS + 1, "RunStep", &err),
                 &err, VD_ABORTED, "The same RunStep request was received twice.");
    assert_ok(vd_request_ids_admit(ids, 0, "RunStep", &err), &err);
    assert_ok(vd_request_ids_admit(ids, 1, "RunStep", &err), &err);
    vd_request_ids_free(ids);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(device_names_take_every_spelling),
        cmocka_unit_test(the_coordinator_is_the_first_task_of_the_leading_job),
        cmocka_unit_test(frame_ids_are_tensorflows),
        cmocka_unit_test(rendezvous_keys_are_parsed_or_refused),
        cmocka_unit_test(halves_survive_a_round_trip_and_round_to_even),
        cmocka_unit_test(impossible_tensors_are_refused),
        cmocka_unit_test(messages_are_cut_to_valid_utf8),
        cmocka_unit_test(a_mistake_in_a_signature_is_pointed_at),
        cmocka_unit_test(pieces_do_not_depend_on_the_thread_count),
        cmocka_unit_test(recent_request_ids_are_remembered_and_old_ones_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
