/* The CPU's arithmetic, in every instruction set that this machine has, on any bits at all; and the
 * kernels' source, which must give the same bits. */
#include <fenv.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "tests/collectives/reference.h"

#include <cmocka.h>

#include "base/util.h"
#include "device/combine.h"
#include "device/combine/sets.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

/* A target for the kernels. Unlike the simulator's, its blocks have several threads, which can run
 * one after another since the arithmetic has no barrier, and it fuses products as GPUs do. */
#define THREADS 3U
static unsigned thread;

typedef unsigned int vector16 __attribute__((vector_size(16), may_alias));
#define GLOBAL
#define SHARED
#define INLINE static inline
#define OUTLINE static
#define UNROLL
#define EACH_THREAD(i, count) for (unsigned(i) = thread; (i) < (count); (i) += THREADS)
#define EACH_HELD(k, depth) for (unsigned(k) = 0; (k) < (depth); (k)++)
#define thread_index() thread
#define thread_count() THREADS
#define readable(address, bytes) ((void *)(uintptr_t)(address))
#define writable readable
#define written(address, bytes) ((void)0)
#define lesser bw_min
#define multiply_add fmaf

// clang-format off
#include "device/kernels/arithmetic.cl"
#include "device/kernels/sums.cl"
#include "device/kernels/task.cl"
// clang-format on

#define ROOM 1024
#define UNTOUCHED 0x5a

static uint64_t drawn;
static _Alignas(16) char operands[BW_FAN][ROOM + 16];
static _Alignas(16) char results[BW_FAN][ROOM + 16];

static uint64_t draw(uint64_t below)
{
    return scramble(drawn++) % below;
}

/* Often a small number, a zero, a denormal, an infinity or a NaN. */
static uint64_t draw_element(byway_type type)
{
    static const double values[] = {0, -0.0, 1, -1, 3, 0.1, 65504, INFINITY, -INFINITY, NAN};
    uint64_t bits = scramble(drawn++);
    uint64_t kind = draw(4);
    if (kind == 0 && is_float(type))
        return element_of(type, values[draw(BW_COUNT(values))]);
    bits = kind == 1 ? bits % 100 : bits;
    return element_get(&bits, type, 0);
}

static struct bw_task draw_task(byway_type type, size_t bytes)
{
    size_t size = byway_type_bytes(type);
    struct bw_task task = {
        .bytes = bytes,
        .operand_count = 1 + draw(draw(2) ? 3 : BW_FAN),
        .result_count = 1 + draw(BW_FAN),
        .for_peers = draw(2) ? draw(256) : 0,
        .arithmetic = {.factor = draw_element(type), .type = type, .combine = draw(4)},
    };
    task.scaled = draw(2) ? 0 : 1 + draw(task.operand_count);
    memset(results, UNTOUCHED, sizeof results);
    size_t skew = draw(2) * size;
    for (unsigned k = 0; k < BW_FAN; k++) {
        char *operand = operands[k] + draw(2) * skew;
        for (size_t i = 0; k < task.operand_count && i < bytes / size; i++)
            element_set(operand, type, i, draw_element(type));
        task.operands[k] = (uintptr_t)operand;
        task.results[k] = (uintptr_t)(results[k] + draw(2) * skew);
    }
    return task;
}

static uint64_t expected(const struct bw_task *task, size_t index)
{
    const struct bw_arithmetic *how = &task->arithmetic;
    bool widens = is_float(how->type) && byway_type_bytes(how->type) <= 2 && how->combine == BW_ADD;
    byway_type held = widens ? BYWAY_FLOAT32 : how->type;
    uint64_t result = 0;
    for (unsigned k = 0; k < task->operand_count; k++) {
        uint64_t next = element_get((void *)(uintptr_t)task->operands[k], how->type, index);
        if (task->scaled == k + 1)
            next = element_combine(how->type, BYWAY_PRODUCT, next, how->factor);
        if (widens)
            next = element_of(held, value_of(how->type, next));
        result = k ? element_combine(held, how->combine, result, next) : next;
    }
    if (task->operand_count == 1 && !task->scaled) /* a copy keeps a NaN's bits */
        return element_get((void *)(uintptr_t)task->operands[0], how->type, index);
    return widens ? result_of(how->type, value_of(held, result)) : result;
}

