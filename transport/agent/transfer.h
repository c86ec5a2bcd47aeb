/*
 * A transfer's life. It fails at once when it is cancelled, late or refused, but is *over*, and
 * reported, only when nothing touches its memory. The functions here need the agent's lock.
 */
#ifndef BW_TRANSPORT_AGENT_TRANSFER_H
#define BW_TRANSPORT_AGENT_TRANSFER_H

#include "transport/agent/kernel_list.h"

TAILQ_HEAD(bw_transfer_queue, byway_transfer);

struct byway_transfer {
    byway_peer *peer;
    size_t references;                /* its handle, requests, and the peer until it is over */
    LIST_ENTRY(byway_transfer) entry; /* among the peer's that are not over */
    struct bw_transfer_queue *queue;  /* where it waits for its next request or its kernel */
    TAILQ_ENTRY(byway_transfer) queued;

    enum bw_verb verb;
    byway_table *local; /* these two are NULL if it has no pieces */
    byway_table *remote;
    byway_region *import;
    uint64_t bytes;
    void *notification; /* until that is sent */
    size_t notification_bytes;

    struct bw_kernel_list *list; /* if one kernel is to copy it all */
    /* Otherwise these. Each remote end is a place, and `bytes` may have BW_ON_DEVICE. */
    struct bw_span *spans;
    size_t count;
    size_t next; /* the first span that is not wholly in a request, and how much of it is */
    uint64_t offset;
    uint64_t crossed;
    uint64_t ticket; /* of its kernel */

    unsigned requests; /* that have no reply yet */
    unsigned touches;  /* copies of its local memory that have begun and not ended */
    bw_time timeout;
    struct bw_timer timer; /* to its deadline; after a failure, to the `stall` deadline */
    struct bw_notice outcome;
    bool is_over;
};

static inline bool bw_transfer_has_failed(const byway_transfer *transfer)
{
    return transfer->outcome.status != BYWAY_OK;
}

/* Starts a transfer that has its verb, its data and its timeout. It has one reference, the
 * caller's. If the connection has failed, so has it. */
void bw_transfer_start(byway_transfer *transfer, byway_peer *peer);

/* Moves it to the end of a queue, or with NULL, out of its own. */
void bw_transfer_enqueue(byway_transfer *transfer, struct bw_transfer_queue *queue);

/* Call it after a request or a touch has ended. It may free a transfer that has no handle, as may
 * the next two. */
void bw_transfer_advance(byway_transfer *transfer);

/* With `status` and the last error, unless it has failed or is over. */
void bw_transfer_fail(byway_transfer *transfer, byway_status status);

/* Fails it if it is late. Gives whether it is over, or its memory stays lent. */
bool bw_transfer_review(byway_transfer *transfer);

/* As byway_transfer_wait(). */
byway_status bw_transfer_wait(byway_transfer *transfer);

void bw_transfer_drop(byway_transfer *transfer);

#endif
