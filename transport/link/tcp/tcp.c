#include "transport/link/tcp/tcp.h"

#include <errno.h>
#include <stdlib.h>

#include "base/status.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/frames.h"

struct tcp_endpoint {
    struct bw_endpoint endpoint;
    int socket;
};

static byway_status move(struct bw_endpoint *endpoint, bool sending, const struct bw_piece *pieces,
                         unsigned count, size_t *moved)
{
    int socket = ((struct tcp_endpoint *)endpoint)->socket;
    struct iovec parts[BW_ENDPOINT_PIECES];
    size_t offered = 0;
    for (unsigned i = 0; i < count; i++) {
        parts[i] = (struct iovec){pieces[i].address, pieces[i].bytes};
        offered += pieces[i].bytes;
    }
    *moved = 0;
    if (!offered)
        return BYWAY_OK;
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t done = sending ? sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
                           : recvmsg(socket, &message, MSG_DONTWAIT);
    if (done == 0)
        return bw_fail(BYWAY_ERR_PEER, "the connection closed");
    if (done < 0 && errno != EAGAIN && errno != EINTR)
        return bw_fail(BYWAY_ERR_PEER, "the connection failed: %m");
    *moved = done > 0 ? (size_t)done : 0;
    return BYWAY_OK;
}

static byway_status tcp_send(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                             unsigned count, size_t *moved)
{
    return move(endpoint, true, pieces, count, moved);
}

static byway_status tcp_receive(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                                unsigned count, size_t *moved)
{
    return move(endpoint, false, pieces, count, moved);
}

/* A close discards what the kernel has yet to send, if anything is left unread. */
static byway_status tcp_poll(struct bw_endpoint *endpoint, bw_time now, bool *flushed)
{
    (void)now;
    *flushed = bw_socket_is_flushed(((struct tcp_endpoint *)endpoint)->socket);
    return BYWAY_OK;
}

static unsigned tcp_arm(struct bw_endpoint *endpoint, bool sending, bool receiving,
                        struct pollfd fds[BW_ENDPOINT_FDS])
{
    fds[0] = (struct pollfd){.fd = ((struct tcp_endpoint *)endpoint)->socket,
                             .events = (short)((sending ? POLLOUT : 0) | (receiving ? POLLIN : 0))};
    return sending || receiving;
}

static void tcp_close(struct bw_endpoint *endpoint)
{
    bw_socket_close(&((struct tcp_endpoint *)endpoint)->socket);
    free(endpoint);
}

byway_status bw_tcp_endpoint(int *socket, struct bw_endpoint **endpoint)
{
    static const struct bw_endpoint_ops ops = {.send = tcp_send,
                                               .receive = tcp_receive,
                                               .send_frames = bw_send_frames_as_bytes,
                                               .receive_frames = bw_receive_frames_as_bytes,
                                               .poll = tcp_poll,
                                               .arm = tcp_arm,
                                               .close = tcp_close};
    struct tcp_endpoint *made = malloc(sizeof *made);
    if (!made)
        return bw_fail_memory();
    *made = (struct tcp_endpoint){{.ops = &ops, .path = BYWAY_PATH_TCP}, *socket};
    *socket = -1;
    *endpoint = &made->endpoint;
    return BYWAY_OK;
}
