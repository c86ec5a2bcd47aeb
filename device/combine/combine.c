#include "device/combine.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "base/copy.h"
#include "base/util.h"
#include "device/combine/sets.h"

#define COPY_BLOCK (16 * BW_KIB) /* stays in the cache from one result to the next */

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

#define DEFAULT_MODE 0x1f80U /* to nearest, with denormals, and no traps */
#define MODE_BITS 0xffc0U

typedef unsigned float_mode;

static void enter_default_mode(float_mode *callers)
{
    *callers = _mm_getcsr();
    if ((*callers & MODE_BITS) != DEFAULT_MODE)
        _mm_setcsr(DEFAULT_MODE);
}

static void restore_mode(const float_mode *callers)
{
    if ((*callers & MODE_BITS) != DEFAULT_MODE)
        _mm_setcsr(*callers);
}

static const struct bw_loops *choose_loops(void)
{
    unsigned a, b, c, d;
    bool f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    return f16c && __builtin_cpu_supports("avx2") ? bw_avx2_loops : bw_plain_loops;
}

#else
#include <fenv.h>

typedef fenv_t float_mode;

static void enter_default_mode(float_mode *callers)
{
    fegetenv(callers);
    fesetenv(FE_DFL_ENV);
}

static void restore_mode(const float_mode *callers)
{
    fesetenv(callers);
}

static const struct bw_loops *choose_loops(void)
{
    return bw_plain_loops;
}
#endif

static const struct bw_loops *loops_for(unsigned type)
{
    static const struct bw_loops *_Atomic chosen; /* points to constants, so it orders nothing */
    const struct bw_loops *loops = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (!loops) {
        loops = choose_loops();
        atomic_store_explicit(&chosen, loops, memory_order_relaxed);
    }
    return &loops[type];
}

static void *pointer(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

/* Gives part of the task to each result that is not at `from` itself. */
static void spread(const struct bw_task *task, uint64_t at, uint64_t from, uint64_t bytes)
{
    for (unsigned k = 0; k < task->result_count; k++) {
        if (task->results[k] + at == from)
            continue;
        if (task->for_peers >> k & 1)
            bw_copy_to_peer(pointer(task->results[k] + at), pointer(from), bytes);
        else
            bw_copy_short(pointer(task->results[k] + at), pointer(from), bytes);
    }
}

static void copy(const struct bw_task *task)
{
    uint64_t block = task->result_count > 1 ? COPY_BLOCK : task->bytes;
    for (uint64_t at = 0; at < task->bytes; at += block)
        spread(task, at, task->operands[0] + at, bw_min(block, task->bytes - at));
}

/* What is for peers is made elsewhere, a block at a time, and then copied. */
static void combine_units(const struct bw_loops *loops, const struct bw_task *task, uint64_t bytes)
{
    _Alignas(64) char block[COPY_BLOCK];
    struct bw_task part = *task;
    part.bytes = bytes;
    if (!task->for_peers) {
        loops->combine(&part);
        return;
    }
    part.result_count = 1;
    for (uint64_t at = 0; at < bytes; at += COPY_BLOCK) {
        part.bytes = bw_min(bytes - at, COPY_BLOCK);
        for (unsigned k = 0; k < task->operand_count; k++)
            part.operands[k] = task->operands[k] + at;
        part.results[0] = task->for_peers & 1 ? (uintptr_t)block : task->results[0] + at;
        loops->combine(&part);
        spread(task, at, part.results[0], part.bytes);
    }
}

/* What is left after the whole units is padded to one. */
static void combine_rest(const struct bw_loops *loops, const struct bw_task *task, uint64_t at)
{
    size_t bytes = task->bytes - at;
    struct unit {
        _Alignas(32) char bytes[BW_LOOP_UNIT];
    } padded[BW_FAN];
    static const struct unit zeros;
    struct bw_task part; /* field by field, since this is most of a small call's time */
    for (unsigned k = 0; k < task->operand_count; k++) {
        padded[k] = zeros;
        bw_copy_short(padded[k].bytes, pointer(task->operands[k] + at), bytes);
        part.operands[k] = (uintptr_t)&padded[k];
    }
    part.bytes = BW_LOOP_UNIT;
    part.operand_count = task->operand_count;
    part.result_count = 1;
    part.scaled = task->scaled;
    part.arithmetic = task->arithmetic;
    memcpy(part.weights, task->weights, sizeof part.weights);
    part.results[0] = (uintptr_t)&padded[0];
    loops->combine(&part);
    for (unsigned k = 0; k < task->result_count; k++)
        bw_copy_short(pointer(task->results[k] + at), padded[0].bytes, bytes);
}

static __int128 load_integer(uint64_t address, unsigned bytes, bool is_signed)
{
    unsigned __int128 bits = 0;
    unsigned spare = 128 - 8 * bytes;
    bw_copy_short(&bits, pointer(address), bytes);
    return is_signed ? (__int128)(bits << spare) >> spare : (__int128)bits;
}

static void average_integers(const struct bw_task *task)
{
    unsigned type = task->arithmetic.type;
    unsigned size = BW_TYPE_BYTES(type);
    unsigned wide = size * BW_WIDENING(type);
    unsigned kept = task->divides ? size : wide;
    for (uint64_t i = 0; i < task->bytes / size; i++) {
        __int128 sum = 0;
        for (unsigned k = 0; k < task->operand_count; k++)
            sum += task->scaled == k + 1
                       ? load_integer(task->operands[k] + i * size, size, type % 2 == 0)
                       : load_integer(task->operands[k] + i * wide, wide, true);
        if (task->divides)
            sum /= task->arithmetic.divisor;
        for (unsigned k = 0; k < task->result_count; k++)
            bw_copy_short(pointer(task->results[k] + i * kept), &sum, kept);
    }
}

void bw_combine(const struct bw_task *task)
{
    if (task->operand_count == 1 && !task->scaled) {
        copy(task);
        return;
    }
    if (task->arithmetic.combine == BW_AVERAGE && task->scaled) {
        average_integers(task);
        return;
    }
    const struct bw_loops *loops = loops_for(task->arithmetic.type);
    float_mode callers;
    enter_default_mode(&callers);
    uint64_t whole = task->bytes - task->bytes % BW_LOOP_UNIT;
    if (whole)
        combine_units(loops, task, whole);
    if (whole < task->bytes)
        combine_rest(loops, task, whole);
    restore_mode(&callers);
}

uint64_t bw_find_nan(const void *elements, uint64_t count, enum bw_type type)
{
    static const uint64_t before_nans[] = {[BW_FLOAT16] = 0x7c00,
                                           [BW_FLOAT32] = 0x7f800000,
                                           [BW_FLOAT64] = 0x7ff0000000000000,
                                           [BW_BFLOAT16] = 0x7f80,
                                           [BW_FLOAT8_E4M3] = BW_FLOAT8_LAST(BW_FLOAT8_E4M3),
                                           [BW_FLOAT8_E5M2] = BW_FLOAT8_LAST(BW_FLOAT8_E5M2)};
    if (!BW_IS_FLOAT(type))
        return count;
    unsigned size = BW_TYPE_BYTES(type);
    uint64_t all_but_sign = UINT64_MAX >> (65 - 8 * size);
    uint64_t index = loops_for(type)->skim((uintptr_t)elements, count * size) / size;
    for (; index < count; index++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)elements + index * size, size);
        if ((bits & all_but_sign) > before_nans[type])
            break;
    }
    return index;
}
