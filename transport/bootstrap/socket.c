#include "transport/bootstrap/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/status.h"
#include "transport/bootstrap/closer.h"
#include "transport/bootstrap/reconnect.h"
#include "transport/bootstrap/resumable.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

/* In seconds. Keep-alives keep a firewall from forgetting an idle connection. One that cannot be
 * resumed gives up on them only after as long as the kernel allows. */
#define KEEPALIVE_IDLE 10
#define KEEPALIVE_INTERVAL 10
#define KEEPALIVE_TRIES 127

unsigned bw_fork_count;

/* Every open socket. The lock is held from a socket's creation until it is listed, and across
 * fork(), so that a child finds the list exact. */
static struct {
    pthread_mutex_t lock;
    int *fds;
    size_t count;
    size_t room;
} open_sockets = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_list(void)
{
    pthread_mutex_lock(&open_sockets.lock);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&open_sockets.lock);
}

static void close_in_child(void)
{
    while (open_sockets.count)
        close(open_sockets.fds[--open_sockets.count]);
    bw_fork_count++;
    unlock_list();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_list, unlock_list, close_in_child);
}

/* Lists a new socket, under the lock. Passes -1 through. */
static int listed(int fd)
{
    fd = bw_fd_above_standard(fd);
    if (fd < 0)
        return -1;
    if (open_sockets.count == open_sockets.room) {
        size_t room = open_sockets.room * 2 + 16;
        int *fds = realloc(open_sockets.fds, room * sizeof *fds);
        if (!fds) {
            close(fd);
            errno = ENOMEM;
            return -1;
        }
        open_sockets.fds = fds;
        open_sockets.room = room;
    }
    open_sockets.fds[open_sockets.count++] = fd;
    return fd;
}

static bool is_other_user_s(int fd)
{
    return bw_socket_is_local(fd) && !bw_socket_same_user(fd);
}

static bool has_named_end(int fd)
{
    struct sockaddr_storage name;
    socklen_t lengths[2] = {sizeof name, sizeof name};
    return !getsockname(fd, (struct sockaddr *)&name, &lengths[0]) &&
           !getpeername(fd, (struct sockaddr *)&name, &lengths[1]) &&
           bw_max(lengths[0], lengths[1]) > sizeof name.ss_family;
}

/* See closer.h. Such a socket is shut first, so that nothing can come later. A socket pair is left
 * alone: it comes from a member, and the probe's helper shares it. */
static bool may_hold_descriptors(int fd)
{
    int unread = 0;
    return is_other_user_s(fd) && has_named_end(fd) && !shutdown(fd, SHUT_RDWR) &&
           !ioctl(fd, SIOCINQ, &unread) && unread;
}

static void close_listed(int fd, bool may_block)
{
    lock_list();
    for (size_t i = 0; i < open_sockets.count; i++)
        if (open_sockets.fds[i] == fd)
            open_sockets.fds[i] = open_sockets.fds[--open_sockets.count];
    if (may_block)
        bw_closer_start(fd);
    else
        close(fd);
    unlock_list();
}

/* A local listener's close would also close the connections that it has not accepted. This closes
 * those first, and gives whether some may be left. */
static bool close_backlog(int fd)
{
    int listens = 0;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    if (!listens || !bw_socket_is_local(fd) || shutdown(fd, SHUT_RD))
        return false;
    for (int accepted; (accepted = bw_socket_accept(fd)) >= 0;)
        close_listed(accepted, may_hold_descriptors(accepted));
    return errno == EBUSY;
}

void bw_socket_close(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    bw_reconnect_forget(*fd);
    close_listed(*fd, close_backlog(*fd) || may_hold_descriptors(*fd));
    *fd = -1;
    errno = saved;
}

void bw_socket_keep_alive(int fd, int interval, int tries)
{
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof interval);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &tries, sizeof tries);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

/* An accepted socket inherits its listener's options. */
static int open_socket(const struct bw_address *address)
{
    lock_list();
    int fd = listed(socket(address->storage.ss_family, SOCKET_TYPE, 0));
    unlock_list();
    if (fd >= 0 && address->storage.ss_family != AF_UNIX) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        bw_socket_keep_alive(fd, KEEPALIVE_INTERVAL, KEEPALIVE_TRIES);
    }
    return fd;
}

byway_status bw_socket_pair(int fds[2])
{
    int made[2] = {-1, -1};
    lock_list();
    socketpair(AF_UNIX, SOCKET_TYPE, 0, made);
    fds[0] = listed(made[0]);
    fds[1] = listed(made[1]);
    unlock_list();
    if (fds[0] >= 0 && fds[1] >= 0)
        return BYWAY_OK;
    bw_socket_close(&fds[0]);
    bw_socket_close(&fds[1]);
    return bw_fail_errno("cannot make a socket pair");
}

int bw_socket_listen(const struct bw_address *address)
{
    int fd = open_socket(address);
    if (fd >= 0 && (bind(fd, (const struct sockaddr *)&address->storage, address->length) ||
                    listen(fd, SOMAXCONN)))
        bw_socket_close(&fd);
    return fd;
}

