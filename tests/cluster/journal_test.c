/* The events and the trace that `varden train` writes. */
#include "common/formats/files.h"
#include "common/formats/records.h"
#include "common/map.h"
#include "common/wire/unpack.h"
#include "deploy/journal/journal.h"
#include "proto/tensorflow/event.pb-c.h"
#include "tests/support/training.h"

/* The folder's one event file, as " start@STEP" and " TAG@STEP". */
static const char *events_in(vd_arena *arena, const char *folder)
{
    vd_error err;
    vd_file_names names = {0};
    assert_ok(vd_list_folder(arena, folder, &names, &err), &err);
    assert_int_equal(names.count, 1);
    vd_records *records;
    assert_ok(vd_records_open(&(vd_record_format){VD_TF_RECORDS},
                              vd_arena_format(arena, "%s/%s", folder, names.items[0]), &records,
                              &err),
              &err);
    const char *text = "";
    vd_string record = {0};
    Tensorflow__Event *event;
    while (vd_records_next(records, &record, &(int64_t){0}, &err) == VD_OK &&
           vd_unpack(arena, &tensorflow__event__descriptor, record.data, record.size, &event,
                     &err) == VD_OK)
        if (event->what_case != TENSORFLOW__EVENT__WHAT_FILE_VERSION)
            text = vd_arena_format(arena, "%s %s@%lld", text,
                                   event->what_case == TENSORFLOW__EVENT__WHAT_SUMMARY
                                       ? event->summary->value[0]->tag
                                       : "start",
                                   (long long)event->step);
    free(record.data);
    vd_records_close(records);
    assert_int_equal(err.code, VD_OUT_OF_RANGE);
    return text;
}

static void repeats_are_dropped_and_replays_announced(void **state)
{
    test_folder *folder = *state;
    vd_journal journal = {0};
    vd_error err;
    assert_ok(vd_journal_begin(&journal, &(vd_journal_flags){folder->path}, "w", &err), &err);
    static const int epoch_and_step[][2] = {{7, 4}, {7, 5}, {7, 5}, {7, 7}, {7, 6}, {9, 5}, {9, 6}};
    for (size_t i = 0; i < VD_COUNT(epoch_and_step); i++)
        vd_journal_write(&journal, vd_loss_entry(epoch_and_step[i][0], epoch_and_step[i][1], 1));
    vd_journal_write(&journal, vd_scores_entry(0, 7, &(vd_scores){2, 1}));
    vd_journal_end(&journal);
    assert_string_equal(events_in(folder->arena, test_folder_file(folder, "w")),
                        " start@4 loss@4 loss@5 loss@7 start@5 loss@5 loss@6 test_accuracy@7 "
                        "test_loss@7");
}

/* Returns a bit for each process that has a span. */
static unsigned check_spans(const char *path, json_int_t steps)
{
    json_t *trace = json_load_file(path, 0, NULL), *event;
    vd_map lane_ends = {0};
    unsigned processes = 0;
    bool is_sound = true;
    size_t i;
    json_array_foreach(trace, i, event)
    {
        json_int_t lane[2], start, length, step;
        if (json_unpack(event, "{s:I,s:I,s:I,s:I,s:{s:I}}", "pid", &lane[0], "tid", &lane[1], "ts",
                        &start, "dur", &length, "args", "step", &step))
            continue;
        json_t *before = vd_map_put(&lane_ends, lane, sizeof lane, event);
        is_sound &= step < steps && length >= 0 &&
                    json_integer_value(json_object_get(before, "ts")) +
                            json_integer_value(json_object_get(before, "dur")) <=
                        start;
        processes |= 1U << lane[0];
    }
    vd_map_clear(&lane_ends, NULL);
    json_decref(trace);
    assert_true(is_sound);
    return processes;
}

static void watching_a_run_changes_nothing_in_it(void **state)
{
    test_training *f = *state;
    test_result plain = test_await_result(test_launch(f, WORDS("--steps=4", "--replicas=2")));
    const char *logs = test_folder_file(f->data, "logs"), *trace = test_folder_file(f->data, "t");
    test_result watched = test_await_result(
        test_launch(f, WORDS("--steps=4", "--replicas=2", "--workers=1", "--logdir", logs,
                             "--score-steps=3", "--trace", trace, "--trace-steps=4")));
    assert_string_equal(watched.final_digest, plain.final_digest);
    assert_string_equal(events_in(f->data->arena, logs),
                        " start@0 test_accuracy@0 test_loss@0 loss@0 loss@1 loss@2 test_accuracy@3 "
                        "test_loss@3 loss@3 test_accuracy@4 test_loss@4");
    assert_int_equal(check_spans(trace, 2), 1 << 2 | 1 << 3 | 1 << 4); /* All but the master. */
}

static void a_file_that_cannot_be_made_starts_nothing(void **state)
{
    test_training *f = *state;
    const char *plain_file = test_folder_write(f->data, "plain", "", 0);
    for (const char *const *flag = WORDS("--logdir", "--trace"); *flag; flag++) {
        test_process *launcher =
            test_launch(f, WORDS(*flag, vd_arena_format(f->data->arena, "%s/x", plain_file)));
        test_process_expect(launcher, 1);
        assert_contains(test_process_output(launcher, TEST_STDERR), *flag);
        assert_null(strstr(test_process_output(launcher, TEST_STDERR), "initialized"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(repeats_are_dropped_and_replays_announced,
                                        test_folder_set_up, test_folder_tear_down),
        TRAINING_TEST(watching_a_run_changes_nothing_in_it),
        TRAINING_TEST(a_file_that_cannot_be_made_starts_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
