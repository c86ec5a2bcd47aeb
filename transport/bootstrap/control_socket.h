/*
 * Control messages on a socket: framed, numbered, named for their step, and carrying descriptors.
 * A peer's body may hold any bytes, so it has no `bool`, most of whose bit patterns are undefined.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_CONTROL_SOCKET_H
#define BW_TRANSPORT_BOOTSTRAP_CONTROL_SOCKET_H

#include "base/deadline.h"
#include "base/status.h"
#include "device/device.h"

/* The header, the first four steps, an announcement and the start of a peer info must stay the same
 * in every version: they are how ranks of different versions find that out. */
#define BW_STEPS(X) \
    X(PEER_INFO)    \
    X(NOTICE)       \
    X(LOOKUP)       \
    X(ANNOUNCE)     \
    X(PEER_INFOS)   \
    X(HELLO)        \
    X(ANSWER)       \
    X(FLOOD)        \
    X(GATHER)       \
    X(MESHED)       \
    X(HEARTBEAT)    \
    X(GOODBYE)      \
    X(FACTS)        \
    X(RULING)       \
    X(HELPER)       \
    X(TRIAL)        \
    X(CHANNEL)      \
    X(LANE)         \
    X(WROTE)        \
    X(VERDICT)      \
    X(READY)        \
    X(SHARE)        \
    X(WITHDRAW)     \
    X(RECEIPT)      \
    X(CALL)         \
    X(ABSENT)       \
    X(STATUS)       \
    X(CLOSE)        \
    X(VOTE)         \
    X(LEFT_OUT)     \
    X(RETIRED)

#define BW_STEP_NAME(name) BW_STEP_##name,
enum bw_step {
    BW_STEPS(BW_STEP_NAME)
};

struct bw_message_header {
    uint32_t step : 8;
    uint32_t channel : 24; /* see mux.h; 0 on a socket that is not shared */
    uint32_t sequence;
    uint32_t bytes;
};

/* A received message. It owns the descriptors that have not been set to -1. */
struct bw_message {
    struct bw_message *next; /* for whoever queues it */
    enum bw_step step;
    uint32_t channel;
    size_t bytes;
    void *body;
    unsigned fd_count; /* fewer than were sent, if this process has run out */
    int fds[BW_EXPORT_PIECES];
};

/* The memory that it takes in a queue. */
static inline size_t bw_message_footprint(const struct bw_message *message)
{
    return sizeof *message + message->bytes;
}

/* A message to send. */
struct bw_control_message {
    enum bw_step step;
    const void *body;
    size_t bytes;
    const int *fds;
    unsigned fd_count;
};

#define BW_CONTROL_MESSAGE(name, pointer) \
    ((struct bw_control_message){         \
        .step = BW_STEP_##name, .body = (pointer), .bytes = sizeof *(pointer)})
#define BW_SIGNAL(name) (&(struct bw_control_message){.step = BW_STEP_##name})

/* The body of a NOTICE: why a group has failed. */
struct bw_notice {
    byway_status status;
    int lost; /* the rank whose death or silence is the cause, plus one; or 0 */
    int unused;
    int left; /* the cause is that a rank has left in good order */
    char text[BW_ERROR_MAX];
};

/* One thread may send while one other receives. */
struct bw_control_socket {
    int fd;
    uint32_t sent;
    uint32_t received;
    struct bw_message_header header; /* of the message being received */
    size_t got;
    struct bw_message *partial;
    bool was_reset;    /* a receive found that, and it is a TCP socket: the peer may be alive */
    bool takes_no_fds; /* see bw_socket_receive_bytes() */
};

#define BW_CONTROL_SOCKET(socket) ((struct bw_control_socket){.fd = (socket)})

/* These give BYWAY_ERR_PEER if the other end has gone, and BYWAY_ERR_TIMEOUT at the deadline. */
byway_status bw_control_socket_send(struct bw_control_socket *sock,
                                    const struct bw_control_message *outgoing, bw_time deadline);
/* Writes what the socket takes now, from *written bytes into the message on, and adds that to it.
 * After BYWAY_ERR_TIMEOUT, the same call goes on with the rest. */
byway_status bw_control_socket_push(struct bw_control_socket *sock,
                                    const struct bw_control_message *outgoing, uint32_t channel,
                                    size_t *written);
/* A timeout loses nothing, so a deadline of 0 asks what has come without waiting. */
byway_status bw_control_socket_receive(struct bw_control_socket *sock, bw_time deadline,
                                       struct bw_message **message);

/* After BYWAY_ERR_NO_MEMORY from that: drops the message, and leaves its header in the control
 * socket. It needs no memory and never waits. After BYWAY_ERR_TIMEOUT, call it again. */
byway_status bw_control_socket_skip(struct bw_control_socket *sock);

/* Copies out the body, if this is the message expected. A NOTICE becomes its own failure. */
byway_status bw_message_open(const struct bw_message *message, enum bw_step step, void *body,
                             size_t bytes);

/* Receives and opens a message that carries no descriptors. */
byway_status bw_control_socket_expect(struct bw_control_socket *sock, enum bw_step step, void *body,
                                      size_t bytes, bw_time deadline);

/* Moves the message's descriptors into the export that its body held. */
byway_status bw_message_take_fds(struct bw_message *message, struct bw_export *shared);

/* The reverse of bw_notice_fill(). */
byway_status bw_notice_raise(const struct bw_notice *notice);

/* Fills a notice from a status and the last error. */
void bw_notice_fill(struct bw_notice *notice, byway_status status);

void bw_message_free(struct bw_message *message);
void bw_control_socket_close(struct bw_control_socket *sock);

#endif
