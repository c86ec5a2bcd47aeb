/* Moving host buffers and noting completions: in callers that wait, and else in a thread. */
#ifndef BW_TRANSPORT_PROGRESS_PROGRESS_H
#define BW_TRANSPORT_PROGRESS_PROGRESS_H

#include "transport/group/group.h"

/* These five need the group's `lock`. The first two are true if anything moved or completed. */
bool bw_progress_end(struct bw_end *end);
bool bw_progress(byway_group *group);
/* Makes sure that an end's new operations are seen to, even if the caller never comes back. */
void bw_progress_adopt(struct bw_end *end);
/* The same for whatever has been added to `cpu_pending`, or left by a caller that was waiting. */
void bw_progress_rouse(byway_group *group);
/* For operations that no caller is likely to be waiting on. */
void bw_progress_hurry(byway_group *group);

/* A wait in hand: it spins briefly, then sleeps. It starts as all zero. */
struct bw_pace {
    bw_time now;
    bw_time idle_since;
    uint32_t bell;
    bw_time armed_at;
};

/* How many polls are worth making between two pauses. */
unsigned bw_pace_polls(const byway_group *group);

/* The pause after polls that did, or did not, move anything. Called without the lock. */
void bw_pace(byway_group *group, struct bw_pace *pace, bool moved);

/* The group is served in the background between these two. Stopping is safe without a start, and
 * twice. */
byway_status bw_progress_start(byway_group *group);
void bw_progress_stop(byway_group *group);

#endif
