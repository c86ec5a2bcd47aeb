/*
 * The loops behind combine.h, compiled once for each instruction set. The file that includes this
 * first defines VECTOR, a size in bytes; TARGET, the attribute of every function; and LOOPS, the
 * name of its table. Then it defines widen_half(), narrow_half(), choose() and any().
 *
 * `type` is a constant wherever these functions are inlined, so the switches on it fold.
 */
#include <stdbool.h>
#include <string.h>

#include "device/combine/sets.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define VECTOR_OF(element) element __attribute__((vector_size(VECTOR)))
#define STRIP 4 /* vectors in hand at once */

typedef VECTOR_OF(int8_t) i8s;
typedef VECTOR_OF(uint8_t) u8s;
typedef VECTOR_OF(int16_t) i16s;
typedef VECTOR_OF(int32_t) i32s;
typedef VECTOR_OF(uint32_t) u32s;
typedef VECTOR_OF(int64_t) i64s;
typedef VECTOR_OF(uint64_t) u64s;
typedef VECTOR_OF(float) f32s;
typedef VECTOR_OF(double) f64s;
typedef u32s vector; /* of any type */

/* A vector of 16-bit floats as 32-bit ones, in whatever order is cheapest to undo. */
struct wide {
    f32s part[2];
};

INLINE struct wide widen_half(vector halves);
INLINE vector narrow_half(struct wide wide);

/* Each element of a mask is all ones or all zeros. */
INLINE vector choose(vector mask, vector yes, vector no);
INLINE bool any(vector mask);

INLINE struct wide widen(enum bw_type type, vector v)
{
    return type == BW_FLOAT16 ? widen_half(v)
                              : (struct wide){{(f32s)(v << 16), (f32s)(v & 0xffff0000)}};
}

/* A NaN that comes of bfloat16 operands has no low bits, so rounding leaves it a NaN. */
INLINE vector round_to_brain(f32s value)
{
    vector bits = (vector)value;
    return bits + 0x7fff + (bits >> 16 & 1);
}

INLINE vector narrow(enum bw_type type, struct wide wide)
{
    if (type == BW_FLOAT16)
        return narrow_half(wide);
    return round_to_brain(wide.part[0]) >> 16 | (round_to_brain(wide.part[1]) & 0xffff0000);
}

INLINE bool is_short_float(enum bw_type type)
{
    return type == BW_FLOAT16 || type == BW_BFLOAT16;
}

/* All ones in each element that is a NaN. It works on the bits, so no mode can change it. */
INLINE vector nans(enum bw_type type, vector v)
{
    switch (type) {
    case BW_FLOAT16:
        return (vector)(((i16s)v & 0x7fff) > 0x7c00);
    case BW_BFLOAT16:
        return (vector)(((i16s)v & 0x7fff) > 0x7f80);
    case BW_FLOAT8_E4M3:
    case BW_FLOAT8_E5M2:
        return (vector)(((i8s)v & 0x7f) > (int8_t)BW_FLOAT8_LAST(type));
    case BW_FLOAT32:
        return (vector)(((i32s)v & INT32_MAX) > 0x7f800000);
    case BW_FLOAT64:
        return (vector)(((i64s)v & INT64_MAX) > 0x7ff0000000000000);
    default:
        return (vector){0};
    }
}

/* Processors differ in the NaN that they make. This gives them all every bit but the sign. */
INLINE vector one_nan(enum bw_type type, vector v)
{
    vector all_but_sign = type == BW_FLOAT64   ? (vector)((i64s){0} + INT64_MAX)
                          : type == BW_FLOAT32 ? (vector){0} + INT32_MAX
                                               : (vector){0} + 0x7fff7fff;
    return choose(nans(type, v), all_but_sign, v);
}

/* Sums and products wrap, so they are made unsigned. */
#define OPERATE(ordered, wrapping)                                                              \
    (combine == BW_ADD        ? (vector)((wrapping)a + (wrapping)b)                             \
     : combine == BW_MULTIPLY ? (vector)((wrapping)a * (wrapping)b)                             \
     : combine == BW_LARGER   ? choose((vector)((ordered)a > (ordered)b) | nans(type, a), a, b) \
                              : choose((vector)((ordered)a < (ordered)b) | nans(type, a), a, b))

