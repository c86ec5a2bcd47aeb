/*
 * Quiescing: tells when GPU resources can be freed safely.
 *
 * Freeing, unpinning and unmapping wait for every stream of the context, and hold up its other
 * threads meanwhile. If one of those streams is parked on a peer, the process can deadlock. So
 * these calls are made only while no group of this process has GPU work in flight, and none can be
 * posted.
 */
#ifndef BW_TRANSPORT_GROUP_QUIESCE_H
#define BW_TRANSPORT_GROUP_QUIESCE_H

#include "transport/group/group.h"

/* None of this rank's own GPU work is unfinished. */
bool bw_gpu_is_idle(const byway_group *group);

/* The GPU is idle, and neither this rank's CPU nor any peer can touch the rank's buffers. */
bool bw_is_quiesced(const byway_group *group);

/* Brackets the enqueuing of work that may park. */
void bw_process_post_begin(void);
bool bw_process_post_try(void); /* false if the process is paused */
void bw_process_post_end(void);

/* The process's lock, over its list of groups that have a GPU. */
byway_group **bw_process_lock(void);
bool bw_process_try_lock(void);
void bw_process_unlock(void);

/*
 * For a thread of Byway's own, which then cannot pause a process that has graphs. The program can
 * launch one at any time, and a pause does not hold that back. A free would wait for such a replay,
 * and hold up the launch that the replay is waiting for. Within a call, the program has chosen the
 * moment.
 */
void bw_process_enter_background(void);

/* Whether such a thread has been refused since the last call. It keeps trying. */
bool bw_process_take_leftovers(void);

/* With the lock held. If true, nothing is in flight or can be posted until bw_process_resume(). */
bool bw_process_pause(void);
void bw_process_resume(void);

/* A trial in this process has hung, so the process will never quiesce again. */
void bw_process_set_wedged(void);

#endif
