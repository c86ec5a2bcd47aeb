/* Cases about what each collective computes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/collectives/cases.h"

static void sweep(struct rank *rank, const size_t *sizes, size_t count)
{
    struct buffer buffer = buffer_make(rank, best_memory(rank), ARENA_FOR(sizes[count - 1]), 0);
    for (size_t k = 0; k < count; k++) {
        EACH_COLLECTIVE (operation) {
            struct trial trial = trial_drawn(operation, rank->ranks, sizes[k], next_seed(rank));
            act_out(&trial, &buffer, rank->on_stream);
        }
    }
    buffer_free(&buffer);
}

void every_collective(struct rank *rank)
{
    static const size_t sizes[] = {0, 1, 1000, 8180, 20000, 150000};
    sweep(rank, sizes, BW_COUNT(sizes));
}

/* Several pieces in every block, and more than the pipes hold. */
void every_collective_at_length(struct rank *rank)
{
    size_t size = 9 * BW_MIB;
    sweep(rank, &size, 1);
}

void every_type_and_reduction(struct rank *rank)
{
    static const byway_operation others[] = {BYWAY_ALL_REDUCE, BYWAY_REDUCE, BYWAY_REDUCE_SCATTER};
    size_t count = 9000 / rank->ranks;
    struct buffer buffer = buffer_make(rank, best_memory(rank), ARENA_FOR(9001 * 8), 0);
    EACH_TYPE (type) {
        EACH_REDUCTION (how) {
            struct trial trial = trial_drawn(BYWAY_ALL_REDUCE, rank->ranks, 0, next_seed(rank));
            trial.type = type;
            trial.how = how;
            trial.count = 37;
            act_out(&trial, &buffer, rank->on_stream);
            trial.operation = others[(type + how + rank->ranks) % BW_COUNT(others)];
            trial.count = trial.operation == BYWAY_REDUCE_SCATTER ? count : 9001;
            act_out(&trial, &buffer, rank->on_stream);
        }
    }
    buffer_free(&buffer);
}

static void sum_floats(const struct buffer *buffer, size_t count, byway_type type,
                       byway_reduction how, void *elements)
{
    struct rank *rank = buffer->rank;
    size_t bytes = count * byway_type_bytes(type);
    byway_request request;
    buffer_write(buffer, elements, bytes);
    act_ready(rank);
    CHECK_OK(byway_all_reduce(rank->group, buffer->data, buffer->data, count, type, how,
                              &rank->on_stream, &request));
    CHECK_OK(byway_wait(request));
    buffer_read(buffer, elements, bytes);
}

static float inexact(int rank, size_t index)
{
    return 1.0F / (float)(1 + scramble(index * JOB_RANKS + rank) % 1000);
}

/* The results depend on the order of the steps, so they are right only roughly; but they must not
 * differ. */
static void check_same_bits(struct rank *rank, byway_reduction how)
{
    enum {
        MOST = 60000
    };
    struct buffer buffer = buffer_make(rank, best_memory(rank), MOST * sizeof(float), 0);
    float(*sums)[MOST] = malloc(2 * sizeof *sums);
    CHECK(sums);
    for (size_t count = 150; count <= MOST; count *= 20) {
        for (int round = 0; round < 2; round++) {
            for (size_t i = 0; i < count; i++)
                sums[round][i] = inexact(rank->rank, i);
            sum_floats(&buffer, count, BYWAY_FLOAT32, how, sums[round]);
        }
        CHECK(!memcmp((void *)sums[0], (void *)sums[1], count * sizeof(float)));
        byway_request request;
        CHECK_OK(byway_broadcast(rank->group, sums[0], sums[1], count, BYWAY_FLOAT32, 0, NULL,
                                 &request));
        CHECK_OK(byway_wait(request));
        CHECK(!memcmp((void *)sums[0], (void *)sums[1], count * sizeof(float)));
        double wanted = 0;
        for (int other = 0; other < rank->ranks; other++)
            wanted += inexact(other, count - 1);
        wanted /= how == BYWAY_AVERAGE ? rank->ranks : 1;
        CHECK(sums[0][count - 1] > wanted * 0.99999 && sums[0][count - 1] < wanted * 1.00001);
    }
    free(sums);
    buffer_free(&buffer);
}

void the_same_bits_everywhere_and_again(struct rank *rank)
{
    check_same_bits(rank, BYWAY_SUM);
    check_same_bits(rank, BYWAY_AVERAGE);
}

