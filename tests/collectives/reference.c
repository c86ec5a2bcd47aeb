#include "tests/collectives/reference.h"

#include <math.h>
#include <string.h>

#include "base/util.h"

bool is_float(byway_type type)
{
    return type == BYWAY_FLOAT16 || type == BYWAY_BFLOAT16 || type == BYWAY_FLOAT32 ||
           type == BYWAY_FLOAT64 || is_float8(type);
}

bool is_float8(byway_type type)
{
    return type == BYWAY_FLOAT8_E4M3 || type == BYWAY_FLOAT8_E5M2;
}

static bool is_signed(byway_type type)
{
    return type == BYWAY_INT8 || type == BYWAY_INT32 || type == BYWAY_INT64;
}

uint64_t element_get(const void *elements, byway_type type, size_t index)
{
    uint64_t element = 0;
    size_t bytes = byway_type_bytes(type);
    memcpy(&element, (const char *)elements + index * bytes, bytes);
    return element;
}

void element_set(void *elements, byway_type type, size_t index, uint64_t element)
{
    size_t bytes = byway_type_bytes(type);
    memcpy((char *)elements + index * bytes, &element, bytes);
}

static unsigned spare_bits(byway_type type)
{
    return 64 - 8 * byway_type_bytes(type);
}

static uint64_t wrap(byway_type type, uint64_t value)
{
    return value & UINT64_MAX >> spare_bits(type);
}

static int64_t with_sign(byway_type type, uint64_t element)
{
    return (int64_t)(element << spare_bits(type)) >> spare_bits(type);
}

static uint64_t sign_bit(byway_type type)
{
    return UINT64_C(1) << (63 - spare_bits(type));
}

/* A float of 8 or 16 bits has a sign, then an exponent, then a fraction. */
static const struct {
    int fraction; /* its bits */
    int bias;
    uint64_t largest; /* of the finite elements; an infinity follows it, but in e4m3 a NaN */
} formats[] = {[BYWAY_FLOAT16] = {10, 15, 0x7bff},
               [BYWAY_BFLOAT16] = {7, 127, 0x7f7f},
               [BYWAY_FLOAT8_E4M3] = {3, 7, 0x7e},
               [BYWAY_FLOAT8_E5M2] = {2, 15, 0x7b}};

static uint64_t short_float_of(byway_type type, double value)
{
    int fraction = formats[type].fraction;
    int bias = formats[type].bias;
    uint64_t infinity = formats[type].largest + (type != BYWAY_FLOAT8_E4M3);
    uint64_t sign = signbit(value) ? sign_bit(type) : 0;
    if (isnan(value))
        return sign_bit(type) - 1;
    if (value == 0 || isinf(value))
        return sign | (value == 0 ? 0 : infinity);
    int exponent = ilogb(value) < 1 - bias ? 1 - bias : ilogb(value);
    uint64_t steps = (uint64_t)rint(ldexp(fabs(value), fraction - exponent));
    uint64_t size = ((uint64_t)(exponent + bias - 1) << fraction) + steps;
    return sign | bw_min(size, is_float8(type) ? formats[type].largest : infinity);
}

static double short_float_value(byway_type type, uint64_t element)
{
    int fraction = formats[type].fraction;
    int bias = formats[type].bias;
    uint64_t bits = element & (sign_bit(type) - 1);
    int exponent = (int)bits >> fraction;
    int steps = (int)element & ((1 << fraction) - 1);
    double size = bits > formats[type].largest ? (steps ? NAN : INFINITY)
                  : exponent ? ldexp(steps + (1 << fraction), exponent - bias - fraction)
                             : ldexp(steps, 1 - bias - fraction);
    return element & sign_bit(type) ? -size : size;
}

