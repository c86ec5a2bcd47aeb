#include "tests/executors/operation.h"

#define SAMPLE 64
#define SEED 13

const char *const kind_names[KINDS] = {"all-reduce", "all-gather", "all-to-all", "lone send",
                                       "batch"};

struct operation operation_make(struct rank *rank, size_t most_bytes)
{
    struct operation operation = {.out = buffer_make(rank, DEVICE, most_bytes, 0)};
    operation.in = buffer_make(rank, DEVICE, most_bytes, 0);
    return operation;
}

void operation_free(struct operation *operation)
{
    buffer_free(&operation->out);
    buffer_free(&operation->in);
}

static size_t sample_at(const struct operation *operation, int block)
{
    return (block + 1) * operation->block - SAMPLE;
}

/* Every block of every rank ends alike, so every kind of operation gives the same result. */
void operation_prepare(struct operation *operation, enum kind kind, size_t bytes)
{
    int ranks = operation->out.rank->ranks;
    operation->kind = kind;
    operation->block = bytes / ranks / SAMPLE * SAMPLE;
    for (int block = 0; block < ranks; block++) {
        buffer_fill_part(&operation->out, sample_at(operation, block), SAMPLE, SEED);
        buffer_fill_part(&operation->in, sample_at(operation, block), SAMPLE, 0xdead);
    }
}

bool operation_involves_me(const struct operation *operation)
{
    const struct rank *rank = operation->out.rank;
    return operation->kind != LONE_SEND || rank->rank == 0 || rank->rank == rank->ranks - 1;
}

static void post_batch(const struct operation *operation, byway_request *request)
{
    struct rank *rank = operation->out.rank;
    byway_op_options options = in_batch(rank);
    size_t half = operation->block / 2;
    for (int i = 0; i < 2 * rank->ranks; i++) {
        int peer = i / 2;
        if (peer == rank->rank)
            continue;
        CHECK_OK(
            byway_send(rank->group, operation->out.data + i * half, half, peer, &options, NULL));
        CHECK_OK(
            byway_recv(rank->group, operation->in.data + i * half, half, peer, &options, request));
    }
    CHECK_OK(byway_batch_post(rank->batch));
}

void operation_post(const struct operation *operation, byway_request *request)
{
    const struct rank *rank = operation->out.rank;
    const byway_op_options *options = &rank->on_stream;
    char *out = operation->out.data;
    char *in = operation->in.data;
    size_t block = operation->block;
    size_t whole = block * rank->ranks;
    if (operation->kind == ALL_REDUCE)
        CHECK_OK(byway_all_reduce(rank->group, out, in, whole / sizeof(int32_t), BYWAY_INT32,
                                  BYWAY_MAX, options, request));
    else if (operation->kind == ALL_GATHER)
        CHECK_OK(byway_all_gather(rank->group, out, in, block, BYWAY_UINT8, options, request));
    else if (operation->kind == ALL_TO_ALL)
        CHECK_OK(byway_all_to_all(rank->group, out, in, block, BYWAY_UINT8, options, request));
    else if (operation->kind == BATCH)
        post_batch(operation, request);
    else if (rank->rank == 0)
        CHECK_OK(byway_send(rank->group, out, whole, rank->ranks - 1, options, request));
    else if (rank->rank == rank->ranks - 1)
        CHECK_OK(byway_recv(rank->group, in, whole, 0, options, request));
}

void operation_wait(const struct operation *operation, const byway_request *request)
{
    const struct rank *rank = operation->out.rank;
    if (request && operation_involves_me(operation))
        CHECK_OK(byway_wait(*request));
    stream_drain(rank, rank->stream);
    CHECK_OK(byway_group_status(rank->group));
}

void operation_check(const struct operation *operation)
{
    const struct rank *rank = operation->out.rank;
    if (operation->kind == LONE_SEND && rank->rank != rank->ranks - 1)
        return;
    for (int block = 0; block < rank->ranks; block++)
        if (operation->kind != BATCH || block != rank->rank)
            buffer_check_part(&operation->in, sample_at(operation, block), SAMPLE, SEED);
}