/* The sizes reach the brief path, one shot, trees, and blocks or rings. */
void averages_of_every_type(struct rank *rank)
{
    static const struct {
        byway_operation operation;
        size_t bytes;
    } ways[] = {{BYWAY_ALL_REDUCE, 16},        {BYWAY_ALL_REDUCE, 2000}, {BYWAY_REDUCE, 2000},
                {BYWAY_REDUCE_SCATTER, 2000},  {BYWAY_REDUCE, 90000},    {BYWAY_ALL_REDUCE, 600000},
                {BYWAY_REDUCE_SCATTER, 600000}};
    struct buffer buffer = buffer_make(rank, best_memory(rank), ARENA_FOR(600000), 0);
    EACH_TYPE (type) {
        for (size_t k = 0; k < BW_COUNT(ways); k++) {
            struct trial trial = trial_drawn(ways[k].operation, rank->ranks, 0, next_seed(rank));
            /* Integers take the same way at any size. They and 8-bit floats are slow. */
            size_t bytes =
                is_float(type) && !is_float8(type) ? ways[k].bytes : bw_min(ways[k].bytes, 20000);
            trial.type = type;
            trial.how = BYWAY_AVERAGE;
            trial.count = bytes / byway_type_bytes(type) /
                          (trial.operation == BYWAY_REDUCE_SCATTER ? rank->ranks : 1);
            act_out(&trial, &buffer, rank->on_stream);
        }
    }
    buffer_free(&buffer);
}

/* One rank has a NaN with a payload of its own in every other element. All get the same NaN. */
void averages_of_nans(struct rank *rank)
{
    enum {
        COUNT = 1500
    };
    uint64_t elements[COUNT];
    struct buffer buffer = buffer_make(rank, best_memory(rank), sizeof elements, 0);
    for (byway_type type = BYWAY_FLOAT16; type < BW_TYPE_COUNT && rank->ranks > 1; type++) {
        uint64_t number = element_of(type, 0.1);
        for (int i = 0; i < COUNT; i++)
            element_set(elements, type, i,
                        i % 2 && i / 2 % rank->ranks == rank->rank
                            ? element_of(type, -INFINITY) + 1 + (is_float8(type) ? 0 : rank->rank)
                            : number);
        sum_floats(&buffer, COUNT, type, BYWAY_AVERAGE, elements);
        for (int i = 0; i < COUNT; i++)
            CHECK(element_get(elements, type, i) == (i % 2 ? element_of(type, NAN) : number));
    }
    buffer_free(&buffer);
}

/* One rank has a number so large that adding 1 to it in its own type changes nothing. Where all
 * pairs have the same path, up to 8 ranks sum this little in one step. */
void short_floats_are_summed_in_32_bits(struct rank *rank)
{
    static const struct {
        byway_type type;
        double large;
    } ways[] = {{BYWAY_FLOAT16, 2048},
                {BYWAY_BFLOAT16, 256},
                {BYWAY_FLOAT8_E4M3, 16},
                {BYWAY_FLOAT8_E5M2, 8}};
    uint16_t elements[1000];
    struct buffer buffer = buffer_make(rank, best_memory(rank), sizeof elements, 0);
    int32_t several_steps = rank->ranks > 8;
    for (int peer = 0; peer < rank->ranks; peer++)
        several_steps |= peer != rank->rank &&
                         path_to(rank, peer) != path_to(rank, (rank->rank + 1) % rank->ranks);
    sum_floats(&buffer, 1, BYWAY_INT32, BYWAY_MAX, &several_steps);
    for (size_t k = 0; k < BW_COUNT(ways) && !several_steps; k++) {
        for (size_t i = 0; i < BW_COUNT(elements); i++)
            element_set(
                elements, ways[k].type, i,
                element_of(ways[k].type, (int)i % rank->ranks == rank->rank ? ways[k].large : 1));
        sum_floats(&buffer, BW_COUNT(elements), ways[k].type, BYWAY_SUM, elements);
        for (size_t i = 0; i < BW_COUNT(elements); i++)
            CHECK(element_get(elements, ways[k].type, i) ==
                  element_of(ways[k].type, ways[k].large + rank->ranks - 1));
    }
    buffer_free(&buffer);
}

/* The order of the operands decides only which zero is the larger or the smaller. */
void every_pair_of_8_bit_floats(struct rank *rank)
{
    uint8_t elements[1 << 16];
    if (rank->ranks != 2)
        return;
    struct buffer buffer = buffer_make(rank, best_memory(rank), sizeof elements, 0);
    for (byway_type type = BYWAY_FLOAT8_E4M3; type <= BYWAY_FLOAT8_E5M2; type++) {
        for (byway_reduction how = BYWAY_SUM; how <= BYWAY_AVERAGE; how++) {
            for (size_t i = 0; i < sizeof elements; i++)
                elements[i] = i >> 8 * rank->rank;
            sum_floats(&buffer, sizeof elements, type, how, elements);
            for (size_t i = rank->rank; i < sizeof elements; i += 2)
                CHECK(elements[i] == element_combine(type, how, i % 256, i / 256) ||
                      elements[i] == element_combine(type, how, i / 256, i % 256));
        }
    }
    buffer_free(&buffer);
}

