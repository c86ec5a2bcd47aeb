/* The CPU's arithmetic, in every instruction set that this machine has, on any bits at all. */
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

#define ROOM 1024
#define UNTOUCHED 0x5a

static uint64_t drawn;
static char operands[BW_FAN][ROOM + 16];
static char results[BW_FAN][ROOM + 16];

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
    for (unsigned k = 0; k < BW_FAN; k++) {
        char *operand = operands[k] + draw(2) * size;
        for (size_t i = 0; k < task.operand_count && i < bytes / size; i++)
            element_set(operand, type, i, draw_element(type));
        task.operands[k] = (uintptr_t)operand;
        task.results[k] = (uintptr_t)(results[k] + draw(2) * size);
    }
    return task;
}

static uint64_t expected(const struct bw_task *task, size_t index)
{
    const struct bw_arithmetic *how = &task->arithmetic;
    bool widens = is_float(how->type) && byway_type_bytes(how->type) == 2 && how->combine == BW_ADD;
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
    return widens ? element_of(how->type, value_of(held, result)) : result;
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

static void check_any_lengths(void (*combine)(const struct bw_task *), int repeats)
{
    EACH_TYPE (type) {
        size_t size = byway_type_bytes(type);
        for (int i = 0; i < repeats; i++)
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
        for (int i = 0; i < 300; i++) {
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
        for (int round = 0; round < 300 && is_float(type); round++) {
            struct bw_task task = draw_average(type);
            double roundings = byway_type_bytes(type) == 2 ? 0.501 : task.operand_count / 2.0 + 1;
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
        cmocka_unit_test(the_callers_mode_changes_nothing_and_is_kept),
        cmocka_unit_test(finds_the_first_nan_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
