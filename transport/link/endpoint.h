/*
 * An endpoint is a reliable, ordered stream of bytes in each direction between two ranks, over a
 * network. `tcp` and `rdma` each make one; the proxy uses either alike.
 *
 * An endpoint behaves like a socket that never blocks, with one more promise from its user: bytes
 * or room that were offered and not taken stay untouched, and are what the next call starts with.
 * So an endpoint may have a NIC at work on them meanwhile, and count them only once the NIC has
 * finished.
 *
 * One thread at a time uses an endpoint. A failure is permanent, and sets the last error.
 */
#ifndef BW_TRANSPORT_LINK_ENDPOINT_H
#define BW_TRANSPORT_LINK_ENDPOINT_H

#include <byway/common.h>

#include "base/deadline.h"

/* Memory that is registered with the NICs. */
struct bw_region;

struct bw_piece {
    void *address;
    size_t bytes;
    struct bw_region *region; /* the one that holds it, or NULL for plain host memory */
};

#define BW_ENDPOINT_PIECES 16 /* the most that one call takes */
#define BW_ENDPOINT_FDS 10

struct bw_endpoint {
    const struct bw_endpoint_ops *ops;
    byway_path path; /* what carries the bytes now */
    bool gpudirect;  /* pieces may be device memory, in a region */
};

struct bw_endpoint_ops {
    /* *moved is how many bytes, from the start of the pieces, the caller may now reuse or read. */
    byway_status (*send)(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                         unsigned count, size_t *moved);
    byway_status (*receive)(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                            unsigned count, size_t *moved);
    /* Does the endpoint's housekeeping, such as credits and failover, for which the peer may need
     * this end even while this end is idle. Call it at least every 200 ms. *flushed: all that was
     * sent will arrive even if the endpoint is closed now. */
    byway_status (*poll)(struct bw_endpoint *endpoint, bw_time now, bool *flushed);
    /* Before a sleep: gives the descriptors on which there will be news for a sender, a receiver or
     * both. Call the verbs above once more between this and the sleep. */
    unsigned (*arm)(struct bw_endpoint *endpoint, bool sending, bool receiving,
                    struct pollfd fds[BW_ENDPOINT_FDS]);
    /* Afterwards no NIC touches any piece. It does not block. */
    void (*close)(struct bw_endpoint *endpoint);
};

#endif
