/* Waiting on queues and accumulators. */
#include "ps/queue.h"

#include "ps/accumulator.h"
#include "tests/support/kernel_bench.h"
#include "tests/support/probe.h"

#define INTS(shape, ...) bench_tensor(b, VD_I32, shape, (int32_t[]){__VA_ARGS__})
#define FLOATS(shape, ...) bench_tensor(b, VD_F32, shape, (float[]){__VA_ARGS__})
#define ROWS(...) bench_tensor(b, VD_I64, VD_SHAPE(2), (int64_t[]){__VA_ARGS__})

typedef struct {
    vd_queue_request request;
    probe probe;
    vd_tensor *tensor;
} pending;

static void *own(kernel_bench *b, void *object)
{
    vd_arena_keep(b->graph->arena, object);
    vd_unref(object);
    return object;
}

static vd_queue *queue_of(kernel_bench *b, vd_queue_spec spec, const vd_shape *shape)
{
    spec.width = 1;
    spec.components = &(vd_component){VD_I32, *shape};
    assert_ok(vd_queue_check_spec(&spec, &b->err), &b->err);
    return own(b, vd_queue_new(&spec, "ps", "q"));
}

static pending *new_request(kernel_bench *b, vd_queue_amount amount, int64_t count)
{
    pending *p = vd_arena_alloc(b->graph->arena, 1, sizeof *p);
    p->request = (vd_queue_request){probe_waiter(&p->probe), amount, &p->tensor, count};
    return p;
}

static pending *enqueue(kernel_bench *b, vd_queue *queue, vd_queue_amount amount, vd_tensor *value)
{
    pending *p = new_request(b, amount, 0);
    p->tensor = value;
    vd_queue_enqueue(queue, &p->request);
    return p;
}

static pending *dequeue(kernel_bench *b, vd_queue *queue, vd_queue_amount amount, int64_t count)
{
    pending *p = new_request(b, amount, count);
    vd_queue_dequeue(queue, &p->request);
    return p;
}

static pending *close_queue(kernel_bench *b, vd_queue *queue, bool cancel_enqueues)
{
    pending *p = new_request(b, VD_ONE_ELEMENT, 0);
    p->request.tensors = NULL;
    vd_queue_close(queue, cancel_enqueues, &p->request);
    return p;
}

static void assert_same(const vd_tensor *tensor, const vd_tensor *wanted)
{
    assert_true(vd_shape_equal(&tensor->shape, &wanted->shape));
    assert_memory_equal(tensor->data, wanted->data, vd_tensor_bytes(wanted));
}

static void assert_got(kernel_bench *b, pending *p, const vd_tensor *wanted)
{
    assert_int_equal(p->probe.wakes, 1);
    assert_ok(p->probe.rc, &p->probe.err);
    assert_same(own(b, p->tensor), wanted);
}

static void batches_pass_through_a_smaller_queue_in_order(void **state)
{
    kernel_bench *b = *state;
    vd_queue *queue = queue_of(b, (vd_queue_spec){.capacity = 2}, VD_SCALAR);
    pending *put = enqueue(b, queue, VD_BATCH, INTS(VD_SHAPE(7), 1, 2, 3, 4, 5, 6, 7));
    assert_string_equal(probe_explain(&put->probe, &put->request.waiter),
                        "room in queue 'q', which holds 2");
    assert_got(b, dequeue(b, queue, VD_BATCH, 4), INTS(VD_SHAPE(4), 1, 2, 3, 4));
    assert_int_equal(put->probe.wakes, 0);
    assert_got(b, dequeue(b, queue, VD_ONE_ELEMENT, 0), INTS(VD_SCALAR, 5));
    assert_ok(put->probe.rc, &put->probe.err);
    assert_int_equal(vd_queue_size(queue), 2);
}

static void a_cancelled_dequeue_loses_nothing(void **state)
{
    kernel_bench *b = *state;
    vd_queue *queue = queue_of(b, (vd_queue_spec){.capacity = 2}, VD_SCALAR);
    pending *large = dequeue(b, queue, VD_BATCH, 5), *small = dequeue(b, queue, VD_ONE_ELEMENT, 0);
    enqueue(b, queue, VD_BATCH, INTS(VD_SHAPE(4), 1, 2, 3, 4));
    assert_int_equal(large->probe.wakes + small->probe.wakes, 0);
    vd_waiter_cancel(&large->request.waiter);
    assert_error(large->probe.rc, &large->probe.err, VD_CANCELLED, "5 elements from queue 'q'");
    assert_got(b, small, INTS(VD_SCALAR, 1));
    assert_got(b, dequeue(b, queue, VD_BATCH, 3), INTS(VD_SHAPE(3), 2, 3, 4));
}

static void closing_waits_for_enqueues_and_then_ends_dequeues(void **state)
{
    kernel_bench *b = *state;
    vd_queue *queue = queue_of(b, (vd_queue_spec){.capacity = 1}, VD_SCALAR);
    enqueue(b, queue, VD_BATCH, INTS(VD_SHAPE(2), 1, 2));
    pending *closing = close_queue(b, queue, false);
    pending *late = enqueue(b, queue, VD_ONE_ELEMENT, INTS(VD_SCALAR, 3));
    assert_false(vd_queue_is_closed(queue));
    pending *exact = dequeue(b, queue, VD_BATCH, 3);
    assert_ok(closing->probe.rc, &closing->probe.err);
    assert_error(late->probe.rc, &late->probe.err, VD_CANCELLED, "is closed");
    assert_error(exact->probe.rc, &exact->probe.err, VD_OUT_OF_RANGE,
                 "requested 3, current size 2");
    assert_got(b, dequeue(b, queue, VD_BATCH_UP_TO, 3), INTS(VD_SHAPE(2), 1, 2));
}

