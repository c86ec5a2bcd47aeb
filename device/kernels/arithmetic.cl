/*
 * Arithmetic on elements of every type, sixteen bytes at a time. task.h says how each operation
 * rounds.
 */

/* The compiler unrolls a loop before it inlines the caller's constants, so the bound is fixed. */
#define EACH_BELOW(i, count) UNROLL for (unsigned(i) = 0; (i) < 8; (i)++) if ((i) < (count))

/* A loop that is not worth the time that the driver would take to compile it unrolled. */
#ifdef __OPENCL_C_VERSION__
#define EACH_ROLLED(i, count) _Pragma("nounroll") for (unsigned(i) = 0; (i) < (count); (i)++)
#else
#define EACH_ROLLED(i, count) for (unsigned(i) = 0; (i) < (count); (i)++)
#endif

/* a * b + c, rounded once, where that is one instruction. No result's bits depend on having it. */
#if defined __NVPTX__ || defined __AMDGCN__
#define multiply_add __builtin_fmaf
#endif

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

/* An e5m2 is the upper byte of a half. An e4m3, moved one bit down, is a half 256 times smaller. */
INLINE float widen_float8(unsigned type, unsigned bits)
{
    const unsigned size = bits & 0x7F;
    const unsigned e4m3 = size == 0x7F ? 0x7FFF : (bits & 0x80) << 8 | size << 7;
    return widen_half(type == BW_FLOAT8_E4M3 ? e4m3 : bits << 8) *
           (type == BW_FLOAT8_E4M3 ? 256 : 1);
}

