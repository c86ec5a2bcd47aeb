/*
 * Back-pressure for streams. A caller that filled the driver's queue would block in there, beyond
 * the reach of its deadline and perhaps holding up other threads. So the group counts the entries
 * that it has on each stream.
 */
#ifndef BW_TRANSPORT_EXEC_QUEUE_H
#define BW_TRANSPORT_EXEC_QUEUE_H

#include "transport/group/group.h"

/* What a step of flags and a copy may take. */
#define BW_STEP_ENTRIES 4

/* Needs the group's `lock`. An empty queue has room for any number. */
bool bw_queue_has_room(byway_group *group, uint64_t stream, unsigned entries);

/* Notes entries that were put on a stream. They are over once *word has reached `value`. */
void bw_queue_add(byway_group *group, uint64_t stream, unsigned entries, const bw_u64 *word,
                  uint64_t value);

void bw_queues_free(byway_group *group);

#endif
