/*
 * A transfer that both ends can check. Each end builds the same list of spans, and a seed gives the
 * patterns of all the areas. So either end knows what every byte of its own must be, between the
 * spans and in the guards too.
 */
#ifndef BW_TESTS_AGENT_TRIAL_H
#define BW_TESTS_AGENT_TRIAL_H

#include "tests/agent/agents.h"

#define TRIAL_AREAS 4

/* The initiator's memory, and the target's. */
enum side {
    LOCAL,
    REMOTE,
};

enum verb {
    GET,
    PUT,
};

static inline enum side destination_of(enum verb verb)
{
    return verb == PUT ? REMOTE : LOCAL;
}

enum form {
    PIECES,
    TABLE,   /* in order, with more pieces than are used */
    INDICES, /* into a table that has another order */
    FORMS,
};

enum contents {
    UNTOUCHED,
    ARRIVED,
    PARTLY, /* each byte is as in one of the other two */
    POISONED,
};

struct span {
    uint8_t area[2];
    size_t at[2];
    size_t bytes;
};

struct trial {
    struct rank *rank;
    byway_peer *peer;
    struct area areas[2][TRIAL_AREAS];
    size_t area_count[2];
    struct span *spans;
    size_t count;
    size_t repeats; /* the list is this many more times as long, and so takes longer */
    enum form forms[2];
};

/* Every rank calls these together. Each letter is an area: `h` of host memory, `d` of the rank's
 * best. The trial has one span, over the whole of the first areas. */
struct trial trial_make(struct rank *rank, const char *local, const char *remote, size_t bytes);
void trial_free(struct trial *trial);

/* New spans, all empty, for the caller to fill in. */
struct span *trial_spans(struct trial *trial, size_t count);

/* Cuts the areas into cells, and pairs those at random. A span fills its cells, or if `ragged`
 * takes any part of them. */
void trial_scatter(struct trial *trial, uint64_t seed, size_t cell, bool ragged);

/* Seeds are below 2^20. Given PARTLY, a check says which of the first three it has found. */
void trial_fill(const struct trial *trial, enum side side, uint64_t seed);
enum contents trial_check(const struct trial *trial, enum side side, uint64_t seed,
                          enum contents contents);

/* Overwrites a side as fast as it can, so that even a write which is only just late shows. */
void trial_poison(const struct trial *trial, enum side side);

/* The lists' arrays are overwritten, and their tables destroyed, as soon as the post returns. */
byway_status trial_post(const struct trial *trial, enum verb verb,
                        const byway_transfer_options *options, byway_transfer **transfer);

/* Posts and waits. It gives the failure of either. */
byway_status trial_try(const struct trial *trial, enum verb verb,
                       const byway_transfer_options *options);

/* Every rank calls these together, and is both an initiator and its peer's target. The first fills
 * both sides and returns a seed for the second, which checks them. */
uint64_t trial_begin(const struct trial *trial);
void trial_end(const struct trial *trial, enum verb verb, uint64_t seed, enum contents contents);

/* Those two around a put, and around a get. */
void trial_run(const struct trial *trial);

/* A step: a trial of a ragged list over host and device memory. */
void move_some(struct rank *rank);

/* The next of a sequence of numbers that `state` names, below `limit`. */
uint64_t draw(uint64_t *state, uint64_t limit);

#endif
