#include "tests/collectives/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUARD 128
#define UNTOUCHED 0xff /* a NaN in every floating-point type, which only an input must not hold */
#define PERIOD 251     /* of the data: a prime, so that a misplaced line or piece shows */

bool reduces(byway_operation operation)
{
    return operation == BYWAY_ALL_REDUCE || operation == BYWAY_REDUCE ||
           operation == BYWAY_REDUCE_SCATTER;
}

bool has_root(byway_operation operation)
{
    return operation == BYWAY_REDUCE || operation == BYWAY_BROADCAST || operation == BYWAY_GATHER ||
           operation == BYWAY_SCATTER;
}

static bool is_in_place(const struct trial *trial, int rank)
{
    return trial->placing == IN_PLACE || (trial->placing == IN_PLACE_ON_ODD_RANKS && rank % 2);
}

static size_t uneven_count(const struct trial *trial, int from, int to)
{
    bool mirrored = trial->placing != APART && from > to;
    uint64_t bits =
        scramble(trial->seed + (mirrored ? to * TRIAL_RANKS + from : from * TRIAL_RANKS + to));
    return bits % 4 ? (bits >> 2) % (trial->count + 1) : 0;
}

/* End to end, or else backwards and with gaps. Returns where the last block ends. */
static size_t set_blocks(struct scene *scene, int side)
{
    const struct trial *trial = scene->trial;
    size_t next = 0;
    size_t end = 0;
    for (int k = 0; k < trial->ranks; k++) {
        int peer = scene->end_to_end ? k : trial->ranks - 1 - k;
        size_t count =
            side ? uneven_count(trial, peer, scene->rank) : uneven_count(trial, scene->rank, peer);
        scene->counts[side][peer] = count;
        scene->offsets[side][peer] = next += scene->end_to_end ? 0 : k % 3;
        next += count;
        end = count ? next : end;
    }
    return end;
}

static void set_counts(struct scene *scene)
{
    const struct trial *trial = scene->trial;
    size_t one = trial->count;
    size_t each = one * trial->ranks;
    bool root = scene->rank == trial->root;
    const size_t counts[BW_OPERATION_COUNT][2] = {
        [BYWAY_SEND] = {one, 0},
        [BYWAY_RECV] = {0, one},
        [BYWAY_ALL_REDUCE] = {one, one},
        [BYWAY_REDUCE] = {one, root ? one : 0},
        [BYWAY_BROADCAST] = {root ? one : 0, one},
        [BYWAY_ALL_GATHER] = {one, each},
        [BYWAY_REDUCE_SCATTER] = {each, one},
        [BYWAY_ALL_TO_ALL] = {each, each},
        [BYWAY_GATHER] = {one, root ? each : 0},
        [BYWAY_SCATTER] = {root ? each : 0, one},
    };
    bool uneven = trial->operation == BYWAY_ALL_TO_ALL_UNEVEN;
    scene->input_count = uneven ? set_blocks(scene, 0) : counts[trial->operation][0];
    scene->output_count = uneven ? set_blocks(scene, 1) : counts[trial->operation][1];
}

void scene_set(struct scene *scene, const struct trial *trial, int rank)
{
    size_t unit = byway_type_bytes(trial->type);
    scene->trial = trial;
    scene->rank = rank;
    scene->end_to_end = scramble(trial->seed) % 2;
    scene->factor = sample_factor(trial->type, rank);
    set_counts(scene);
    size_t input = scene->input_count * unit;
    size_t output = scene->output_count * unit;
    /* Half of the trials start on a line, and the others wherever an element may. */
    size_t start = GUARD + (trial->seed % 2 ? scramble(trial->seed + rank) % 8 * unit : 0);
    scene->input_at = scene->output_at = start;
    if (!is_in_place(trial, rank) || !input || !output)
        scene->output_at += (input + 2 * GUARD) / GUARD * GUARD;
    else if (input < output)
        scene->input_at += rank * input;
    else if (output < input)
        scene->output_at += rank * output;
    size_t ends[] = {scene->input_at + input, scene->output_at + output};
    scene->bytes = (ends[0] > ends[1] ? ends[0] : ends[1]) + GUARD;
}

/* Writes `count` elements of a rank's input, from its element `first`. */
static void put(const struct trial *trial, char *to, int rank, size_t first, size_t count)
{
    size_t unit = byway_type_bytes(trial->type);
    byway_reduction how = reduces(trial->operation) ? trial->how : BYWAY_MAX;
    for (size_t i = 0; i < count && i < PERIOD; i++)
        element_set(to, trial->type, i,
                    sample(trial->type, how, trial->seed, rank, (first + i) % PERIOD));
    for (size_t done = PERIOD; done < count; done *= 2)
        memcpy(to + done * unit, to, (count - done < done ? count - done : done) * unit);
}

/* An average's last bits depend on the order of its steps, so the reference judges each element
 * that was found. It keeps those that are right, and changes the others. */