static void check_task(struct bw_task task, void (*combine)(const struct bw_task *))
{
    byway_type type = task.arithmetic.type;
    char wanted[ROOM];
    for (size_t i = 0; i < task.bytes / byway_type_bytes(type); i++)
        element_set(wanted, type, i, expected(&task, i));
    unsigned in_place = draw(2 * BW_FAN);
    if (in_place < task.operand_count)
        task.results[0] = task.operands[in_place];
    uint64_t factor = task.arithmetic.factor;
    if (draw(2)) {
        task.arithmetic.factor = 0;
        task.arithmetic.factor_at = (uintptr_t)&factor;
    }
    combine(&task);
    for (unsigned k = 0; k < task.result_count; k++) {
        const char *result = (char *)(uintptr_t)task.results[k];
        assert_memory_equal(result, wanted, task.bytes);
        assert_true((!k && in_place < task.operand_count) || result[task.bytes] == UNTOUCHED);
    }
}

/* A task of 8-bit floats has many elements, and they have few values. */
static int rounds_for(byway_type type, int usual)
{
    return is_float8(type) ? usual / 5 : usual;
}

static void check_any_lengths(void (*combine)(const struct bw_task *), int repeats)
{
    EACH_TYPE (type) {
        size_t size = byway_type_bytes(type);
        for (int i = 0; i < rounds_for(type, repeats); i++)
            check_task(draw_task(type, draw(ROOM / size) * size), combine);
    }
}

static void agrees_with_the_reference(void **state)
{
    (void)state;
    check_any_lengths(bw_combine, 300);
}

static void so_do_the_plain_loops(void **state)
{
    (void)state;
    EACH_TYPE (type) {
        for (int i = 0; i < rounds_for(type, 300); i++) {
            struct bw_task task = draw_task(type, ROOM);
            task.scaled |= task.operand_count == 1;
            check_task(task, bw_plain_loops[type].combine);
        }
    }
}

/* Operands that are often all equal, with weights that are often all 1. */
static struct bw_task draw_average(byway_type type)
{
    struct bw_task task = {.bytes = ROOM,
                           .operand_count = 2 + draw(BW_FAN - 1),
                           .result_count = 1,
                           .arithmetic = {.type = type, .combine = BW_AVERAGE},
                           .results = {(uintptr_t)results[0]}};
    unsigned heaviest = draw(2) ? 1 : 65536 / task.operand_count;
    uint64_t seed = draw(1000);
    for (unsigned k = 0; k < task.operand_count; k++) {
        task.operands[k] = (uintptr_t)operands[k];
        task.weights[k] = 1 + draw(heaviest);
        for (size_t i = 0; i < ROOM / byway_type_bytes(type); i++)
            element_set(operands[k], type, i,
                        draw(50) ? sample(type, BYWAY_AVERAGE, seed, (int)k, i)
                                 : draw_element(type));
    }
    return task;
}

static void averages_of_floats_are_right_and_alike_in_every_set(void **state)
{
    (void)state;
    EACH_TYPE (type) {
        for (int round = 0; round < rounds_for(type, 300) && is_float(type); round++) {
            struct bw_task task = draw_average(type);
            /* The products together, and each sum, can err by a unit of the result. */
            double roundings = byway_type_bytes(type) <= 2 ? 0.501 : task.operand_count + 0.5;
            bw_combine(&task);
            for (size_t i = 0; i < ROOM / byway_type_bytes(type); i++) {
                uint64_t elements[BW_FAN];
                for (unsigned k = 0; k < task.operand_count; k++)
                    elements[k] = element_get(operands[k], type, i);
                assert_true(is_average(type, element_get(results[0], type, i), elements,
                                       task.weights, task.operand_count, roundings));
            }
            task.results[0] = (uintptr_t)results[1];
            bw_plain_loops[type].combine(&task);
            assert_memory_equal(results[0], results[1], ROOM);
        }
    }
}

/* Two blocks share the task. */
static void combine_in_blocks(const struct bw_task *task)
{
    unsigned cut = draw(task->bytes / 8 + 1) * 8;
    for (thread = 0; thread < THREADS; thread++) {
        block_reduce(task, 0, cut);
        block_reduce(task, cut, task->bytes - cut);
    }
}