int bw_socket_accept(int listener)
{
    if (bw_closer_is_full() && bw_socket_is_local(listener)) {
        errno = EBUSY;
        return -1;
    }
    lock_list();
    int fd = listed(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    unlock_list();
    return fd;
}

int bw_socket_connect(const struct bw_address *address)
{
    int fd = open_socket(address);
    if (fd >= 0 && connect(fd, (const struct sockaddr *)&address->storage, address->length) &&
        errno != EINPROGRESS)
        bw_socket_close(&fd);
    return fd;
}

ssize_t bw_socket_send(int fd, const struct msghdr *packet)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    return resumable ? bw_resumable_send(resumable, packet, false)
                     : sendmsg(fd, packet, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t bw_socket_receive(int fd, struct msghdr *packet)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    return resumable ? bw_resumable_receive(resumable, packet)
                     : recvmsg(fd, packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
}

ssize_t bw_socket_receive_bytes(int fd, struct iovec part)
{
    if (is_other_user_s(fd)) {
        struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};
        /* Or else the peek would pass over an urgent byte's descriptors. */
        setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &(int){1}, sizeof(int));
        ssize_t seen = recvmsg(fd, &packet, MSG_DONTWAIT | MSG_PEEK);
        if (seen <= 0 || packet.msg_flags & MSG_CTRUNC)
            return seen < 0 ? seen : 0;
        part.iov_len = seen;
    }
    return recv(fd, part.iov_base, part.iov_len, MSG_DONTWAIT);
}

static int outcome_of(ssize_t done, size_t *moved)
{
    *moved = done > 0 ? (size_t)done : 0;
    if (done >= 0)
        return done ? 0 : BW_SOCKET_CLOSED;
    return errno == EAGAIN || errno == EINTR ? 0 : errno;
}

int bw_socket_move(int fd, bool sending, const struct iovec *parts, unsigned count, size_t *moved)
{
    struct msghdr packet = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return outcome_of(sending ? bw_socket_send(fd, &packet) : bw_socket_receive(fd, &packet),
                      moved);
}

int bw_socket_lend(int fd, const struct iovec *parts, unsigned count, size_t *moved)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    struct msghdr packet = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return outcome_of(resumable ? bw_resumable_send(resumable, &packet, true)
                                : bw_socket_send(fd, &packet),
                      moved);
}

static byway_status explain(int error)
{
    if (error == BW_SOCKET_CLOSED || error == EPIPE || error == ECONNRESET || error == ECONNABORTED)
        return bw_fail(BYWAY_ERR_PEER, "the connection closed");
    if (error == BW_SOCKET_NOT_RESUMED)
        return bw_fail(BYWAY_ERR_NO_PATH,
                       "the connection was reset or cut, and no new one could be "
                       "made by the `peer` deadline");
    if (error == BW_SOCKET_LOST_BYTES)
        return bw_fail(BYWAY_ERR_NO_PATH,
                       "the connection was reset, and the bytes that the peer lacks were not kept; "
                       "a proxy on the way may have acknowledged them");
    errno = error;
    return bw_fail_errno("the connection failed");
}

byway_status bw_socket_fail(int error)
{
    byway_status status = explain(error);
    errno = error;
    return status;
}

bool bw_epoll_set(int epoll, int fd, struct epoll_event event)
{
    if (!event.events)
        return !epoll_ctl(epoll, EPOLL_CTL_DEL, fd, NULL) || errno == ENOENT;
    return !epoll_ctl(epoll, EPOLL_CTL_MOD, fd, &event) ||
           !epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
}

bool bw_socket_watch(int epoll, int fd, struct epoll_event event)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    return resumable ? bw_resumable_watch(resumable, epoll, event) : bw_epoll_set(epoll, fd, event);
}

bool bw_socket_is_paused(int fd)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    return resumable && bw_resumable_is_paused(bw_resumable_state(resumable));
}

void bw_socket_shut(int fd)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    if (resumable)
        bw_resumable_end(resumable, EPIPE);
    else
        shutdown(fd, SHUT_WR);
}

void bw_socket_discard_at_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

bool bw_socket_can_bind(const struct bw_address *address)
{
    int fd = open_socket(address);
    bool can = fd >= 0 && (!bind(fd, (const struct sockaddr *)&address->storage, address->length) ||
                           errno != EADDRNOTAVAIL);
    bw_socket_close(&fd);
    return can;
}

bool bw_socket_peer(int fd, struct ucred *peer)
{
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) == 0;
}

bool bw_socket_same_user(int fd)
{
    struct ucred peer;
    return bw_socket_peer(fd, &peer) && peer.uid == geteuid();
}

bool bw_socket_is_local(int fd)
{
    int domain = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    return domain == AF_UNIX;
}

bool bw_socket_is_flushed(int fd)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    int unacknowledged = 0;
    if (resumable)
        return bw_resumable_is_flushed(resumable);
    return ioctl(fd, SIOCOUTQ, &unacknowledged) || !unacknowledged ||
           bw_wait_fds(&(struct pollfd){.fd = fd}, 1, 0);
}

bool bw_socket_is_closed(int fd)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    return resumable && bw_resumable_is_closed(resumable);
}

int bw_socket_loss(int fd)
{
    struct bw_resumable *resumable = bw_resumable_of(fd);
    return resumable ? bw_resumable_loss(resumable) : 0;
}
