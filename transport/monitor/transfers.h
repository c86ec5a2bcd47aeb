/* The deadlines of sends and receives. */
#ifndef BW_TRANSPORT_MONITOR_TRANSFERS_H
#define BW_TRANSPORT_MONITOR_TRANSFERS_H

#include "transport/group/group.h"

/* The number, from 0, of the end's first message that is not over. */
uint64_t bw_oldest_message(const struct bw_end *end);

/* At every tick of an open group. */
void bw_transfers_watch(byway_group *group, bw_time elapsed);

/* Appends a sentence for each send or receive that is waiting for its peer. */
void bw_transfers_describe_wait(const byway_group *group, char *text, size_t size);

#endif