static void combine_in_vectors(const struct bw_task *task)
{
    for (unsigned at = 0; at < task->bytes; at += 16) {
        unsigned some = bw_min(task->bytes - at, 16);
        vector16 loaded[BW_FAN];
        memset(loaded, UNTOUCHED, sizeof loaded);
        for (unsigned k = 0; k < task->operand_count; k++)
            loaded[k] = load_some(readable(task->operands[k] + at, some), some);
        scale_operand(task, loaded, factors_of(task));
        vector16 result = combine_vectors(task, loaded);
        for (unsigned k = 0; k < task->result_count; k++)
            store_some(writable(task->results[k] + at, some), some, result);
    }
}

static void kernels_agree_with_the_reference(void **state)
{
    (void)state;
    check_any_lengths(combine_in_blocks, 1000);
    check_any_lengths(combine_in_vectors, 300);
}

/* The kernel's first result is left out, and its second must be the CPU's. */
static void check_against_the_cpu(struct bw_task task)
{
    memset(results, UNTOUCHED, sizeof results);
    task.result_count = 1;
    task.results[0] = (uintptr_t)results[0];
    bw_combine(&task);
    if (!task.scaled) {
        task.results[0] = (uintptr_t)results[2];
        combine_in_vectors(&task);
        assert_memory_equal(results[0], results[2], sizeof results[0]);
    }
    task.result_count = 2;
    task.results[0] = 0;
    task.results[1] = (uintptr_t)results[1];
    combine_in_blocks(&task);
    assert_memory_equal(results[0], results[1], sizeof results[0]);
}

/* Every element has about the same exponent, so that whole tiles are finite, or are subnormal. */
static void fill_with_like_floats(void)
{
    uint32_t exponent = draw(2) ? draw(3) : draw(254);
    for (unsigned k = 0; k < BW_FAN; k++)
        for (size_t i = 0; i < ROOM / 4; i++)
            element_set(operands[k], BYWAY_FLOAT32, i,
                        draw(2) << 31 | ((exponent << 23) + draw(1 << 24)));
}

/* Makes each operand but the scaled one the sum of as many equal integers as its weight. */
static void fill_with_partial_sums(const struct bw_task *task)
{
    size_t size = BW_TYPE_BYTES(task->arithmetic.type);
    size_t wide = size * BW_WIDENING(task->arithmetic.type);
    unsigned spare = 64 - 8 * size;
    for (unsigned k = 0; k < task->operand_count; k++) {
        for (size_t i = 0; k + 1 != task->scaled && i < task->bytes / size; i++) {
            uint64_t bits = scramble(drawn++);
            __int128 sum = task->arithmetic.type % 2 ? (__int128)(bits >> spare)
                                                     : (__int128)((int64_t)bits >> spare);
            sum *= task->weights[k];
            memcpy(operands[k] + i * wide, &sum, wide);
        }
    }
}

static void kernels_average_as_the_cpu_does(void **state)
{
    (void)state;
    EACH_TYPE (type) {
        for (int round = 0; round < rounds_for(type, 1000); round++) {
            struct bw_task task = draw_average(type);
            size_t size = byway_type_bytes(type);
            task.bytes = draw(ROOM / size / (is_float(type) ? 1 : BW_WIDENING(type))) * size;
            if (!is_float(type)) {
                task.scaled = 1 + draw(task.operand_count);
                task.divides = draw(2);
                for (unsigned k = 0; k < task.operand_count; k++)
                    task.arithmetic.divisor += task.weights[k];
                fill_with_partial_sums(&task);
            }
            check_against_the_cpu(task);
            if (type != BYWAY_FLOAT32)
                continue;
            for (unsigned k = 0; k < BW_FAN && round % 2; k++)
                task.weights[k] = 1 + draw(20);
            fill_with_like_floats();
            check_against_the_cpu(task);
        }
    }
}

static void combine_plainly(const struct bw_task *task)
{
    bw_plain_loops[task->arithmetic.type].combine(task);
}