INLINE vector operate_plainly(enum bw_type type, enum bw_operator combine, vector a, vector b)
{
    switch (type) {
    case BW_INT8:
        return OPERATE(i8s, u8s);
    case BW_UINT8:
        return OPERATE(u8s, u8s);
    case BW_INT32:
        return OPERATE(i32s, u32s);
    case BW_UINT32:
        return OPERATE(u32s, u32s);
    case BW_INT64:
        return OPERATE(i64s, u64s);
    case BW_UINT64:
        return OPERATE(u64s, u64s);
    case BW_FLOAT64:
        return OPERATE(f64s, f64s);
    default:
        return OPERATE(f32s, f32s);
    }
}

INLINE vector operate(enum bw_type type, enum bw_operator combine, vector a, vector b)
{
    if (!is_short_float(type))
        return operate_plainly(type, combine, a, b);
    struct wide x = widen(type, a);
    struct wide y = widen(type, b);
    x.part[0] = (f32s)operate_plainly(BW_FLOAT32, combine, (vector)x.part[0], (vector)y.part[0]);
    x.part[1] = (f32s)operate_plainly(BW_FLOAT32, combine, (vector)x.part[1], (vector)y.part[1]);
    return narrow(type, x);
}

INLINE vector spread_factor(enum bw_type type, const struct bw_arithmetic *how)
{
    uint64_t word = how->factor;
    if (how->factor_at)
        memcpy(&word, (const void *)(uintptr_t)how->factor_at, BW_TYPE_BYTES(type));
    for (unsigned bits = 8 * BW_TYPE_BYTES(type); bits < 64; bits *= 2) {
        word &= (UINT64_C(1) << bits) - 1;
        word |= word << bits;
    }
    return (vector)((u64s){0} + word);
}

INLINE vector load(uint64_t address)
{
    vector v;
    memcpy(&v, (const void *)(uintptr_t)address, sizeof v);
    return v;
}

INLINE void store(uint64_t address, vector v)
{
    memcpy((void *)(uintptr_t)address, &v, sizeof v);
}

#define UNROLLED(i, count) _Pragma("GCC unroll 4") for (unsigned(i) = 0; (i) < (count); (i)++)

INLINE void fold(enum bw_type type, enum bw_operator combine, vector *held, const vector *next)
{
    UNROLLED (i, STRIP)
        held[i] = operate(type, combine, held[i], next[i]);
}

INLINE void fold_by(enum bw_type type, unsigned combine, vector *held, const vector *next)
{
    if (combine == BW_ADD)
        fold(type, BW_ADD, held, next);
    else if (combine == BW_MULTIPLY)
        fold(type, BW_MULTIPLY, held, next);
    else if (combine == BW_LARGER)
        fold(type, BW_LARGER, held, next);
    else
        fold(type, BW_SMALLER, held, next);
}

INLINE void fetch(enum bw_type type, const struct bw_task *task, unsigned operand, uint64_t at,
                  vector factor, vector *strip)
{
    UNROLLED (i, STRIP)
        strip[i] = load(task->operands[operand] + at + i * VECTOR);
    if (task->scaled == operand + 1)
        UNROLLED (i, STRIP)
            strip[i] = operate(type, BW_MULTIPLY, strip[i], factor);
}

/* In these two, only 16-bit floats need the second part. */
#define BY_SCALAR(sum, operator, scalar)                                         \
    (type == BW_FLOAT64                                                          \
         ? (struct wide){{(f32s)((f64s)(sum).part[0] operator(double)(scalar))}} \
         : (struct wide){{(sum).part[0] operator(scalar), (sum).part[1] operator(scalar)}})

INLINE struct wide add_terms(enum bw_type type, struct wide a, struct wide b)
{
    if (type == BW_FLOAT64)
        return (struct wide){{(f32s)((f64s)a.part[0] + (f64s)b.part[0])}};
    return (struct wide){{a.part[0] + b.part[0], a.part[1] + b.part[1]}};
}