static void closing_can_cancel_enqueues(void **state)
{
    kernel_bench *b = *state;
    vd_queue *queue = queue_of(b, (vd_queue_spec){.capacity = 1}, VD_SCALAR);
    pending *put = enqueue(b, queue, VD_BATCH, INTS(VD_SHAPE(2), 1, 2));
    assert_int_equal(close_queue(b, queue, true)->probe.rc, VD_OK);
    assert_error(put->probe.rc, &put->probe.err, VD_CANCELLED, "Enqueue operation was cancelled");
    assert_got(b, dequeue(b, queue, VD_BATCH_UP_TO, 2), INTS(VD_SHAPE(1), 1));
}

static void padding_fills_every_unknown_axis(void **state)
{
    kernel_bench *b = *state;
    vd_queue *queue =
        queue_of(b, (vd_queue_spec){VD_PADDING_QUEUE, .capacity = 9}, VD_SHAPE(-1, -1));
    enqueue(b, queue, VD_ONE_ELEMENT, INTS(VD_SHAPE(2, 1), 1, 2));
    enqueue(b, queue, VD_ONE_ELEMENT, bench_tensor(b, VD_I32, VD_SHAPE(1, 0), NULL));
    enqueue(b, queue, VD_ONE_ELEMENT, INTS(VD_SHAPE(1, 2), 3, 4));
    assert_got(b, dequeue(b, queue, VD_BATCH, 3),
               INTS(VD_SHAPE(3, 2, 2), 1, 0, 2, 0, 0, 0, 0, 0, 3, 4, 0, 0));
}

static void a_shuffle_queue_keeps_its_minimum_until_closed(void **state)
{
    kernel_bench *b = *state;
    vd_queue *queue = queue_of(
        b, (vd_queue_spec){VD_SHUFFLE_QUEUE, .capacity = 4, .min_after_dequeue = 3}, VD_SCALAR);
    pending *all = dequeue(b, queue, VD_BATCH, 8);
    enqueue(b, queue, VD_BATCH, INTS(VD_SHAPE(8), 0, 1, 2, 3, 4, 5, 6, 7));
    assert_int_equal(all->probe.wakes, 0);
    close_queue(b, queue, false);
    assert_non_null(own(b, all->tensor));
    int seen = 0, unmoved = 0;
    for (int i = 0; i < 8; i++) {
        seen |= 1 << vd_tensor_index(all->tensor, i);
        unmoved += vd_tensor_index(all->tensor, i) == i;
    }
    assert_int_equal(seen, 0xff);
    assert_true(unmoved < 8);
}

static void add_rows(kernel_bench *b, vd_accumulator *accumulator, int64_t step, vd_tensor *indices,
                     vd_tensor *values)
{
    assert_ok(vd_accumulator_add(accumulator, step, (vd_gradient){values, indices}, &(vd_shape){-1},
                                 NULL, &b->err),
              &b->err);
}

static void an_accumulator_waits_for_enough_fresh_gradients(void **state)
{
    kernel_bench *b = *state;
    vd_accumulator_spec spec = {VD_F32, {-1}, .is_sparse = true, .takes_mean = true};
    vd_accumulator *accumulator = own(b, vd_accumulator_new(&spec, "ps", "a"));
    vd_accumulator_set_step(accumulator, 4);
    probe p;
    vd_accumulator_request request = {probe_waiter(&p), 2};
    vd_accumulator_take(accumulator, &request);
    add_rows(b, accumulator, 4, ROWS(1, 5), FLOATS(VD_SHAPE(2), 1, 2));
    add_rows(b, accumulator, 3, ROWS(1, 5), FLOATS(VD_SHAPE(2), 100, 100));
    assert_string_equal(probe_explain(&p, &request.waiter),
                        "2 gradients of step 4 in accumulator 'a', which has 1");
    vd_waiter_cancel(&request.waiter);
    assert_int_equal(p.rc, VD_CANCELLED);
    request.waiter = probe_waiter(&p);
    vd_accumulator_take(accumulator, &request);
    add_rows(b, accumulator, 4, ROWS(5, 7), FLOATS(VD_SHAPE(2), 4, 8));
    assert_ok(p.rc, &p.err);
    assert_same(own(b, request.result.indices),
                bench_tensor(b, VD_I64, VD_SHAPE(3), (int64_t[]){1, 5, 7}));
    assert_same(own(b, request.result.values), FLOATS(VD_SHAPE(3), 1, 3, 8));
    add_rows(b, accumulator, 4, ROWS(1, 5), FLOATS(VD_SHAPE(2), 1, 2));
    assert_int_equal(vd_accumulator_count(accumulator), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(batches_pass_through_a_smaller_queue_in_order),
        bench_test(a_cancelled_dequeue_loses_nothing),
        bench_test(closing_waits_for_enqueues_and_then_ends_dequeues),
        bench_test(closing_can_cancel_enqueues),
        bench_test(padding_fills_every_unknown_axis),
        bench_test(a_shuffle_queue_keeps_its_minimum_until_closed),
        bench_test(an_accumulator_waits_for_enough_fresh_gradients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
