/* Sums and averages of floats, and a task's arithmetic on one vector. See task.h for rounding. */

/* A vector's elements so far. `type` is a constant, so unused fields cost nothing. */
struct sum {
    float singles[8];
    double doubles[2];
    vector16 first;   /* the first operand */
    vector16 differs; /* the bits in which any other differs from it */
};

/* The compiler unrolls a loop before it inlines the caller's constants, so the bound is fixed. */
#define EACH_BELOW(i, count) UNROLL for (unsigned(i) = 0; (i) < 8; (i)++) if ((i) < (count))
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

/* What weights are multiplied by at the first try. */
INLINE float usual_scale(unsigned type)
{
    return BW_TYPE_BYTES(type) == 2 ? BW_SHRINK : 1;
}

INLINE void add_to_sum(unsigned type, int averages, struct sum *sum, vector16 operand, float weight,
                       int is_first)
{
    if (is_first)
        *sum = (struct sum){.first = operand};
    sum->differs |= operand ^ sum->first;
    EACH_ELEMENT (i, type) {
        if (type == BW_FLOAT64) {
            double term = double_of(element_in(type, operand, i));
            term = averages ? term * weight : term;
            sum->doubles[i] = is_first ? term : sum->doubles[i] + term;
        } else {
            float term = widen(type, element_in(type, operand, i));
            term = averages ? term * weight : term;
            sum->singles[i] = is_first ? term : sum->singles[i] + term;
        }
    }
}

/* `total` is the sum of the weights. Dividing by a power of two is exactly a product. */
INLINE void divide_sum(unsigned type, struct sum *sum, float total)
{
    const float reciprocal = 1 / total;
    if (BW_TYPE_BYTES(type) == 2 || !(float_bits(total) << 9)) {
        EACH_HELD (i, 8)
            sum->singles[i] *= reciprocal;
        EACH_HELD (i, 2)
            sum->doubles[i] *= reciprocal;
    } else if (type == BW_FLOAT32) {
        EACH_HELD (i, 4)
            sum->singles[i] /= total;
    } else {
        EACH_HELD (i, 2)
            sum->doubles[i] /= total;
    }
}

/* It sets `redo` if an element has to be computed again with shrunk weights. */
INLINE vector16 end_sum(unsigned type, int averages, struct sum *sum, float total, int *redo)
{
    const int guards = averages && BW_TYPE_BYTES(type) > 2;
    vector16 result = {0, 0, 0, 0};
    if (averages)
        divide_sum(type, sum, total);
    EACH_ELEMENT (i, type) {
        bw_u64 element =
            type == BW_FLOAT64 ? narrow_double(sum->doubles[i]) : narrow(type, sum->singles[i]);
        if (guards && !is_finite(type, element))
            *redo = 1;
        else if (guards && !element_in(type, sum->differs, i))
            element = element_in(type, sum->first, i);
        result = with_element(type, result, i, element);
    }
    return result;
}

/* One vector's result so far, for any operator but an average. It stays in registers. */
struct fold {
    struct sum sum; /* of 16-bit floats */
    vector16 held;
};

INLINE void fold_in(unsigned type, unsigned how, struct fold *fold, vector16 next, int is_first)
{
    if (is_first)
        fold->held = next;
    if (how == BW_ADD && type == BW_BFLOAT16)
        add_to_sum(BW_BFLOAT16, 0, &fold->sum, next, 1, is_first);
    else if (how == BW_ADD && type == BW_FLOAT16)
        add_to_sum(BW_FLOAT16, 0, &fold->sum, next, 1, is_first);
    else if (how == BW_ADD && type == BW_FLOAT32 && !is_first)
        fold->held = operate_vector(BW_FLOAT32, BW_ADD, fold->held, next, 0);
    else if (!is_first)
        fold->held = operate_any(type, how, fold->held, next, 0);
}

INLINE vector16 fold_out(unsigned type, unsigned how, struct fold *fold, unsigned operands)
{
    int redo = 0;
    if (how == BW_ADD && type == BW_BFLOAT16 && operands > 1)
        return end_sum(BW_BFLOAT16, 0, &fold->sum, 1, &redo);
    if (how == BW_ADD && type == BW_FLOAT16 && operands > 1)
        return end_sum(BW_FLOAT16, 0, &fold->sum, 1, &redo);
    return fold->held;
}

/* The same vector of each of an average's operands, scaled already. */
struct operands {
    vector16 vectors[BW_FAN];
    float weights[BW_FAN];
    unsigned count;
};

INLINE vector16 average_once(unsigned type, const struct operands *operands, float scale, int *redo)
{
    struct sum sum;
    float total = operands->weights[0] * scale;
    add_to_sum(type, 1, &sum, operands->vectors[0], total, 1);
    for (unsigned k = 1; k < operands->count; k++) {
        const float weight = operands->weights[k] * scale;
        add_to_sum(type, 1, &sum, operands->vectors[k], weight, 0);
        total += weight;
    }
    return end_sum(type, 1, &sum, total, redo);
}

INLINE vector16 average_of(unsigned type, const struct operands *operands)
{
    int redo = 0;
    const vector16 usual = average_once(type, operands, usual_scale(type), &redo);
    if (!redo)
        return usual;
    const vector16 shrunk = average_once(type, operands, BW_SHRINK, &redo);
    vector16 result = {0, 0, 0, 0};
    EACH_ELEMENT (i, type) {
        const bw_u64 element = element_in(type, usual, i);
        result = with_element(type, result, i,
                              is_finite(type, element) ? element : element_in(type, shrunk, i));
    }
    return result;
}

OUTLINE vector16 averaged(unsigned type, const struct operands *operands)
{
    if (type == BW_FLOAT32)
        return average_of(BW_FLOAT32, operands);
    if (type == BW_BFLOAT16)
        return average_of(BW_BFLOAT16, operands);
    if (type == BW_FLOAT16)
        return average_of(BW_FLOAT16, operands);
    return average_of(BW_FLOAT64, operands);
}