/* The weights as an average multiplies by them. */
struct weights {
    float each[BW_FAN];
    float total;
    float reciprocal;
    bool multiplies; /* the total is a power of two, so the reciprocal is exact */
};

INLINE struct weights weights_of(const struct bw_task *task, float scale)
{
    struct weights weights = {0};
    unsigned total = 0;
    for (unsigned k = 0; k < task->operand_count; k++) {
        weights.each[k] = (float)task->weights[k] * scale;
        total += task->weights[k];
    }
    weights.total = (float)total * scale;
    weights.reciprocal = 1 / weights.total;
    weights.multiplies = !(total & (total - 1));
    return weights;
}

INLINE void add_short_floats(enum bw_type type, const struct bw_task *task, uint64_t at,
                             vector factor, vector *held)
{
    struct wide sums[STRIP];
    fetch(type, task, 0, at, factor, held);
    UNROLLED (i, STRIP)
        sums[i] = widen(type, held[i]);
    for (unsigned k = 1; k < task->operand_count; k++) {
        fetch(type, task, k, at, factor, held);
        UNROLLED (i, STRIP)
            sums[i] = add_terms(type, sums[i], widen(type, held[i]));
    }
    UNROLLED (i, STRIP)
        held[i] = narrow(type, sums[i]);
}

/* Without `weighs`, every weight is 1. */
INLINE struct wide weigh(enum bw_type type, bool weighs, vector v, float weight)
{
    struct wide terms = is_short_float(type) ? widen(type, v) : (struct wide){{(f32s)v}};
    return weighs ? BY_SCALAR(terms, *, weight) : terms;
}

INLINE vector same_bits(enum bw_type type, vector a, vector b)
{
    return type == BW_FLOAT64 ? (vector)((u64s)a == (u64s)b) : (vector)(a == b);
}

INLINE void average_once(enum bw_type type, bool weighs, const struct bw_task *task, uint64_t at,
                         const struct weights *weights, vector *held)
{
    struct wide sums[STRIP];
    vector equal[STRIP];
    UNROLLED (i, STRIP) {
        vector next = load(task->operands[1] + at + i * VECTOR);
        held[i] = load(task->operands[0] + at + i * VECTOR);
        sums[i] = add_terms(type, weigh(type, weighs, held[i], weights->each[0]),
                            weigh(type, weighs, next, weights->each[1]));
        equal[i] = same_bits(type, held[i], next);
    }
    for (unsigned k = 2; k < task->operand_count; k++) {
        UNROLLED (i, STRIP) {
            vector next = load(task->operands[k] + at + i * VECTOR);
            sums[i] = add_terms(type, sums[i], weigh(type, weighs, next, weights->each[k]));
            equal[i] &= same_bits(type, held[i], next);
        }
    }
    if (is_short_float(type) || weights->multiplies)
        UNROLLED (i, STRIP)
            sums[i] = BY_SCALAR(sums[i], *, weights->reciprocal);
    else
        UNROLLED (i, STRIP)
            sums[i] = BY_SCALAR(sums[i], /, weights->total);
    UNROLLED (i, STRIP)
        held[i] = is_short_float(type) ? narrow(type, sums[i])
                                       : choose(equal[i], held[i], (vector)sums[i].part[0]);
}

/* All ones in each element of 32 or 64 bits that is infinite or a NaN. */
INLINE vector not_finite(enum bw_type type, vector v)
{
    const int64_t exponent = 0x7ff0000000000000;
    if (type == BW_FLOAT64)
        return (vector)(((i64s)v & exponent) == exponent);
    return (vector)((v & 0x7f800000) == 0x7f800000);
}

/* One test of the strip's sum is cheaper than one of each vector. */
INLINE bool may_not_be_finite(enum bw_type type, const vector *held)
{
    vector sum = held[0];
    UNROLLED (i, STRIP - 1)
        sum = operate_plainly(type, BW_ADD, sum, held[i + 1]);
    return any(not_finite(type, sum));
}

