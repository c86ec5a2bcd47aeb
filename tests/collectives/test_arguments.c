/* A bad collective is refused with its cause, and leaves the group as it was. */
#include "tests/collectives/act.h"

#define REFUSED(call, text) CHECK_FAILS(call, BYWAY_ERR_ARGUMENT, text)

static void bad_values(struct rank *rank)
{
    byway_group *group = rank->group;
    byway_op_options options = BYWAY_OP_OPTIONS_INIT;
    float data[8] = {0};
    const byway_type type = BYWAY_FLOAT32;
    REFUSED(byway_barrier(NULL, NULL, NULL), "the group is NULL");
    REFUSED(byway_barrier(group, &(byway_op_options){0}, NULL), "BYWAY_OP_OPTIONS_INIT");
    REFUSED(byway_all_reduce(group, data, data, 1, 12, BYWAY_SUM, NULL, NULL),
            "all-reduce: 12 is not a byway_type");
    REFUSED(byway_reduce_scatter(group, data, data + 4, 1, type, -1, NULL, NULL),
            "reduce-scatter: -1 is not a byway_reduction");
    REFUSED(byway_reduce(group, data, data, 1, type, BYWAY_SUM, 2, NULL, NULL), "no rank 2");
    REFUSED(byway_broadcast(group, data, data, 0, type, -1, NULL, NULL), "no rank -1");
    REFUSED(byway_all_gather(group, NULL, data, 1, type, NULL, NULL), "the input is NULL");
    REFUSED(byway_scatter(group, data, NULL, 1, type, 0, NULL, NULL), "the output is NULL");
    REFUSED(byway_all_to_all(group, data, data, SIZE_MAX / 8 + 1, type, NULL, NULL), "too large");
    REFUSED(byway_gather(group, data, data, (size_t)1 << 45, type, 0, NULL, NULL), "too large");
    REFUSED(byway_all_reduce(group, (char *)data + 1, data + 4, 1, type, BYWAY_SUM, NULL, NULL),
            "is not aligned to its 4-byte elements");
    REFUSED(byway_all_reduce(group, data, data, 1, type, BYWAY_PREMULTIPLIED_SUM, NULL, NULL),
            "needs a `factor`");
    options.type = BYWAY_FLOAT64;
    REFUSED(byway_send(group, data, 12, 0, &options, NULL), "not a whole number of float64");
    options.type = 99;
    REFUSED(byway_recv(group, data, 0, 0, &options, NULL), "99 is not a byway_type");
    REFUSED(byway_hook_add(group, NULL, NULL), "byway_hook_options is NULL");
    REFUSED(byway_hook_add(group, &(byway_hook_options){0}, NULL), "BYWAY_HOOK_OPTIONS_INIT");
    REFUSED(byway_hook_remove(NULL), "the hook is NULL");
    REFUSED(byway_group_set_nan_check(NULL, true), "the group is NULL");
}

static void overlaps(struct rank *rank)
{
    byway_group *group = rank->group;
    int data[8] = {0};
    int *others = data + 2 * rank->peer;
    const byway_type type = BYWAY_INT32;
    REFUSED(byway_all_reduce(group, data, data + 1, 2, type, BYWAY_SUM, NULL, NULL),
            "overlap; that is allowed only where the two are the same");
    REFUSED(byway_all_gather(group, others, data, 2, type, NULL, NULL), "own block of the output");
    REFUSED(byway_reduce_scatter(group, data, others, 2, type, BYWAY_SUM, NULL, NULL),
            "own block of the input");
    REFUSED(byway_all_to_all(group, data + 3, data, 2, type, NULL, NULL), "overlap");
    REFUSED(byway_gather(group, others, data, 2, type, rank->rank, NULL, NULL), "overlap");
}

static void uneven_blocks(struct rank *rank)
{
    int in[8] = {0};
    int out[8];
    const size_t twos[] = {2, 2};
    const size_t threes[] = {3, 3};
#define UNEVEN(input_counts, input_offsets, output, output_counts, output_offsets)               \
    byway_all_to_all_uneven(rank->group, in, input_counts, input_offsets, output, output_counts, \
                            output_offsets, BYWAY_INT32, NULL, NULL)
    REFUSED(UNEVEN(NULL, NULL, out, twos, NULL), "`input_counts` is NULL");
    REFUSED(UNEVEN(twos, NULL, out, NULL, NULL), "`output_counts` is NULL");
    REFUSED(UNEVEN(twos, NULL, out, threes, NULL), "sends itself 2 elements, but expects 3");
    REFUSED(UNEVEN(twos, ((size_t[]){0, SIZE_MAX - 1}), out, twos, NULL), "input's block 1");
    REFUSED(UNEVEN(twos, NULL, out, twos, ((size_t[]){4, 3})), "overlap at element 4");
    REFUSED(UNEVEN(twos, NULL, in, twos, ((size_t[]){2, 0})), "their offsets are the same");
    REFUSED(UNEVEN(twos, NULL, NULL, twos, NULL), "the output is NULL");
}

static void kinds_of_memory(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, DEVICE, 64, 0);
    byway_op_options options = rank->on_stream;
    int host[4] = {0};
    REFUSED(
        byway_all_reduce(rank->group, buffer.data, host, 4, BYWAY_INT32, BYWAY_SUM, &options, NULL),
        "the input is GPU memory and the output is host memory");
    REFUSED(byway_broadcast(rank->group, buffer.data, buffer.data, BW_GIB, BYWAY_INT32, 0, &options,
                            NULL),
            "run past the end");
    options.factor = buffer.data;
    REFUSED(byway_all_reduce(rank->group, host, host, 4, BYWAY_INT32, BYWAY_PREMULTIPLIED_SUM,
                             &options, NULL),
            "the factor is GPU memory, but the buffers are not");
    buffer_free(&buffer);
}

static const char *expect_first(const byway_call *call, void *context)
{
    (void)context;
    return call->sequence ? "a refused call was counted" : NULL;
}

/* What a rank does not use is ignored, wherever it points. */
static void still_works(struct rank *rank)
{
    int value = rank->rank + 1;
    void *wild = (void *)1;
    byway_request request;
    byway_hook_options options = {sizeof options, "first", expect_first};
    CHECK_OK(byway_hook_add(rank->group, &options, NULL));
    CHECK_OK(byway_reduce(rank->group, &value, rank->rank ? wild : &value, 1, BYWAY_INT32,
                          BYWAY_SUM, 0, NULL, &request));
    CHECK_OK(byway_wait(request));
    CHECK(value == (rank->rank ? 2 : 3));
}

static void bad_calls_are_refused(void **state)
{
    (void)state;
    step_fn *steps[] = {bad_values, overlaps, uneven_blocks, kinds_of_memory, still_works};
    struct job *job = job_join(&(struct job_options){.ranks = 2, .gpu = true});
    for (size_t k = 0; k < BW_COUNT(steps); k++)
        job_run(job, EVERY_RANK, steps[k]);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {JOB_TEST(bad_calls_are_refused)};
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
