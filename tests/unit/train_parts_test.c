#include <pty.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "deploy/train/batches.h"
#include "deploy/train/outcome.h"
#include "deploy/train/progress.h"
#include "tests/support/test.h"

static void each_epoch_holds_every_example_in_a_new_order(void **state)
{
    (void)state;
    enum { COUNT = 101 };
    int64_t orders[3][COUNT];
    for (int i = 0; i < 3; i++) {
        bool seen[COUNT] = {0};
        for (int at = 0; at < COUNT; at++) {
            orders[i][at] = vd_shuffled_example(i == 2, COUNT, at + (i == 1) * COUNT);
            assert_in_range(orders[i][at], 0, COUNT - 1);
            assert_false(seen[orders[i][at]]);
            seen[orders[i][at]] = true;
        }
    }
    assert_memory_not_equal(orders[0], orders[1], sizeof orders[0]); /* The next epoch. */
    assert_memory_not_equal(orders[0], orders[2], sizeof orders[0]); /* Another seed. */
}

static void a_batch_keeps_labels_with_their_images_across_epochs(void **state)
{
    (void)state;
    vd_examples all, batch;
    vd_error err;
    assert_ok(vd_tensor_new(NULL, VD_U8, VD_SHAPE(3, 2, 1, 1), &all.images, &err), &err);
    assert_ok(vd_tensor_new(NULL, VD_U8, VD_SHAPE(3), &all.labels, &err), &err);
    memcpy(all.images->data, (uint8_t[]){0, 10, 1, 11, 2, 12}, 6);
    memcpy(all.labels->data, (uint8_t[]){0, 1, 2}, 3);
    assert_ok(vd_batch_take(&all, &(uint64_t){7}, 2, 8, &batch, &err), &err);
    const uint8_t(*images)[2] = batch.images->data, *labels = batch.labels->data;
    for (int i = 0; i < 8; i++) {
        assert_int_equal(labels[i], vd_shuffled_example(7, 3, 2 + i));
        assert_int_equal(images[i][0], labels[i]);
        assert_int_equal(images[i][1], labels[i] + 10);
    }
    vd_examples_end(&batch);
    vd_examples_end(&all);
}

static vd_outcome total_of(const char *const digests[3][2])
{
    vd_outcome total = {0};
    for (int i = 0; i < 3; i++) {
        vd_outcome sent = {.steps = 9, .scores = {5, i}, .seconds = i % 2}, received;
        snprintf(sent.initial_digest, sizeof sent.initial_digest, "%s", digests[i][0]);
        snprintf(sent.final_digest, sizeof sent.final_digest, "%s", digests[i][1]);
        json_t *packed = vd_outcome_pack(&sent);
        assert_true(vd_outcome_unpack(packed, &received));
        json_decref(packed);
        vd_outcome_add(&total, &received);
    }
    return total;
}

static void one_odd_digest_is_a_disagreement(void **state)
{
    (void)state;
    vd_outcome total = total_of((const char *const[3][2]){{"a", "b"}, {"a", "b"}, {"a", "b"}});
    assert_false(total.disagree);
    assert_int_equal(total.steps, 9);
    assert_int_equal(total.scores.correct, 3);
    assert_int_equal(total.scores.scored, 15);
    assert_near(total.seconds, 1, 0);
    assert_true(total_of((const char *const[3][2]){{"a", "b"}, {"x", "b"}, {"a", "b"}}).disagree);
    assert_true(total_of((const char *const[3][2]){{"a", "x"}, {"a", "b"}, {"a", "b"}}).disagree);
}

/* What 40 steps write to `ends[1]` as standard error. */
static void show_progress(int ends[2], char *text, size_t size)
{
    int saved = dup(STDERR_FILENO);
    dup2(ends[1], STDERR_FILENO);
    close(ends[1]);
    vd_progress progress = {.steps = 40};
    for (int step = 1; step <= 40; step++)
        vd_progress_show(&progress, step, 0.5);
    vd_progress_end(&progress);
    dup2(saved, STDERR_FILENO);
    close(saved);
    for (ssize_t got; (got = read(ends[0], text, size - 1)) > 0; size -= (size_t)got)
        text += got;
    *text = 0;
    close(ends[0]);
}

static int count_of(const char *text, char wanted)
{
    int count = 0;
    for (; *text; text++)
        count += *text == wanted;
    return count;
}

static void progress_is_a_bar_only_on_a_terminal(void **state)
{
    (void)state;
    int ends[2];
    char text[4096];
    assert_int_equal(openpty(&ends[0], &ends[1], NULL, NULL, &(struct winsize){24, 38}), 0);
    show_progress(ends, text, sizeof text);
    assert_contains(text, "\r[############............] step 20/40\033[K");
    assert_int_equal(count_of(text, '\n'), 1);

    assert_int_equal(pipe(ends), 0);
    show_progress(ends, text, sizeof text);
    assert_contains(text, "\nstep 40/40  loss 0.5\n");
    assert_int_equal(count_of(text, '\n'), 11);
    assert_int_equal(count_of(text, '\r'), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_epoch_holds_every_example_in_a_new_order),
        cmocka_unit_test(a_batch_keeps_labels_with_their_images_across_epochs),
        cmocka_unit_test(one_odd_digest_is_a_disagreement),
        cmocka_unit_test(progress_is_a_bar_only_on_a_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
