#include "tests/support/training.h"

#include <jansson.h>
#include <string.h>

int test_training_set_up(void **state)
{
    test_training *training = *state = VD_NEW(test_training);
    training->data = test_folder_new();
    test_write_image_set(training->data, 8);
    return 0;
}

int test_training_tear_down(void **state)
{
    test_training *training = *state;
    test_process_end(&training->process);
    test_folder_free(training->data);
    test_cluster_free(training->cluster);
    free(training);
    return 0;
}

static const char *const *command_line(test_folder *data, const char *const *flags)
{
    VD_VEC(const char *) words = {0};
    for (const char *const *word = WORDS("train", "--json", "--data", data->path); *word; word++)
        VD_ARENA_PUSH(data->arena, &words, *word);
    do
        VD_ARENA_PUSH(data->arena, &words, *flags);
    while (*flags++);
    return words.items;
}

test_process *test_launch(test_training *training, const char *const *flags)
{
    test_process_start(&training->process, NULL, command_line(training->data, flags));
    return &training->process;
}

test_process *test_start_worker(test_training *training, int worker, const char *const *flags)
{
    return test_cluster_spawn(training->cluster, "worker", worker,
                              command_line(training->data, flags));
}

test_result test_await_result(test_process *process)
{
    test_process_expect(process, 0);
    const char *text = test_process_output(process, TEST_STDOUT), *initial, *final;
    json_t *object = json_loads(text, 0, NULL);
    test_result result;
    int agree = false;
    if (json_unpack(object, "{s:i,s:i,s:I,s:f,s:s,s:s,s?b}", "steps", &result.steps, "batches",
                    &result.batches, "seed", &result.seed, "test_accuracy", &result.test_accuracy,
                    "initial_digest", &initial, "final_digest", &final, "replicas_agree", &agree))
        test_fail(__FILE__, __LINE__, "this is not one result: %s", text);
    snprintf(result.initial_digest, sizeof result.initial_digest, "%s", initial);
    snprintf(result.final_digest, sizeof result.final_digest, "%s", final);
    result.replicas_agree = agree;
    json_decref(object);
    assert_int_equal(strlen(result.initial_digest), 32);
    assert_int_equal(strlen(result.final_digest), 32);
    return result;
}