INLINE void store_strip(const struct bw_task *task, uint64_t at, const vector *held)
{
    for (unsigned k = 0; k < task->result_count; k++) {
        uint64_t result = task->results[k] + at;
        UNROLLED (i, STRIP)
            store(result + i * VECTOR, held[i]);
    }
}

INLINE void average_strips(enum bw_type type, bool weighs, const struct bw_task *task)
{
    const struct weights usual = weights_of(task, is_short_float(type) ? BW_SHRINK : 1);
    for (uint64_t at = 0; at < task->bytes; at += STRIP * VECTOR) {
        vector held[STRIP], again[STRIP];
        average_once(type, weighs, task, at, &usual, held);
        if (is_short_float(type)) {
            UNROLLED (i, STRIP)
                held[i] = one_nan(type, held[i]);
        } else if (may_not_be_finite(type, held)) {
            const struct weights shrunk = weights_of(task, BW_SHRINK);
            average_once(type, true, task, at, &shrunk, again);
            UNROLLED (i, STRIP)
                held[i] = choose(not_finite(type, held[i]), one_nan(type, again[i]), held[i]);
        }
        store_strip(task, at, held);
    }
}

INLINE void average_floats(enum bw_type type, const struct bw_task *task)
{
    bool weighs = is_short_float(type);
    for (unsigned k = 0; k < task->operand_count; k++)
        weighs |= task->weights[k] != 1;
    if (weighs)
        average_strips(type, true, task);
    else
        average_strips(type, false, task);
}

/* Widens the low byte of each lane. */
INLINE f32s widen_float8(enum bw_type type, vector v)
{
    const unsigned fraction = BW_FLOAT8_FRACTION(type);
    const float least = 1.0F / (float)(1U << (BW_FLOAT8_BIAS(type) + fraction - 1));
    i32s size = (i32s)v & 0x7f;
    vector subnormal = (vector)(__builtin_convertvector(size, f32s) * least);
    vector normal = ((vector)size << (23 - fraction)) + ((127 - BW_FLOAT8_BIAS(type)) << 23);
    vector special = (vector)(size > (type == BW_FLOAT8_E4M3 ? 0x7e : 0x7b)) & 0x7f800000;
    return (f32s)(choose((vector)(size < 1 << fraction), subnormal, normal) | special |
                  (v & 0x80) << 24);
}

/* It saturates. The last bit of `anchor` is worth a subnormal's, so adding it rounds one. */
INLINE vector narrow_float8(enum bw_type type, f32s value)
{
    const int dropped = 23 - BW_FLOAT8_FRACTION(type);
    const int least_normal = (128 - BW_FLOAT8_BIAS(type)) << 23;
    const i32s anchor = (i32s){0} + (least_normal + (dropped << 23));
    const i32s most = (i32s)((f32s){0} + BW_FLOAT8_MAX(type));
    i32s given = (i32s)value & INT32_MAX;
    i32s size = (i32s)choose((vector)(given < most), (vector)given, (vector)most);
    i32s subnormal = (i32s)((f32s)size + (f32s)anchor) - anchor;
    i32s rebiased = size - (least_normal - (1 << 23));
    i32s normal = (rebiased + ((1 << (dropped - 1)) - 1) + (size >> dropped & 1)) >> dropped;
    vector number = choose((vector)(size < least_normal), (vector)subnormal, (vector)normal);
    return choose(nans(BW_FLOAT32, (vector)value), (vector){0} + 0x7f,
                  number | ((vector)value >> 24 & 0x80));
}

/* One operation on widened 8-bit floats, rounded to their type. */
INLINE f32s operate_float8(enum bw_type type, enum bw_operator combine, f32s a, f32s b)
{
    f32s exact = (f32s)operate_plainly(BW_FLOAT32, combine, (vector)a, (vector)b);
    return widen_float8(type, narrow_float8(type, exact));
}

