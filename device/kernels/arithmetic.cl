/* Elements of every type, sixteen bytes at a time. task.h says how each operation rounds. */

#define DEFINE_CAST(name, to, from) \
    INLINE to name(from value)      \
    {                               \
        const union {               \
            from in;                \
            to out;                 \
        } cast = {value};           \
        return cast.out;            \
    }

DEFINE_CAST(float_of, float, unsigned)
DEFINE_CAST(float_bits, unsigned, float)
DEFINE_CAST(double_of, double, bw_u64)
DEFINE_CAST(double_bits, bw_u64, double)

#if defined __SPIR__ /* where a half may be reached only through these two */
INLINE float widen_half(unsigned short bits)
{
    return vload_half(0, (const half *)&bits);
}

INLINE unsigned short narrow_half(float value)
{
    unsigned short bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}
#elif defined __OPENCL_C_VERSION__
INLINE float widen_half(unsigned short bits)
{
    return __builtin_load_halff((const half *)&bits);
}

INLINE unsigned short narrow_half(float value)
{
    unsigned short bits;
    __builtin_store_halff(value, (half *)&bits);
    return bits;
}
#else
INLINE float widen_half(unsigned short bits)
{
    const unsigned rest = (bits & 0x7FFFU) << 13;
    const float size = rest >= 0x0F800000 ? float_of(rest | 0x70000000) : float_of(rest) * 0x1p112F;
    return bits >> 15 ? -size : size;
}