/* It saturates. The last bit of `anchor` is worth a subnormal's, so adding it rounds one. */
INLINE unsigned narrow_float8(unsigned type, float value)
{
    const unsigned dropped = 23 - BW_FLOAT8_FRACTION(type);
    const unsigned least_normal = (128 - BW_FLOAT8_BIAS(type)) << 23;
    const unsigned anchor = least_normal + (dropped << 23);
    const unsigned most = float_bits(BW_FLOAT8_MAX(type));
    const unsigned given = float_bits(value) & 0x7FFFFFFF;
    const unsigned size = given < most ? given : most;
    const unsigned subnormal = float_bits(float_of(size) + float_of(anchor)) - anchor;
    const unsigned rebiased = size - least_normal + (1U << 23);
    const unsigned normal =
        (rebiased + (1U << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    const unsigned sign = float_bits(value) >> 24 & 0x80;
    return value != value ? 0x7F : sign | (size < least_normal ? subnormal : normal);
}

/* These two take floats of 16 or 32 bits. */
INLINE float widen(unsigned type, unsigned bits)
{
    return type == BW_FLOAT16 ? widen_half(bits) : float_of(type == BW_FLOAT32 ? bits : bits << 16);
}

INLINE unsigned round_to_bfloat(unsigned bits)
{
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE unsigned narrow(unsigned type, float value)
{
    if (type == BW_FLOAT32)
        return value != value ? 0x7FFFFFFF : float_bits(value);
    if (type == BW_FLOAT16)
        return value != value ? 0x7FFF : narrow_half(value);
    return value != value ? 0x7FFF : round_to_bfloat(float_bits(value));
}

/* As narrow(), for a value that the GPU has just computed. */
INLINE unsigned narrow_sum(unsigned type, float value)
{
#ifdef SUMS_MAKE_ONE_NAN
    const int bits = float_bits(value);
    if (type == BW_BFLOAT16)
        return round_to_bfloat(bits < 0x7FFF0000 ? bits : 0x7FFF0000);
    return type == BW_FLOAT16 ? narrow_half(value) : bits;
#else
    return narrow(type, value);
#endif
}

INLINE bw_u64 narrow_double(double value)
{
    return value != value ? ~0UL >> 1 : double_bits(value);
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

/* Every outcome is computed, which is cheaper than a branch. Comparisons look at the keys, and of
 * two zeros choose `b`, as the CPU does. */
#define DEFINE_OPERATE(name, type)                                         \
    INLINE type name(unsigned how, type a, type b, type a_key, type b_key) \
    {                                                                      \
        const type sum = a + b;                                            \
        const type product = a * b;                                        \
        const type computed = how == BW_ADD ? sum : product;               \
        const int wins = how == BW_LARGER ? a_key > b_key : a_key < b_key; \
        const int is_nan = a != a; /* NOLINT: a NaN */                     \
        const type best = wins | is_nan ? a : b;                           \
        return how <= BW_MULTIPLY ? computed : best;                       \
    }

DEFINE_OPERATE(operate_float, float)
DEFINE_OPERATE(operate_double, double)
DEFINE_OPERATE(operate_unsigned, unsigned)
DEFINE_OPERATE(operate_unsigned_long, bw_u64)

/* The elements of a 32-bit word. `type` is a constant, which for integers gives only the size.
 * Integers are taken as unsigned, where wrapping is defined, and compared with the sign flipped. */
INLINE unsigned operate_word(unsigned type, unsigned how, unsigned is_signed, unsigned a,
                             unsigned b)
{
    const unsigned bits = 8 * BW_TYPE_BYTES(type);
    const unsigned mask = ~0U >> (32 - bits);
    const unsigned sign = is_signed << (bits - 1);
    unsigned result = 0;
    EACH_BELOW (i, 32 / bits) {
        const unsigned x = a >> i * bits & mask;
        const unsigned y = b >> i * bits & mask;
        const float u = widen(type, x);
        const float v = widen(type, y);
        const unsigned element = BW_IS_FLOAT(type)
                                     ? narrow(type, operate_float(how, u, v, u, v))
                                     : operate_unsigned(how, x, y, x ^ sign, y ^ sign) & mask;
        result |= element << i * bits;
    }
    return result;
}

INLINE bw_u64 operate_long(unsigned type, unsigned how, bw_u64 a, bw_u64 b)
{
    const bw_u64 sign = (bw_u64)(type == BW_INT64) << 63;
    const double u = double_of(a);
    const double v = double_of(b);
    if (type == BW_FLOAT64)
        return narrow_double(operate_double(how, u, v, u, v));
    return operate_unsigned_long(how, a, b, a ^ sign, b ^ sign);
}

/* The loop passes the four words through one copy of the code, which the driver has to compile. */
INLINE vector16 operate_words(unsigned type, unsigned how, unsigned is_signed, vector16 a,
                              vector16 b)
{
    EACH_ROLLED (i, 4) {
        a = (vector16){a[1], a[2], a[3], operate_word(type, how, is_signed, a[0], b[0])};
        b = (vector16){b[1], b[2], b[3], 0};
    }
    return a;
}

/* One copy of the code serves both types of 8-bit floats. */
INLINE vector16 operate_float8(unsigned type, unsigned how, vector16 a, vector16 b)
{
    EACH_ROLLED (word, 4) {
        unsigned result = 0;
        EACH_BELOW (i, 4) {
            const float u = widen_float8(type, a[0] >> 8 * i);
            const float v = widen_float8(type, b[0] >> 8 * i);
            result |= narrow_float8(type, operate_float(how, u, v, u, v)) << 8 * i;
        }
        a = (vector16){a[1], a[2], a[3], result};
        b = (vector16){b[1], b[2], b[3], 0};
    }
    return a;
}

/* Each element of `a` with its like in `b`, by any operator but an average. */
OUTLINE vector16 operate(unsigned type, unsigned how, vector16 a, vector16 b)
{
    if (type == BW_FLOAT32)
        return operate_words(BW_FLOAT32, how, 0, a, b);
    if (type == BW_BFLOAT16)
        return operate_words(BW_BFLOAT16, how, 0, a, b);
    if (type == BW_FLOAT16)
        return operate_words(BW_FLOAT16, how, 0, a, b);
    if (type <= BW_UINT8)
        return operate_words(BW_UINT8, how, type == BW_INT8, a, b);
    if (type <= BW_UINT32)
        return operate_words(BW_UINT32, how, type == BW_INT32, a, b);
    if (BW_IS_FLOAT8(type))
        return operate_float8(type, how, a, b);
    return vector_of(operate_long(type, how, half_of_vector(a, 0), half_of_vector(b, 0)),
                     operate_long(type, how, half_of_vector(a, 1), half_of_vector(b, 1)));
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

/* The task's factor in every element of a word, or 0 if no operand is scaled. */
INLINE bw_u64 factors_of(const SHARED struct bw_task *task)
{
    if (!task->scaled)
        return 0;
    const unsigned bytes = BW_TYPE_BYTES(task->arithmetic.type);
    bw_u64 factors = task->arithmetic.factor & ~0UL >> (64 - 8 * bytes);
    if (task->arithmetic.factor_at)
        factors =
            half_of_vector(load_ragged(readable(task->arithmetic.factor_at, bytes), bytes), 0);
    for (unsigned bits = 8 * bytes; bits < 64; bits *= 2)
        factors |= factors << bits;
    return factors;
}
