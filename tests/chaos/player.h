/* One rank's part in a plot. It acts as a careful application does: at its first error it aborts.
 */
#ifndef BW_TESTS_CHAOS_PLAYER_H
#define BW_TESTS_CHAOS_PLAYER_H

#include <pthread.h>

#include "tests/chaos/plot.h"
#include "tests/collectives/act.h"
#include "tests/support/holdings.h"

/* What the ranks and the test's own process share. */
struct stage {
    _Atomic uint32_t cue;      /* the victim has reached the plot's step */
    _Atomic uint32_t arrivals; /* of thread ranks at their meetings */
    _Atomic uint32_t posts;    /* the other ranks that have posted what the mischief strikes */
    _Atomic uint32_t has_id;
    byway_id id;       /* for the ranks that join afresh */
    atomic_bool ended; /* some rank has met an error, or left */
    atomic_bool shrink_failed;
    bool recovering;
    enum mischief second;   /* the plot's, unless it does not fit who is left */
    atomic_int callers;     /* the members that have yet to call byway_group_recover() */
    atomic_bool has_struck; /* that has */
    struct {
        bool member; /* of the first group, and alive */
        bool doomed; /* the second mischief keeps it from going on */
        bool wedged; /* its GPU work will never end */
        bool failed;
    } ranks[PLOT_RANKS];
};

/* Both are set before the ranks are forked. */
extern struct plot plot;
extern struct stage *stage;

static inline bool survives(int rank)
{
    return stage->ranks[rank].member && !stage->ranks[rank].doomed;
}

bool any_is_wedged(void);

/* In seconds: the most that a call may take. That is far above the plot's short deadlines, and
 * below its long ones, which nothing should have to wait for. A recovery's are only just below. */
#define CALL_LIMIT 45
#define PATIENT_SECONDS (CALL_LIMIT - 5)

/* A rank, as a member of one group. */
struct role {
    struct rank view;
    void *handle; /* NULL where the rank is left out */
    void *registration;
    /* These three are for NCCL. */
    atomic_bool aborted;
    pthread_mutex_t abort_lock;
    int abort_result;
};

#define PLAYER_ACTS (2 * STEP_ACTS)

struct player {
    struct rank *rank;
    struct role first;
    struct role derived;
    bool has_derived;
    struct buffer buffers[2]; /* host memory, and the rank's best */
    struct buffer pinned;     /* for the witness: plot.room bytes, and then a marker for each act */
    struct act acts[PLAYER_ACTS];
    bool expected[PLAYER_ACTS]; /* the act's marker */
    int act_count;
    void *streams[2]; /* the second is the first again if the vendor has no graphs */
    void *graphs[2];  /* one for each stream */
    bool is_held;     /* it has left the release of its streams to the recovery */
    int step;
    const char *call;
    uint32_t meetings;
    atomic_long hooks_open;
    struct holdings before;
};

/* A call into the library. It is false if that fails, and a failure must be one that the plot
 * explains. */
#define WORKS(player, call) (call_begin(player, #call), call_end(player, call))
void call_begin(struct player *player, const char *call);
bool call_end(struct player *player, byway_status status);

/* Thread ranks meet, as they must if they share a GPU. False once any rank has stopped playing. */
bool meet(struct player *player);

/* For the victim, at the plot's moment. False if the mischief is that it leaves. */
bool suffer(struct player *player);

/* Makes `handle` the role's. */
bool role_take(struct player *player, struct role *role, void *handle);
void role_drop(struct player *player, struct role *role);

void graphs_destroy(struct player *player);

/* Steps of the job, in this order. */
void player_prepare(struct rank *rank);
void player_play(struct rank *rank);
void player_recover(struct rank *rank);
void player_leave(struct rank *rank);
void player_count(struct rank *rank);

#endif