static void put_reduced(const struct trial *trial, char *to, const char *found, size_t first,
                        size_t count)
{
    size_t period = PERIOD * byway_type_bytes(trial->type);
    size_t bytes = count * byway_type_bytes(trial->type);
    memcpy(to, found, bytes);
    for (size_t at = 0; at < bytes; at += period) {
        size_t some = bytes - at < period ? bytes - at : period;
        if (at && !memcmp(found + at, found + at - period, some))
            continue;
        for (size_t i = 0; i < some / byway_type_bytes(trial->type); i++) {
            uint64_t element = element_get(found + at, trial->type, i);
            bool judged = at && element == element_get(found + at - period, trial->type, i);
            if (!judged && !is_reduction_of_samples(element, trial->type, trial->how, trial->seed,
                                                    trial->ranks, (first + i) % PERIOD))
                element_set(to + at, trial->type, i, ~element);
        }
    }
}

/* An uneven block is numbered for its receiver, so that neither end needs the other's offsets. */
static void put_uneven(const struct scene *scene, char *buffer, int side)
{
    const struct trial *trial = scene->trial;
    for (int peer = 0; peer < trial->ranks; peer++)
        put(trial, buffer + scene->offsets[side][peer] * byway_type_bytes(trial->type),
            side ? peer : scene->rank, side ? scene->rank : peer, scene->counts[side][peer]);
}

void scene_before(const struct scene *scene, char *arena)
{
    memset(arena, UNTOUCHED, scene->bytes);
    if (scene->trial->operation == BYWAY_ALL_TO_ALL_UNEVEN)
        put_uneven(scene, arena + scene->input_at, 0);
    else
        put(scene->trial, arena + scene->input_at, scene->rank, 0, scene->input_count);
}

static void scene_after(const struct scene *scene, char *arena, const char *found)
{
    const struct trial *trial = scene->trial;
    byway_operation operation = trial->operation;
    char *output = arena + scene->output_at;
    size_t count = trial->count;
    bool own_block = operation == BYWAY_REDUCE_SCATTER || operation == BYWAY_ALL_TO_ALL ||
                     operation == BYWAY_SCATTER;
    size_t first = own_block ? scene->rank * count : 0;
    scene_before(scene, arena);
    if (operation == BYWAY_ALL_TO_ALL_UNEVEN)
        put_uneven(scene, output, 1);
    else if (operation == BYWAY_RECV)
        put(trial, output, (scene->rank + trial->ranks - 1) % trial->ranks, 0, count);
    else if (reduces(operation))
        put_reduced(trial, output, found + scene->output_at, first, scene->output_count);
    else if (operation == BYWAY_BROADCAST || operation == BYWAY_SCATTER)
        put(trial, output, trial->root, first, count);
    else
        for (int rank = 0; scene->output_count && rank < trial->ranks; rank++)
            put(trial, output + rank * count * byway_type_bytes(trial->type), rank, first, count);
}

struct trial trial_drawn(byway_operation operation, int ranks, size_t bytes, uint64_t seed)
{
    uint64_t lot = scramble(seed);
    struct trial trial = {.operation = operation,
                          .ranks = ranks,
                          .type = lot % BW_TYPE_COUNT,
                          .how = (lot >> 8) % BW_REDUCTION_COUNT,
                          .root = (int)((lot >> 16) % ranks),
                          .placing = (lot >> 32) % 3,
                          .seed = seed};
    /* The reference's sums of floats would not be exact. */
    if (ranks > 32 && is_float(trial.type) && trial.how != BYWAY_AVERAGE)
        trial.type = BYWAY_INT32;
    size_t block = operation <= BYWAY_BROADCAST ? bytes : bytes / ranks;
    trial.count = block / byway_type_bytes(trial.type) + (bytes != 0);
    return trial;
}

void trial_print(const struct trial *trial)
{
    fprintf(stderr, "%s of %zu %s, %s, %d ranks, root %d, placing %d, seed %llu\n",
            byway_operation_name(trial->operation), trial->count, byway_type_name(trial->type),
            byway_reduction_name(trial->how), trial->ranks, trial->root, trial->placing,
            (unsigned long long)trial->seed);
}

bool scene_is_right(const struct scene *scene, const char *arena)
{
    char *wanted = malloc(scene->bytes);
    if (!wanted)
        return false;
    scene_after(scene, wanted, arena);
    bool right = !memcmp(arena, wanted, scene->bytes);
    size_t at = 0;
    while (!right && arena[at] == wanted[at])
        at++;
    if (!right) {
        trial_print(scene->trial);
        fprintf(stderr,
                "  rank %d has 0x%02x for 0x%02x at %zu; its input is at %zu, output at %zu\n",
                scene->rank, (unsigned char)arena[at], (unsigned char)wanted[at], at,
                scene->input_at, scene->output_at);
    }
    free(wanted);
    return right;
}
