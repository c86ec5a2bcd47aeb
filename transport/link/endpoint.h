/*
 * An endpoint is a reliable, ordered connection between two ranks over a network. Each kind of link
 * makes one; the proxy uses them all alike. It carries either bytes or frames, for all its life.
 *
 * For bytes it behaves like a socket that never blocks, with one more promise from its user: bytes
 * or room that were offered and not taken stay untouched, and are what the next call starts with.
 * So an endpoint may have a NIC at work on them meanwhile, and count them only once the NIC has
 * finished.
 *
 * Frames keep their bounds, so a receiver can post slots before it knows the sizes, and a NIC can
 * fill several of them at once.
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

#define BW_FRAMES 64 /* the most that are posted and not done, in each direction */

struct bw_frame_header {
    uint64_t bytes;   /* of the body; may be 0 */
    uint64_t note[5]; /* the user's */
};

/* A sender fills in both parts. A receiver gives the room for the body, and gets the header. */
struct bw_frame {
    struct bw_frame_header header;
    struct bw_piece body;
};

/* One direction's frames. Frame n, which lies at n modulo BW_FRAMES, goes to the receiver's frame
 * n. From its post until it is done or the endpoint is closed, a frame belongs to the endpoint. */
struct bw_frame_queue {
    uint64_t posted; /* the user raises this */
    uint64_t done;   /* and the endpoint these: a received body is then visible to the GPU too */
    uint64_t moved;  /* how much of frame `done` has crossed, if the endpoint can tell */
    struct bw_frame frames[BW_FRAMES];
};

static inline struct bw_frame *bw_frame_at(struct bw_frame_queue *queue, uint64_t number)
{
    return &queue->frames[number % BW_FRAMES];
}

#define BW_ENDPOINT_PIECES 16 /* the most that one call takes */
#define BW_ENDPOINT_FDS 10

/* A link that has no rails, or hides them, gives zeros. */
struct bw_rail_count {
    _Alignas(2) uint8_t up;
    uint8_t all;
};

struct bw_endpoint {
    const struct bw_endpoint_ops *ops;
    byway_path path;       /* what carries the bytes now; it can change back */
    bool gpudirect;        /* pieces may be device memory, in a region */
    size_t gpudirect_from; /* a smaller message crosses sooner by way of host memory */
    struct bw_rail_count rails;
    const char *loss; /* while it has rails and none is up: what became of the last */
};

struct bw_endpoint_ops {
    /* *moved is how many bytes, from the start of the pieces, the caller may now reuse or read. */
    byway_status (*send)(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                         unsigned count, size_t *moved);
    byway_status (*receive)(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                            unsigned count, size_t *moved);
    /* These take the same queue each time. A sent frame may have to wait for the receiver's post.
     * A body that is larger than its room fails the endpoint, and nothing is written past that. */
    byway_status (*send_frames)(struct bw_endpoint *endpoint, struct bw_frame_queue *queue);
    byway_status (*receive_frames)(struct bw_endpoint *endpoint, struct bw_frame_queue *queue);
    /* Does the endpoint's housekeeping, such as credits and failover, for which the peer may need
     * this end even while this end is idle. Call it at least every 200 ms. *flushed: all that was
     * sent will arrive even if the endpoint is closed now. */
    byway_status (*poll)(struct bw_endpoint *endpoint, bw_time now, bool *flushed);
    /* Before a sleep: gives the descriptors on which there will be news for a sender, a receiver or
     * both. Call the verbs above once more between this and the sleep. A link's own threads may
     * instead wake the user directly. */
    unsigned (*arm)(struct bw_endpoint *endpoint, bool sending, bool receiving,
                    struct pollfd fds[BW_ENDPOINT_FDS]);
    /* Afterwards no NIC or thread touches any piece. It does not block. */
    void (*close)(struct bw_endpoint *endpoint);
};

#endif
