/* The list for the kernel that copies a transfer between mapped GPUs. A peer's lists are pinned at
 * their first launch, and then used again. */
#ifndef BW_TRANSPORT_AGENT_KERNEL_LIST_H
#define BW_TRANSPORT_AGENT_KERNEL_LIST_H

#include "transport/agent/copier.h"
#include "transport/agent/region.h"

struct bw_kernel_list {
    struct bw_kernel_list *next; /* among the peer's spare ones, which are all pinned */
    char *memory;
    size_t bytes;
    size_t used;
    struct bw_own_memory *pinned; /* once the group has taken the memory; or NULL */
    uint64_t tables[2];           /* the serial numbers of those that it starts with; or 0 */
    struct bw_spans_args args;    /* with offsets into the memory */
};

/* `ends` is the local and the remote selection, whose pieces have `bytes` in all. It takes the
 * agent's lock itself, and fails if the connection has. */
byway_status bw_kernel_list_make(byway_peer *peer, const struct bw_selection ends[2], bool puts,
                                 uint64_t bytes, struct bw_kernel_list **list);

/* For the side's thread. The stream stores the kernel's ticket at `flag`. */
byway_status bw_kernel_list_launch(struct bw_kernel_list *list, struct bw_copier *copier,
                                   uint64_t flag);

/* Has the kernel skip what it has not begun. */
void bw_kernel_list_cancel(struct bw_kernel_list *list);

/* The rest needs the agent's lock. Before a launch: moves the list into a spare one, to save
 * pinning it. */
struct bw_kernel_list *bw_kernel_list_trade(byway_peer *peer, struct bw_kernel_list *list);

void bw_kernel_list_return(byway_peer *peer, struct bw_kernel_list *list);

/* Waits until all are back, before the group ends. */
void bw_kernel_lists_free(byway_peer *peer);

#endif