uint64_t element_of(byway_type type, double value)
{
    float single = (float)value;
    switch (type) {
    case BYWAY_FLOAT16:
    case BYWAY_BFLOAT16:
    case BYWAY_FLOAT8_E4M3:
    case BYWAY_FLOAT8_E5M2:
        return short_float_of(type, value);
    case BYWAY_FLOAT32:
        return isnan(value) ? INT32_MAX : element_get(&single, type, 0);
    case BYWAY_FLOAT64:
        return isnan(value) ? INT64_MAX : element_get(&value, type, 0);
    default:
        return wrap(type, (uint64_t)(int64_t)value);
    }
}

double value_of(byway_type type, uint64_t element)
{
    float single;
    double value;
    switch (type) {
    case BYWAY_FLOAT16:
    case BYWAY_BFLOAT16:
    case BYWAY_FLOAT8_E4M3:
    case BYWAY_FLOAT8_E5M2:
        return short_float_value(type, element);
    case BYWAY_FLOAT32:
        memcpy(&single, &element, sizeof single);
        return single;
    case BYWAY_FLOAT64:
        memcpy(&value, &element, sizeof value);
        return value;
    default:
        return is_signed(type) ? (double)with_sign(type, element) : (double)element;
    }
}

uint64_t result_of(byway_type type, double value)
{
    return element_of(type, is_float8(type) && isinf(value) ? copysign(1e9, value) : value);
}

/* A double has over twice the digits of the shorter types, so rounding twice does no harm. */
static double combine_values(byway_reduction how, double a, double b)
{
    if (isnan(a) || isnan(b))
        return NAN;
    if (how == BYWAY_MAX || how == BYWAY_MIN)
        return (how == BYWAY_MAX ? a > b : a < b) ? a : b;
    return how == BYWAY_PRODUCT ? a * b : a + b;
}

uint64_t element_combine(byway_type type, byway_reduction how, uint64_t a, uint64_t b)
{
    if (how == BYWAY_AVERAGE)
        return element_of(type, (value_of(type, a) + value_of(type, b)) / 2);
    if (is_float(type))
        return result_of(type, combine_values(how, value_of(type, a), value_of(type, b)));
    bool less = is_signed(type) ? with_sign(type, a) < with_sign(type, b) : a < b;
    if (how == BYWAY_MAX || how == BYWAY_MIN)
        return less == (how == BYWAY_MIN) ? a : b;
    return wrap(type, how == BYWAY_PRODUCT ? a * b : a + b);
}

static uint64_t largest(byway_type type)
{
    if (is_float8(type))
        return formats[type].largest;
    if (is_float(type))
        return element_of(type, INFINITY) - 1;
    return is_signed(type) ? sign_bit(type) - 1 : wrap(type, UINT64_MAX);
}

static bool is_average_of_floats(byway_type type, uint64_t result, long double exact, uint64_t size,
                                 double roundings)
{
    if (!isfinite(exact))
        return result == element_of(type, (double)exact);
    size -= size == largest(type);
    double unit = value_of(type, size + 1) - value_of(type, size);
    return fabsl(value_of(type, result) - exact) <= (long double)roundings * unit;
}

/* A long double has the range for the sum, and 11 bits more than any type. */
bool is_average(byway_type type, uint64_t result, const uint64_t *elements,
                const unsigned short *weights, int count, double roundings)
{
    __int128 integers = 0;
    long double floats = 0;
    uint64_t size = 0; /* of the largest float, whose bits are ordered as its values are */
    bool equal = true;
    int total = 0;
    for (int k = 0; k < count; k++) {
        int weight = weights ? weights[k] : 1;
        integers += weight * (is_signed(type) ? (__int128)with_sign(type, elements[k])
                                              : (__int128)elements[k]);
        floats += weight * (long double)value_of(type, elements[k]);
        size = bw_max(size, elements[k] & ~sign_bit(type));
        equal &= elements[k] == elements[0];
        total += weight;
    }
    if (!total)
        return false;
    if (equal && !isnan(floats))
        return result == elements[0];
    if (is_float(type))
        return is_average_of_floats(type, result, floats / total, size, roundings);
    return result == wrap(type, (uint64_t)(integers / total));
}