/* These are what the formats' standard and CUDA's saturating conversions give. */
static void the_reference_knows_8_bit_floats(void **state)
{
    static const struct {
        double value;
        uint8_t e4m3, e5m2;
    } known[] = {{1, 0x38, 0x3c},       {-0.0, 0x80, 0x80},    {0x1p-9, 0x01, 0x18},
                 {0x1p-10, 0x00, 0x14}, {0x1p-16, 0x00, 0x01}, {17, 0x58, 0x4c},
                 {19, 0x5a, 0x4d},      {448, 0x7e, 0x5f},     {480, 0x7e, 0x60},
                 {57344, 0x7e, 0x7b},   {-1e5, 0xfe, 0xfb},    {INFINITY, 0x7e, 0x7b},
                 {NAN, 0x7f, 0x7f}};
    (void)state;
    for (size_t i = 0; i < BW_COUNT(known); i++) {
        assert_int_equal(result_of(BYWAY_FLOAT8_E4M3, known[i].value), known[i].e4m3);
        assert_int_equal(result_of(BYWAY_FLOAT8_E5M2, known[i].value), known[i].e5m2);
    }
}

static void check_every_pair(byway_type type, byway_reduction how)
{
    void (*const ways[])(const struct bw_task *) = {bw_combine, combine_plainly, combine_in_blocks};
    const struct bw_task task = {.bytes = 256,
                                 .operand_count = 2,
                                 .result_count = 1,
                                 .arithmetic = {.type = type, .combine = how},
                                 .weights = {1, 1},
                                 .operands = {(uintptr_t)operands[0], (uintptr_t)operands[1]},
                                 .results = {(uintptr_t)results[0]}};
    for (unsigned a = 0; a < 256; a++) {
        uint8_t wanted[256];
        for (unsigned b = 0; b < 256; b++) {
            element_set(operands[0], type, b, a);
            element_set(operands[1], type, b, b);
            wanted[b] = element_combine(type, how, a, b);
        }
        for (size_t k = 0; k < BW_COUNT(ways); k++) {
            memset(results[0], UNTOUCHED, sizeof wanted);
            ways[k](&task);
            assert_memory_equal(results[0], wanted, sizeof wanted);
        }
    }
}

static void every_pair_of_8_bit_floats_is_exact(void **state)
{
    (void)state;
    for (byway_reduction how = BYWAY_SUM; how <= BYWAY_AVERAGE; how++) {
        check_every_pair(BYWAY_FLOAT8_E4M3, how);
        check_every_pair(BYWAY_FLOAT8_E5M2, how);
    }
}

static void combine_in_another_mode(const struct bw_task *task)
{
    fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040); /* denormals are zero, going in and coming out */
    bw_combine(task);
    assert_int_equal(_mm_getcsr() & 0xe040, 0xc040);
#else
    bw_combine(task);
    assert_int_equal(fegetround(), FE_UPWARD);
#endif
    fesetenv(FE_DFL_ENV);
}

static void the_callers_mode_changes_nothing_and_is_kept(void **state)
{
    (void)state;
    check_any_lengths(combine_in_another_mode, 60);
}

static void finds_the_first_nan_and_nothing_else(void **state)
{
    (void)state;
    EACH_TYPE (type) {
        size_t count = ROOM / byway_type_bytes(type) - 3;
        uint64_t sign = UINT64_C(1) << (8 * byway_type_bytes(type) - 1);
        uint64_t infinity = is_float(type) ? element_of(type, INFINITY) : sign - 2;
        for (size_t i = 0; i < count; i++)
            element_set(operands[0], type, i, infinity | (i % 2 ? sign : 0));
        assert_int_equal(bw_find_nan(operands[0], count, (enum bw_type)type), count);
        for (size_t i = count; i--;) {
            element_set(operands[0], type, i, (infinity + 1) | (i % 2 ? sign : 0));
            assert_int_equal(bw_find_nan(operands[0], count, (enum bw_type)type),
                             is_float(type) ? i : count);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_the_reference),
        cmocka_unit_test(so_do_the_plain_loops),
        cmocka_unit_test(averages_of_floats_are_right_and_alike_in_every_set),
        cmocka_unit_test(kernels_agree_with_the_reference),
        cmocka_unit_test(kernels_average_as_the_cpu_does),
        cmocka_unit_test(the_reference_knows_8_bit_floats),
        cmocka_unit_test(every_pair_of_8_bit_floats_is_exact),
        cmocka_unit_test(the_callers_mode_changes_nothing_and_is_kept),
        cmocka_unit_test(finds_the_first_nan_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