/* Combines byte number `byte` of each lane, and leaves the result in the lane's low byte. */
INLINE vector combine_float8_byte(enum bw_type type, const struct bw_task *task, uint64_t at,
                                  unsigned byte, f32s factor, const struct weights *weights)
{
    const unsigned combine = task->arithmetic.combine;
    f32s held = {0};
    for (unsigned k = 0; k < task->operand_count; k++) {
        f32s next = widen_float8(type, load(task->operands[k] + at) >> 8 * byte);
        if (task->scaled == k + 1)
            next = operate_float8(type, BW_MULTIPLY, next, factor);
        if (combine == BW_AVERAGE)
            next *= weights->each[k];
        if (!k)
            held = next;
        else if (combine == BW_ADD || combine == BW_AVERAGE)
            held += next;
        else
            held = operate_float8(type, combine, held, next);
    }
    if (combine != BW_AVERAGE)
        return narrow_float8(type, held);
    /* The infinity follows the largest finite e5m2. */
    vector infinite = (vector)((vector)held << 1 == 0xff000000) & 1;
    return narrow_float8(type, held * weights->reciprocal) + infinite;
}

INLINE void combine_float8(enum bw_type type, const struct bw_task *task)
{
    const struct weights weights =
        task->arithmetic.combine == BW_AVERAGE ? weights_of(task, BW_SHRINK) : (struct weights){0};
    f32s factor =
        widen_float8(type, task->scaled ? spread_factor(type, &task->arithmetic) : (vector){0});
    for (uint64_t at = 0; at < task->bytes; at += VECTOR) {
        vector result = {0};
        UNROLLED (byte, 4)
            result |= combine_float8_byte(type, task, at, byte, factor, &weights) << 8 * byte;
        for (unsigned k = 0; k < task->result_count; k++)
            store(task->results[k] + at, result);
    }
}

/* All of a strip's operands are read before any of its results is written. */
INLINE void combine_type(enum bw_type type, const struct bw_task *task)
{
    if (BW_IS_FLOAT8(type)) {
        combine_float8(type, task);
        return;
    }
    if (BW_IS_FLOAT(type) && task->arithmetic.combine == BW_AVERAGE) {
        average_floats(type, task);
        return;
    }
    vector factor = task->scaled ? spread_factor(type, &task->arithmetic) : (vector){0};
    for (uint64_t at = 0; at < task->bytes; at += STRIP * VECTOR) {
        vector held[STRIP], next[STRIP];
        if (is_short_float(type) && task->arithmetic.combine == BW_ADD) {
            add_short_floats(type, task, at, factor, held);
        } else {
            fetch(type, task, 0, at, factor, held);
            for (unsigned k = 1; k < task->operand_count; k++) {
                fetch(type, task, k, at, factor, next);
                fold_by(type, task->arithmetic.combine, held, next);
            }
        }
        UNROLLED (i, STRIP)
            held[i] = one_nan(type, held[i]);
        store_strip(task, at, held);
    }
}

/* Where the first strip that holds a NaN starts, or else where the whole strips end. */
INLINE uint64_t skim_type(enum bw_type type, uint64_t address, uint64_t bytes)
{
    uint64_t at = 0;
    for (; at + STRIP * VECTOR <= bytes; at += STRIP * VECTOR) {
        vector found = {0};
        UNROLLED (i, STRIP)
            found |= nans(type, load(address + at + i * VECTOR));
        if (any(found))
            break;
    }
    return at;
}

#define LOOPS_FOR(type)                                                  \
    static TARGET void combine_##type(const struct bw_task *task)        \
    {                                                                    \
        combine_type(type, task);                                        \
    }                                                                    \
    static TARGET uint64_t skim_##type(uint64_t address, uint64_t bytes) \
    {                                                                    \
        return skim_type(type, address, bytes);                          \
    }
#define LOOPS_ROW(type) [type] = {combine_##type, skim_##type},
// clang-format off
#define ALL_TYPES(X)                                                          \
    X(BW_INT8) X(BW_UINT8) X(BW_INT32) X(BW_UINT32) X(BW_INT64) X(BW_UINT64)  \
    X(BW_FLOAT16) X(BW_FLOAT32) X(BW_FLOAT64) X(BW_BFLOAT16)                  \
    X(BW_FLOAT8_E4M3) X(BW_FLOAT8_E5M2)
// clang-format on

ALL_TYPES(LOOPS_FOR)

const struct bw_loops LOOPS[] = {ALL_TYPES(LOOPS_ROW)};
