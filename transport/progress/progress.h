/*
 * The progress engine: moves host buffers and records completions. A waiting caller runs it, or
 * else the progress thread does.
 */
#ifndef BW_TRANSPORT_PROGRESS_PROGRESS_H
#define BW_TRANSPORT_PROGRESS_PROGRESS_H

#include "transport/group/group.h"
#include "transport/group/progress_wake.h"

/* These three need the group's `lock`. The first two are true if anything moved or completed. */
bool bw_progress_end(struct bw_end *end);
bool bw_progress(byway_group *group);
/* Makes sure that an end's new operations make progress, even if the caller never comes back. */
void bw_progress_adopt(struct bw_end *end);

/* How many polls are worth making between two pauses. */
unsigned bw_pace_polls(const byway_group *group);

/* The pause after polls that did, or did not, move anything. Called without the lock. */
void bw_pace(byway_group *group, struct bw_pace *pace, bool moved);

/* The halves of bw_pace(), for a thread that waits on several groups. If the first returns true,
 * it has armed the doorbell, and the caller must call bw_net_arm(). The second returns one of the
 * two constants, or how long to sleep. `hears_doorbell` says that the sleep will be on this
 * group's. */
#define BW_PAUSE_NONE 0
#define BW_PAUSE_YIELD 1
bool bw_pace_note(byway_group *group, struct bw_pace *pace, bool moved);
bw_time bw_pace_pause(const byway_group *group, const struct bw_pace *pace, bool moved,
                      bool hears_doorbell);

#endif
