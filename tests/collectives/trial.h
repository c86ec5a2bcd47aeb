/* One operation to try, and what each rank's memory must hold before and after it. */
#ifndef BW_TESTS_COLLECTIVES_TRIAL_H
#define BW_TESTS_COLLECTIVES_TRIAL_H

#include "tests/collectives/reference.h"

#define EACH_COLLECTIVE(operation)                                                       \
    for (byway_operation operation = BYWAY_ALL_REDUCE; (operation) < BW_OPERATION_COUNT; \
         (operation)++)

enum placing {
    APART,
    IN_PLACE,
    IN_PLACE_ON_ODD_RANKS,
};

struct trial {
    byway_operation operation;
    int ranks;
    size_t count; /* for uneven blocks, the most in one */
    byway_type type;
    byway_reduction how;
    int root;
    enum placing placing;
    uint64_t seed;
};

/* One rank's buffers, as they lie in an arena of `bytes`, with guards around them. */
struct scene {
    const struct trial *trial;
    int rank;
    size_t bytes;
    size_t input_at;
    size_t output_at;
    size_t input_count; /* 0 if the rank has no such buffer */
    size_t output_count;
    size_t counts[2][TRIAL_RANKS]; /* of uneven blocks: the input's, then the output's */
    size_t offsets[2][TRIAL_RANKS];
    bool end_to_end;
    uint64_t factor;
};

bool reduces(byway_operation operation);
bool has_root(byway_operation operation);

void scene_set(struct scene *scene, const struct trial *trial, int rank);
void scene_before(const struct scene *scene, char *arena);

/* Whether the arena is as it must be afterwards. If not, it says where on stderr. */
bool scene_is_right(const struct scene *scene, const char *arena);

/* A trial of about `bytes` in its larger buffer, with all else drawn by lot from the seed. */
struct trial trial_drawn(byway_operation operation, int ranks, size_t bytes, uint64_t seed);

void trial_print(const struct trial *trial);

#endif
