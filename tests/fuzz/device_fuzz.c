/* Device names. The input is two of them. */
#include <string.h>

#include "common/device_name.h"
#include "tests/fuzz/fuzz.h"

static void check_round_trip(const vd_device_name *name)
{
    vd_error err;
    vd_device_name again;
    assert_ok(vd_device_parse(VD_DEVICE_TEXT(name), &again, &err), &err);
    assert_string_equal(again.job, name->job);
    assert_string_equal(again.type, name->type);
    assert_true(again.replica == name->replica && again.task == name->task && again.id == name->id);
    assert_true(!*name->job || vd_is_job_name(name->job));
}

static bool parse(fuzz_env *env, fuzz_bytes text, vd_device_name *name)
{
    vd_error err;
    const char *copy = vd_arena_strndup(env->arena, (const char *)text.data, text.len);
    if (vd_device_parse(copy, name, &err) != VD_OK)
        return false;
    check_round_trip(name);
    return true;
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    vd_device_name a, b;
    if (!parse(env, fuzz_part(&input), &a) || !parse(env, fuzz_part(&input), &b))
        return false;
    bool compatible = vd_device_compatible(&a, &b);
    assert_true(compatible == vd_device_compatible(&b, &a));
    vd_device_complete(&a, &b);
    assert_true(compatible == vd_device_compatible(&a, &b));
    check_round_trip(&a);
    vd_device_name task = vd_device_task(&a);
    check_round_trip(&task);
    return true;
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    static const char *const names[] = {"/job:ps/replica:0/task:2147483647/device:CPU:0",
                                        "/job:*/replica:*/task:*/device:*:*",
                                        "/job:worker_2/gpu:1",
                                        "/device:XLA_CPU",
                                        "/cpu:0/CPU:*",
                                        ""};
    for (size_t i = 0; i + 1 < VD_COUNT(names); i++) {
        for (size_t k = i; k < i + 2; k++)
            fuzz_seed_part(seeds, (fuzz_bytes){strlen(names[k]), (uint8_t *)names[k]});
        fuzz_seed_end(seeds);
    }
}
