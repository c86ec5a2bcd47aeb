/*
 * A resumable socket is a stream of bytes that outlives its TCP connection. A new connection takes
 * the old one's descriptor number, so the users of socket.h see only a pause.
 *
 * The sender keeps a copy of what the peer's kernel has yet to acknowledge, unless its user still
 * has those bytes. What it has acknowledged stays readable after a reset, and the receiver salvages
 * that before it closes the old connection. On the new one each end first sends its count of
 * received bytes, and the other goes on from there. So the stream itself has no framing.
 *
 * An end that is not LIVE neither sends nor drops its copy. Each end salvages for the last time
 * only when it knows that of the other, so no byte is dropped by one end and missed by the other.
 *
 * For socket.c and reconnect.c. Any thread may call these, and none blocks.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_RESUMABLE_H
#define BW_TRANSPORT_BOOTSTRAP_RESUMABLE_H

#include <pthread.h>
#include <sys/epoll.h>

#include "transport/bootstrap/byte_queue.h"
#include "transport/bootstrap/socket.h"

enum bw_resumable_state {
    BW_RESUMABLE_LIVE,
    BW_RESUMABLE_JOINING, /* it has a new connection, on which the peer's count is due */
    BW_RESUMABLE_BROKEN,
    BW_RESUMABLE_ENDED,
};

static inline bool bw_resumable_is_paused(enum bw_resumable_state state)
{
    return state == BW_RESUMABLE_JOINING || state == BW_RESUMABLE_BROKEN;
}

struct bw_resumable {
    int fd;
    pthread_mutex_t lock; /* over the rest, and every call on the descriptor that takes its error */
    enum bw_resumable_state state;
    int error; /* why it has ended */

    uint64_t sent;
    struct bw_byte_queue kept; /* the last of those */
    size_t unwritten;          /* the last of those, which this connection has yet to take */
    size_t lent;               /* of the user's next bytes, which have gone already */
    bw_time lent_until;        /* if the user has no more to send; or 0 */
    unsigned idle_checks;

    uint64_t received; /* from the kernel */
    struct bw_byte_queue salvaged;
    uint64_t peer_count;
    size_t count_due; /* bytes of that */

    int epoll; /* the user's, or -1; see bw_socket_watch() */
    struct epoll_event event;
};

/* NULL for any other descriptor. */
struct bw_resumable *bw_resumable_of(int fd);

/* `received` bytes of the stream have been read already. False if there is no memory. */
bool bw_resumable_init(struct bw_resumable *socket, int fd, uint64_t received);

/* Leaves the descriptor open. */
void bw_resumable_free(struct bw_resumable *socket);

/* See their namesakes in socket.h. */
ssize_t bw_resumable_send(struct bw_resumable *socket, const struct msghdr *packet, bool lends);
ssize_t bw_resumable_receive(struct bw_resumable *socket, struct msghdr *packet);
bool bw_resumable_watch(struct bw_resumable *socket, int epoll, struct epoll_event event);
bool bw_resumable_is_flushed(struct bw_resumable *socket);
int bw_resumable_loss(struct bw_resumable *socket);

/* One end has closed it, which is no failure. There may be bytes left to read. */
bool bw_resumable_is_closed(struct bw_resumable *socket);

enum bw_resumable_state bw_resumable_state(struct bw_resumable *socket);

struct bw_resumable_health {
    enum bw_resumable_state state;
    bool is_stalled; /* it is LIVE, but what it sends gets no answer */
    bool replays;    /* it waits for room in the connection */
};

/* Does what must not wait for the user's next call. Call it several times a second, and with
 * `has_news` when the descriptor has an error, the peer's count, or room for a replay. */
struct bw_resumable_health bw_resumable_check(struct bw_resumable *socket, bool has_news);

/* Stops using the connection. */
void bw_resumable_break(struct bw_resumable *socket);

/* Goes on over a new connection, which it takes. The peer must have stopped using the old one. */
void bw_resumable_replace(struct bw_resumable *socket, int *fd);

/* After the bytes that have come, every call fails with `error`. EPIPE reads as the stream's end.
 */
void bw_resumable_end(struct bw_resumable *socket, int error);

#endif