uint64_t scramble(uint64_t number)
{
    for (int round = 0; round < 2; round++) {
        number = (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
        number ^= number >> 29;
    }
    return number;
}

/* `bits` are the rank's own, and `shared` are the same on all ranks. */
static uint64_t sample_to_average(byway_type type, uint64_t bits, uint64_t shared, size_t index)
{
    uint64_t most = largest(type);
    uint64_t endless = is_float(type) ? element_of(type, INFINITY) : most;
    uint64_t few = is_float8(type) ? 10 : 200;
    uint64_t sizes[] = {
        shared % most,                 /* the first four are equal on all ranks */
        shared % 4,                    /* zero, or subnormal */
        most - shared % 4,             /* whose sum overflows */
        endless,                       /* infinite */
        bits % most,                   /* of any size */
        bits % few,                    /* subnormal */
        most - bits % few,             /* whose sum overflows */
        bits % 4 ? bits % 9 : endless, /* infinite on some ranks */
        element_of(type, (double)(bits % 1000) / 8),
    };
    size_t kind = index % BW_COUNT(sizes);
    bool negative = (kind < 4 || shared >> 62 & 1 ? shared : bits) >> 63;
    if (is_float(type))
        return sizes[kind] | (negative ? sign_bit(type) : 0);
    return wrap(type, negative ? ~sizes[kind] : sizes[kind]);
}

/* An e5m2 counts only to 8. So for each element, at most four ranks have a term that is not zero,
 * and all those are the same power of two. */
static double float8_term(uint64_t shared, int rank)
{
    uint64_t chosen = shared & 1 ? 0 : shared >> (8 + 3 * (rank % 4)) & 7;
    return (uint64_t)rank / 4 == chosen ? ldexp(1, (int)((shared >> 32) % 14) - 9) : 0;
}

uint64_t sample(byway_type type, byway_reduction how, uint64_t seed, int rank, size_t index)
{
    uint64_t bits = scramble(scramble(seed * 1024 + rank) + index);
    uint64_t shared = scramble(scramble(~seed) + index);
    if (how == BYWAY_AVERAGE)
        return sample_to_average(type, bits, shared, index);
    if (!is_float(type))
        return wrap(type, how == BYWAY_PRODUCT ? bits | 1 : bits);
    double sign = bits & 1 ? -1 : 1;
    bits >>= 1;
    if (how == BYWAY_PRODUCT)
        return element_of(
            type, sign * (rank < (is_float8(type) ? 8 : 12) ? ldexp(1, (int)(bits % 3) - 1) : 1));
    if (is_float8(type) && how != BYWAY_MAX && how != BYWAY_MIN)
        return element_of(type, sign * float8_term(shared, rank));
    return element_of(type,
                      sign * (double)(1 + bits % (how == BYWAY_MAX || how == BYWAY_MIN ? 200 : 4)));
}

uint64_t sample_factor(byway_type type, int rank)
{
    static const double floats[] = {2, -1, 1};
    return element_of(type, is_float(type) ? floats[rank % 3] : 3 + rank);
}

bool is_reduction_of_samples(uint64_t result, byway_type type, byway_reduction how, uint64_t seed,
                             int ranks, size_t index)
{
    uint64_t inputs[TRIAL_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        inputs[rank] = sample(type, how, seed, rank, index);
    if (how == BYWAY_AVERAGE)
        return is_average(type, result, inputs, NULL, ranks, ranks / 2.0);
    uint64_t wanted = 0;
    for (int rank = 0; rank < ranks; rank++) {
        uint64_t next = inputs[rank];
        if (how == BYWAY_PREMULTIPLIED_SUM)
            next = element_combine(type, BYWAY_PRODUCT, next, sample_factor(type, rank));
        wanted = rank ? element_combine(type, how, wanted, next) : next;
    }
    return result == wanted;
}
