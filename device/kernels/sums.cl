/* A task's arithmetic on one vector of each operand. See task.h for rounding. */

#define EACH_ELEMENT(i, type) EACH_BELOW (i, 16 / BW_TYPE_BYTES(type))

INLINE bw_u64 element_in(unsigned type, vector16 vector, unsigned i)
{
    if (type == BW_FLOAT64)
        return half_of_vector(vector, i);
    return type == BW_FLOAT32 ? vector[i] : vector[i / 2] >> i % 2 * 16 & 0xFFFF;
}

/* The element's place is still 0. */
INLINE vector16 with_element(unsigned type, vector16 vector, unsigned i, bw_u64 element)
{
    const unsigned at = i * BW_TYPE_BYTES(type);
    vector[at / 4] |= (unsigned)element << at % 4 * 8;
    if (type == BW_FLOAT64)
        vector[at / 4 + 1] = element >> 32;
    return vector;
}

INLINE int is_finite(unsigned type, bw_u64 element)
{
    return type == BW_FLOAT64 ? (element >> 52 & 0x7FF) != 0x7FF
                              : ((unsigned)element & 0x7F800000) != 0x7F800000;
}

/* A weighted sum of vectors of floats. `type` is a constant, so unused fields cost nothing. */
struct sum {
    float singles[8];
    double doubles[2];
    vector16 in_all; /* the bits that are set in every operand */
    vector16 in_any;
};

/* Adding to -0 changes no number, not even a zero's sign. */
INLINE struct sum empty_sum(void)
{
    const struct sum sum = {{-0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F},
                            {-0.0, -0.0},
                            {~0U, ~0U, ~0U, ~0U},
                            {0, 0, 0, 0}};
    return sum;
}

INLINE float add_product(unsigned type, float sum, float term, float weight)
{
#ifdef multiply_add
    if (type == BW_BFLOAT16) /* whose product with a weight is exact, so fusing changes no bit */
        return multiply_add(term, weight, sum);
#endif
    (void)type;
    return sum + term * weight;
}

INLINE void add_to_sum(unsigned type, struct sum *sum, vector16 operand, float weight)
{
    sum->in_all &= operand;
    sum->in_any |= operand;
    EACH_ELEMENT (i, type) {
        const bw_u64 element = element_in(type, operand, i);
        if (type == BW_FLOAT64)
            sum->doubles[i] += double_of(element) * weight;
        else
            sum->singles[i] = add_product(type, sum->singles[i], widen(type, element), weight);
    }
}

/* Ends any sum, with a `reciprocal` of 1, or an average of 16-bit floats. */
INLINE vector16 end_sum(unsigned type, const struct sum *sum, float reciprocal)
{
    vector16 result = {0, 0, 0, 0};
    EACH_ELEMENT (i, type)
        result = with_element(type, result, i, narrow_sum(type, sum->singles[i] * reciprocal));
    return result;
}

/*
 * sum / total, without a division's branches. `total` is an integer of at most 2^19, so the first
 * quotient's remainder is exact, and the corrected quotient errs far less than a normal one can lie
 * from a tie. A subnormal one can be a tie, so that sets `redo`. The sign of -0 is lost, but only
 * equal operands add up to it.
 */
INLINE float divide_quickly(float sum, float total, float reciprocal, int *redo)
{
#ifdef multiply_add
    const float rough = sum * reciprocal;
    const float remainder = multiply_add(-rough, total, sum);
    *redo |= (__builtin_fabsf(rough) < 0x1p-125F) & (remainder != 0);
    return multiply_add(remainder, reciprocal, rough);
#else
    (void)reciprocal;
    (void)redo;
    return sum / total;
#endif
}

/* Ends an average of wider floats. It sets `redo` if an element needs shrunk weights, or with the
 * constant `quickly`, a true division. */
INLINE vector16 end_average(unsigned type, int quickly, const struct sum *sum, float total,
                            float reciprocal, int *redo)
{
    vector16 result = {0, 0, 0, 0};
    EACH_ELEMENT (i, type) {
        bw_u64 quotient;
        if (type == BW_FLOAT64)
            quotient = narrow_double(sum->doubles[i] / total);
        else if (quickly)
            quotient = float_bits(divide_quickly(sum->singles[i], total, reciprocal, redo));
        else
            quotient = narrow_sum(type, sum->singles[i] / total);
        const int finite = is_finite(type, quotient);
        const bw_u64 common = element_in(type, sum->in_all, i);
        const int equal = common == element_in(type, sum->in_any, i);
        *redo |= !finite;
        result = with_element(type, result, i, equal & (finite | quickly) ? common : quotient);
    }
    return result;
}

INLINE int is_copy(const SHARED struct bw_task *task)
{
    return task->operand_count == 1 && !task->scaled;
}

INLINE int is_averaging(const SHARED struct bw_task *task)
{
    return task->arithmetic.combine == BW_AVERAGE;
}

