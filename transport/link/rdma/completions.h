/*
 * A port's completion queue and channel, which all its rails share. Whichever thread polls the
 * queue sorts the completions into the rails' inboxes. Thread-safe.
 */
#ifndef BW_TRANSPORT_LINK_RDMA_COMPLETIONS_H
#define BW_TRANSPORT_LINK_RDMA_COMPLETIONS_H

#include "transport/link/rdma/port.h"

/* A queue pair's work requests. If it fails, each of them gives a completion. */
#define BW_SEND_DEPTH 192
#define BW_RECEIVE_DEPTH 104

/* A write with an immediate that has come. */
struct bw_arrival {
    uint32_t immediate;
    uint32_t bytes;
};

#define BW_ARRIVALS 16

/* What a rail's completions have told so far. */
struct bw_tally {
    uint64_t completed; /* work requests of the send queue, from the first */
    uint64_t polled;    /* successful completions of any kind */
    uint8_t error;      /* the first that failed: an enum ibv_wc_status */
    bool broken;        /* the queue cannot be polled */
};

struct bw_inbox;

/* Makes no queue yet. `rails` is how many of them one queue should serve. NULL if out of memory. */
struct bw_completions *bw_completions_create(unsigned rails);

/* After all its inboxes have been closed. NULL is ignored. */
void bw_completions_destroy(struct bw_completions *completions);

/* Reserves room for all that one queue pair can complete, in *queue. An inbox that is `alone` gets
 * a queue of its own, and cannot be armed. */
byway_status bw_inbox_open(const struct bw_port *port, bool alone, struct bw_inbox **inbox,
                           struct ibv_cq **queue);

/* Once its queue pair has been destroyed. */
void bw_inbox_close(struct bw_inbox *inbox);

/* The `wr_id` for a rail's work request with this number; for a receive, any number will do. */
uint64_t bw_inbox_id(const struct bw_inbox *inbox, uint64_t number);

/* If it gives fewer than BW_ARRIVALS, there are no more. */
unsigned bw_inbox_poll(struct bw_inbox *inbox, struct bw_arrival arrivals[BW_ARRIVALS],
                       struct bw_tally *tally);

/* Gives a descriptor that is readable after the queue's next completion, for whichever rail. */
int bw_inbox_arm(struct bw_inbox *inbox);

#endif