INLINE unsigned short narrow_half(float value)
{
    const unsigned sign = float_bits(value) >> 16 & 0x8000;
    const unsigned size = float_bits(value) & 0x7FFFFFFF;
    if (size >= 0x47800000)
        return size > 0x7F800000 ? 0x7FFF : sign | 0x7C00;
    if (size < 0x38800000) /* the sum leaves the subnormal, rounded, in the low bits */
        return sign | (float_bits(float_of(size) + 0.5F) & 0x7FF);
    return sign | (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
}
#endif

/* These two take floats of up to 32 bits. */
INLINE float widen(unsigned type, unsigned bits)
{
    return type == BW_FLOAT16 ? widen_half(bits) : float_of(type == BW_FLOAT32 ? bits : bits << 16);
}

INLINE unsigned narrow(unsigned type, float value)
{
    const unsigned bits = float_bits(value);
    if (type == BW_FLOAT32)
        return value != value ? 0x7FFFFFFF : bits;
    if (type == BW_FLOAT16)
        return value != value ? 0x7FFF : narrow_half(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE bw_u64 narrow_double(double value)
{
    return value != value ? ~0UL >> 1 : double_bits(value);
}

#define DEFINE_OPERATE(name, type)                           \
    INLINE type name(unsigned how, type a, type b)           \
    {                                                        \
        if (how == BW_ADD)                                   \
            return a + b;                                    \
        if (how == BW_MULTIPLY)                              \
            return a * b;                                    \
        const int keep = how == BW_LARGER ? a >= b : a <= b; \
        return keep || a != a ? a : b; /* NOLINT: a NaN */   \
    }

DEFINE_OPERATE(operate_float, float)
DEFINE_OPERATE(operate_double, double)
DEFINE_OPERATE(operate_unsigned, bw_u64)
DEFINE_OPERATE(operate_signed, long)

/* Sums and products are taken as unsigned, where wrapping is defined. */
INLINE bw_u64 operate_integer(unsigned how, int is_signed, unsigned bits, bw_u64 a, bw_u64 b)
{
    const unsigned spare = 64 - bits;
    if (!is_signed || how <= BW_MULTIPLY)
        return operate_unsigned(how, a, b) << spare >> spare;
    const long other = (long)(b << spare) >> spare;
    return (bw_u64)operate_signed(how, (long)(a << spare) >> spare, other) << spare >> spare;
}

/* One element of any type, in the low bits. */
INLINE bw_u64 operate(unsigned type, unsigned how, bw_u64 a, bw_u64 b)
{
    if (type == BW_FLOAT64)
        return narrow_double(operate_double(how, double_of(a), double_of(b)));
    if (!BW_IS_FLOAT(type))
        return operate_integer(how, type % 2 == 0, 8 * BW_TYPE_BYTES(type), a, b);
#ifdef SUMS_MAKE_ONE_NAN
    if (type == BW_FLOAT32 && how == BW_ADD)
        return float_bits(float_of(a) + float_of(b));
#endif
    return narrow(type, operate_float(how, widen(type, a), widen(type, b)));
}

INLINE bw_u64 half_of_vector(vector16 vector, unsigned which)
{
    return (bw_u64)vector[2 * which + 1] << 32 | vector[2 * which];
}

INLINE vector16 vector_of(bw_u64 low, bw_u64 high)
{
    const vector16 vector = {(unsigned)low, (unsigned)(low >> 32), (unsigned)high,
                             (unsigned)(high >> 32)};
    return vector;
}

/* Every element of a word, with its like in `b`, or if `uniform`, with the whole of `b`. */
INLINE bw_u64 operate_word(unsigned type, unsigned how, bw_u64 a, bw_u64 b, int uniform)
{
    const unsigned bits = 8 * BW_TYPE_BYTES(type);
    const bw_u64 mask = ~0UL >> (64 - bits);
    bw_u64 result = 0;
    for (unsigned at = 0; at < 64; at += bits)
        result |= operate(type, how, a >> at & mask, uniform ? b : b >> at & mask) << at;
    return result;
}

INLINE vector16 operate_vector(unsigned type, unsigned how, vector16 a, vector16 b, int uniform)
{
    return vector_of(operate_word(type, how, half_of_vector(a, 0), half_of_vector(b, 0), uniform),
                     operate_word(type, how, half_of_vector(a, 1), half_of_vector(b, 1), uniform));
}

/* The compiler makes a version for each type that training uses, and one for all the rest. */
OUTLINE vector16 operate_any(unsigned type, unsigned how, vector16 a, vector16 b, int uniform)
{
    if (type == BW_FLOAT32)
        return operate_vector(BW_FLOAT32, how, a, b, uniform);
    if (type == BW_BFLOAT16)
        return operate_vector(BW_BFLOAT16, how, a, b, uniform);
    if (type == BW_FLOAT16)
        return operate_vector(BW_FLOAT16, how, a, b, uniform);
    return operate_vector(type, how, a, b, uniform);
}

INLINE vector16 scaled(unsigned type, vector16 a, bw_u64 factor)
{
    return operate_any(type, BW_MULTIPLY, a, vector_of(factor, factor), 1);
}

/* Up to sixteen bytes at any address. Those that are left out read as 0. */
OUTLINE vector16 load_ragged(const GLOBAL unsigned char *from, unsigned bytes)
{
    vector16 vector = {0, 0, 0, 0};
    if ((((bw_u64)from | bytes) & 3) == 0) {
        UNROLL for (unsigned i = 0; i < 4; i++) if (4 * i < bytes) vector[i] =
            ((const GLOBAL unsigned *)from)[i];
        return vector;
    }
    UNROLL for (unsigned i = 0; i < 16; i++) if (i < bytes) vector[i / 4] |= (unsigned)from[i]
                                                                             << i % 4 * 8;
    return vector;
}

OUTLINE void store_ragged(GLOBAL unsigned char *to, unsigned bytes, vector16 vector)
{
    if ((((bw_u64)to | bytes) & 3) == 0) {
        UNROLL for (unsigned i = 0; i < 4; i++) if (4 * i < bytes)((GLOBAL unsigned *)to)[i] =
            vector[i];
        return;
    }
    UNROLL for (unsigned i = 0; i < 16; i++) if (i < bytes) to[i] = vector[i / 4] >> i % 4 * 8;
}

INLINE vector16 load_some(const GLOBAL unsigned char *from, unsigned bytes)
{
    if (bytes == 16 && ((bw_u64)from & 15) == 0)
        return *(const GLOBAL vector16 *)from;
    return load_ragged(from, bytes);
}

INLINE void store_some(GLOBAL unsigned char *to, unsigned bytes, vector16 vector)
{
    if (bytes == 16 && ((bw_u64)to & 15) == 0)
        *(GLOBAL vector16 *)to = vector;
    else
        store_ragged(to, bytes, vector);
}

INLINE bw_u64 factor_of(unsigned type, bw_u64 factor, bw_u64 factor_at)
{
    const unsigned bytes = BW_TYPE_BYTES(type);
    if (!factor_at)
        return factor;
    return half_of_vector(load_ragged(readable(factor_at, bytes), bytes), 0);
}