/* An average's weights are multiplied by `scale`. A sum's are 1. */
INLINE float weight_of(const SHARED struct bw_task *task, unsigned operand, float scale)
{
    return is_averaging(task) ? task->weights[operand] * scale : 1;
}

/* What the weighted sum is divided by. */
INLINE float total_weight(const SHARED struct bw_task *task, float scale)
{
    unsigned total = 0;
    if (!is_averaging(task))
        return 1;
    EACH_ROLLED (k, task->operand_count)
        total += task->weights[k];
    return total * scale;
}

INLINE struct sum sum_of(unsigned type, const SHARED struct bw_task *task, const vector16 *operands,
                         float scale)
{
    struct sum sum = empty_sum();
    EACH_ROLLED (k, task->operand_count)
        add_to_sum(type, &sum, operands[k], weight_of(task, k, scale));
    return sum;
}

/* A sum or an average of 16-bit floats. */
INLINE vector16 sum_halves(unsigned type, const SHARED struct bw_task *task,
                           const vector16 *operands)
{
    const struct sum sum = sum_of(type, task, operands, BW_SHRINK);
    return end_sum(type, &sum, 1 / total_weight(task, BW_SHRINK));
}

/* A sum or an average of 8-bit floats. It takes a word at a time, to need few registers. */
INLINE vector16 sum_float8(unsigned type, const SHARED struct bw_task *task,
                           const vector16 *operands)
{
    const float reciprocal = 1 / total_weight(task, BW_SHRINK);
    vector16 result = {0, 0, 0, 0};
    EACH_ROLLED (word, 4) {
        float sums[4] = {-0.0F, -0.0F, -0.0F, -0.0F};
        unsigned rounded = 0;
        EACH_ROLLED (k, task->operand_count) {
            const unsigned terms = ((const unsigned *)&operands[k])[word];
            const float weight = weight_of(task, k, BW_SHRINK);
            EACH_BELOW (i, 4)
                sums[i] += widen_float8(type, terms >> 8 * i) * weight;
        }
        EACH_BELOW (i, 4) {
            /* The infinity follows the largest finite e5m2. */
            const unsigned infinite = is_averaging(task) & (float_bits(sums[i]) << 1 == 0xFF000000);
            rounded |= (narrow_float8(type, sums[i] * reciprocal) + infinite) << 8 * i;
        }
        result = (vector16){result[1], result[2], result[3], rounded};
    }
    return result;
}

/* An average of 32-bit or 64-bit floats. A second pass replaces what the first left not finite. */
INLINE vector16 average_wide(unsigned type, const SHARED struct bw_task *task,
                             const vector16 *operands)
{
    vector16 result = {~0U, ~0U, ~0U, ~0U};
    EACH_ROLLED (pass, 2) {
        const float scale = pass ? BW_SHRINK : 1;
        const struct sum sum = sum_of(type, task, operands, scale);
        int redo = 0;
        const vector16 next = end_average(type, 0, &sum, total_weight(task, scale), 0, &redo);
        const vector16 last = result;
        result = vector_of(0, 0);
        EACH_ELEMENT (i, type) {
            const bw_u64 kept = element_in(type, last, i);
            result = with_element(type, result, i,
                                  is_finite(type, kept) ? kept : element_in(type, next, i));
        }
        if (!redo)
            break;
    }
    return result;
}

/* `factors` is from factors_of(). */
INLINE void scale_operand(const SHARED struct bw_task *task, vector16 *operands, bw_u64 factors)
{
    if (task->scaled)
        operands[task->scaled - 1] =
            operate(task->arithmetic.type, BW_MULTIPLY, operands[task->scaled - 1],
                    vector_of(factors, factors));
}

/* Any task but an average of integers, after scale_operand(). */
OUTLINE vector16 combine_vectors(const SHARED struct bw_task *task, const vector16 *operands)
{
    const unsigned type = task->arithmetic.type;
    const unsigned how = task->arithmetic.combine;
    vector16 result = operands[0];
    if (task->operand_count == 1)
        return result;
    if (type == BW_BFLOAT16 && (how == BW_ADD || how == BW_AVERAGE))
        return sum_halves(BW_BFLOAT16, task, operands);
    if (type == BW_FLOAT16 && (how == BW_ADD || how == BW_AVERAGE))
        return sum_halves(BW_FLOAT16, task, operands);
    if (BW_IS_FLOAT8(type) && (how == BW_ADD || how == BW_AVERAGE))
        return sum_float8(type, task, operands);
    if (type == BW_FLOAT32 && how == BW_AVERAGE)
        return average_wide(BW_FLOAT32, task, operands);
    if (how == BW_AVERAGE)
        return average_wide(BW_FLOAT64, task, operands);
    EACH_ROLLED (k, task->operand_count - 1U)
        result = operate(type, how, result, operands[k + 1]);
    return result;
}
