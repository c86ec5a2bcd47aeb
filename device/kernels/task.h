/*
 * The unit of a collective's work, the same for a CPU and a GPU: operands are combined element by
 * element, and the result is stored in one or more places.
 */
#ifndef BW_DEVICE_KERNELS_TASK_H
#define BW_DEVICE_KERNELS_TASK_H

#include "conn.h"

#define BW_FAN 8 /* the most operands, and the most results, of one task */

/* Numbered as byway_type is. */
enum bw_type {
    BW_INT8,
    BW_UINT8,
    BW_INT32,
    BW_UINT32,
    BW_INT64,
    BW_UINT64,
    BW_FLOAT16,
    BW_FLOAT32,
    BW_FLOAT64,
    BW_BFLOAT16,
    BW_FLOAT8_E4M3,
    BW_FLOAT8_E5M2,
};

#define BW_TYPE_BYTES(type) ((unsigned)(0x112842884411UL >> 4 * (type)) & 15)

#define BW_IS_FLOAT(type) ((type) >= BW_FLOAT16)
#define BW_IS_FLOAT8(type) ((type) >= BW_FLOAT8_E4M3)

/* The kernels have loops of their own for sums of these types. */
#define BW_HAS_TUNED_SUM(type) \
    ((type) == BW_FLOAT16 || (type) == BW_FLOAT32 || (type) == BW_BFLOAT16)

/* An 8-bit float's bits of fraction, its exponent's bias, and its largest finite value. */
#define BW_FLOAT8_FRACTION(type) ((type) == BW_FLOAT8_E4M3 ? 3U : 2U)
#define BW_FLOAT8_BIAS(type) ((type) == BW_FLOAT8_E4M3 ? 7U : 15U)
#define BW_FLOAT8_MAX(type) ((type) == BW_FLOAT8_E4M3 ? 448.0F : 57344.0F)

/* An 8-bit float is a NaN if its low seven bits are more than this. */
#define BW_FLOAT8_LAST(type) ((type) == BW_FLOAT8_E4M3 ? 0x7E : 0x7C)

/* A sum of up to 65,536 integers, in two's complement, is this many times the size of one. */
#define BW_WIDENING(type) (BW_TYPE_BYTES(type) == 1 ? 4U : 2U)

/* Weights that add up to at most 65,536, times this, cannot make a sum overflow. */
#define BW_SHRINK 0x1p-16F

/*
 * Integers wrap. Floats round to nearest even, and a NaN that a task makes has every bit set but
 * the sign. The larger or the smaller of a NaN and anything is a NaN. Shorter floats are summed in
 * 32 bits, and rounded to their type once in a task. 8-bit results saturate at the largest finite
 * value, as NCCL's do, even infinite ones. Only an average keeps an infinity.
 *
 * An average of floats passes averages from task to task, since a sum could overflow, and would
 * round equal inputs. A task sums each operand times its weight, and divides by the total weight.
 * - Up to 16 bits the weights are shrunk, and the division is a product with the reciprocal. That
 *   errs too little to move the average of equal operands to another element.
 * - For 32 and 64 bits, operands that are all equal are the result. If the result is not finite,
 *   the task computes it again with shrunk weights.
 *
 * An average of integers passes exact sums, of BW_WIDENING() times the element's size. Only the
 * scaled operand and a divided result are elements, and the task's `bytes` are theirs.
 */
enum bw_operator {
    BW_ADD,
    BW_MULTIPLY,
    BW_LARGER,
    BW_SMALLER,
    BW_AVERAGE,
};

struct bw_arithmetic {
    bw_u64 factor;    /* an element, in the low bytes, by which a scaled operand is multiplied */
    bw_u64 factor_at; /* if set, it is read from here instead, in memory of the operands' kind */
    unsigned divisor; /* of a sum of integers; the quotient rounds towards zero */
    unsigned char type;
    unsigned char combine; /* an enum bw_operator */
};

/* The operands are combined in order, from the first. A result may be in the very place of an
 * operand, but does not overlap one otherwise. A task that only copies may have any address and
 * length; in any other they are multiples of the element's size. */
struct bw_task {
    bw_u64 bytes;
    unsigned char operand_count;
    unsigned char result_count;
    unsigned char scaled; /* the operand that is scaled first, plus one; or 0 */
    unsigned char divides;
    unsigned char for_peers; /* a hint: a bit for each result that another core has just read */
    struct bw_arithmetic arithmetic;
    unsigned short weights[BW_FAN]; /* of floats: how many inputs each operand is the average of */
    bw_u64 operands[BW_FAN];
    bw_u64 results[BW_FAN];
};

/*
 * A move is one step of a rank's plan, like NCCL's recvReduceCopySend: it receives `bytes` from
 * each of some peers, combines them with an operand of its own, keeps the result, and sends it to
 * some peers. Any of these may be left out, but there is at least one operand and one result, and
 * at most BW_FAN of each.
 */
struct bw_move {
    bw_u64 own; /* addresses, used if the flags say so */
    bw_u64 kept;
    bw_u64 bytes;
    unsigned short from; /* where its senders, and its receivers, start in the stage's `peers` */
    unsigned short to;
    unsigned char from_count;
    unsigned char to_count;
    unsigned char own_at; /* how many senders come before its own operand */
    unsigned char flags;
    /* If it is above 1, this many moves, from this one on, form a batch: a kernel waits for all
     * their flags at once, and signals once. They have the same numbers of senders and of
     * receivers, at most one of each, and none needs anything that follows from another. */
    unsigned char batch;
};

enum {
    BW_MOVE_OWN = 1,
    BW_MOVE_KEEP = 2,
    BW_MOVE_SCALE = 4,  /* its own operand is multiplied, or for an average of integers, widened */
    BW_MOVE_DIVIDE = 8, /* it ends an average of integers */
    /* The rest let registered buffers be used in place. They come in pairs, on the moves at the two
     * ends of a transfer, and hold for all of a move's senders or all of its receivers. */
    BW_MOVE_OFFER = 16,   /* it only sends a part of the input, which stays as it is until taken */
    BW_MOVE_PULL = 32,    /* those parts lie in the senders' inputs where `own` does in this one */
    BW_MOVE_PUSH = 64,    /* the receivers keep the result where `kept` lies in this output */
    BW_MOVE_PUSHED = 128, /* it has one operand, received, and its place may be written early */
};

#endif