void other_memory_and_no_stream(struct rank *rank)
{
    static const struct {
        enum memory memory;
        bool on_stream;
    } ways[] = {{HOST, true}, {HOST, false}, {DEVICE, false}, {VIRTUAL, true}, {MANAGED, true}};
    for (size_t k = 0; k < BW_COUNT(ways); k++) {
        if (!has_memory(rank, ways[k].memory))
            continue;
        struct buffer buffer = buffer_make(rank, ways[k].memory, ARENA_FOR(100000), 0);
        byway_op_options none = BYWAY_OP_OPTIONS_INIT;
        EACH_COLLECTIVE (operation) {
            struct trial trial =
                trial_drawn(operation, rank->ranks, operation % 2 ? 100000 : 500, next_seed(rank));
            /* A rank whose uneven blocks are all empty shows its kind of memory by its stream. */
            bool stream = ways[k].on_stream ||
                          (operation == BYWAY_ALL_TO_ALL_UNEVEN && ways[k].memory != HOST);
            act_out(&trial, &buffer, stream ? rank->on_stream : none);
        }
        buffer_free(&buffer);
    }
}

void a_factor_in_device_memory(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, DEVICE, ARENA_FOR(50000), 0);
    struct buffer factor = buffer_make(rank, DEVICE, sizeof(uint64_t), 0);
    byway_op_options options = rank->on_stream;
    options.factor = factor.data;
    for (size_t bytes = 5; bytes <= 50000; bytes *= 100) {
        struct trial trial = trial_drawn(BYWAY_ALL_REDUCE, rank->ranks, bytes, next_seed(rank));
        uint64_t element = sample_factor(trial.type, rank->rank);
        trial.how = BYWAY_PREMULTIPLIED_SUM;
        buffer_write(&factor, &element, sizeof element);
        act_out(&trial, &buffer, options);
    }
    buffer_free(&factor);
    buffer_free(&buffer);
}

/* First every rank's buffer is registered, and then only some. */
static void try_registered(struct rank *rank, size_t bytes)
{
    struct buffer buffer = buffer_make(rank, DEVICE, ARENA_FOR(bytes), 0);
    struct buffer plain = buffer_make(rank, DEVICE, ARENA_FOR(bytes), 0);
    byway_memory *memory = buffer_register(&buffer);
    for (int round = 0; round < 3; round++) {
        for (byway_operation operation = BYWAY_ALL_REDUCE; operation <= BYWAY_REDUCE_SCATTER;
             operation++) {
            struct trial trial = trial_drawn(operation, rank->ranks, bytes, next_seed(rank));
            trial.placing = round;
            trial.how = round < 2 ? BYWAY_SUM : trial.how;
            act_out(&trial, round == 2 && rank->rank % 3 == 1 ? &plain : &buffer, rank->on_stream);
        }
    }
    buffer_deregister(&buffer, memory);
    buffer_free(&plain);
    buffer_free(&buffer);
}

void registered_buffers(struct rank *rank)
{
    try_registered(rank, 3 * BW_MIB);
}

/* Kernels then merge their chunks, and the next call must find the FIFOs where it expects. */
void long_registered_buffers(struct rank *rank)
{
    try_registered(rank, (size_t)rank->ranks * 17 * BW_MIB);
    try_registered(rank, 3 * BW_MIB);
}

/* In place, since the two ranks need 8 GiB as it is. */
void past_4_gib(struct rank *rank)
{
    size_t bytes = 4 * BW_GIB + 4 * BW_MIB + 8;
    struct buffer buffer = buffer_make(rank, best_memory(rank), bytes, 0);
    byway_request request;
    buffer_fill(&buffer, 1 + rank->rank);
    act_ready(rank);
    CHECK_OK(byway_broadcast(rank->group, buffer.data, buffer.data, bytes, BYWAY_UINT8, 1,
                             &rank->on_stream, NULL));
    CHECK_OK(byway_all_reduce(rank->group, buffer.data, buffer.data, bytes, BYWAY_UINT8, BYWAY_MAX,
                              &rank->on_stream, &request));
    CHECK_OK(byway_wait(request));
    buffer_check_part(&buffer, 0, bytes, 2);
    buffer_free(&buffer);
}
