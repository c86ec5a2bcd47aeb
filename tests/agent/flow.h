/*
 * The chaos test's flows. A flow is a connection and a thread at each end. For each of its leases,
 * the target registers memory, the initiator makes one transfer, and the target withdraws the key.
 * Both ends draw the same leases from the seed, so each knows what may happen.
 */
#ifndef BW_TESTS_AGENT_FLOW_H
#define BW_TESTS_AGENT_FLOW_H

#include "tests/agent/trial.h"

#define FLOWS 4
#define LEASES 12

enum trouble {
    NO_TROUBLE,
    PAUSES,
    LONG_STOP, /* past the `peer` deadline */
    KILL,
    RESETS,
    FLAPS,
    TROUBLES,
};

struct flow {
    int ranks[2]; /* for each side */
    char memory[2][3];
    byway_key keys[2]; /* of the latest lease */
    byway_key standing_key;
    /* These count the leases that have come so far. */
    _Atomic uint32_t offered, posted, withdrawing, ended;
    struct {
        _Atomic byway_status status;
        atomic_bool notified;
        atomic_bool incomplete; /* the target found a put so once it had withdrawn the key */
    } outcomes[LEASES];
};

/* In memory that the test and its ranks share. */
extern struct plot {
    uint64_t seed;
    size_t bytes; /* of each area */
    enum trouble trouble;
    int victim;
    atomic_bool struck; /* set before the trouble begins */
    struct flow flows[FLOWS];
    size_t flow_count;
    atomic_uint posts;
    atomic_uint whole, midway, lost; /* transfers that succeeded, or stopped so, or lost a peer */
    atomic_uint paths;               /* a bit for each that was used */
} * plot;

/* Steps, in this order. The first is for every rank, and the others for those that are left. */
void flows_prepare(struct rank *rank);
void flows_play(struct rank *rank);
void flows_check(struct rank *rank);

#endif
