/*
 * Stream sockets that never block, and that close in forked children: a worker that outlives its
 * rank must not make the rank look alive.
 *
 * A TCP socket may be resumable: see reconnect.h. It is paused while it has no connection, and must
 * be read, written, watched and closed only through the functions here.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_SOCKET_H
#define BW_TRANSPORT_BOOTSTRAP_SOCKET_H

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <byway/common.h>

#include "base/deadline.h"

struct bw_address {
    socklen_t length;
    struct sockaddr_storage storage;
};

/* These give a descriptor, or -1 with errno set. */
int bw_socket_listen(const struct bw_address *address);
int bw_socket_accept(int listener);                      /* EBUSY: see bw_closer_is_full() */
int bw_socket_connect(const struct bw_address *address); /* it may still be connecting */

byway_status bw_socket_pair(int fds[2]);

/* sendmsg() and recvmsg(), which never block or raise a signal. */
ssize_t bw_socket_send(int fd, const struct msghdr *packet);
ssize_t bw_socket_receive(int fd, struct msghdr *packet);

/* recv(), on a socket that is not resumable, from a peer that is not trusted. If that is another
 * user, the stream ends before any descriptor: see closer.h. */
ssize_t bw_socket_receive_bytes(int fd, struct iovec part);

/* The errors of a socket that could not be resumed: in time, or at all. */
#define BW_SOCKET_NOT_RESUMED ENOLINK
#define BW_SOCKET_LOST_BYTES ENOTRECOVERABLE

/* Sends or receives what it can of at least one byte. Gives 0, an errno or BW_SOCKET_CLOSED. */
#define BW_SOCKET_CLOSED (-1)
int bw_socket_move(int fd, bool sending, const struct iovec *parts, unsigned count, size_t *moved);

/* Sends likewise, for a caller whose next call starts with the bytes that were not taken. A
 * resumable socket then copies less, by taking them once they are acknowledged. Send nothing else
 * on the socket meanwhile. */
#define BW_SOCKET_LEND_PARTS 32
int bw_socket_lend(int fd, const struct iovec *parts, unsigned count, size_t *moved);

/* Gives the status for an error from those, and sets the last error and errno. */
byway_status bw_socket_fail(int error);

/* Adds any descriptor to an epoll or changes its event, or with no events, removes it. */
bool bw_epoll_set(int epoll, int fd, struct epoll_event event);

/* The same, for one that may be a resumable socket, which can be in one epoll. Its event may also
 * fire when the socket is not ready. */
bool bw_socket_watch(int epoll, int fd, struct epoll_event event);

/* poll() then says nothing useful about it, so wait for this long instead. */
bool bw_socket_is_paused(int fd);
#define BW_SOCKET_PAUSE (5 * BW_MS)

/* The peer reads the end of the stream, and nothing more is sent. */
void bw_socket_shut(int fd);

/* An idle TCP connection fails after so many unanswered keep-alives, `interval` seconds apart. */
void bw_socket_keep_alive(int fd, int interval, int tries);

void bw_socket_discard_at_close(int fd);

/* Closes *fd unless it is -1, and sets it to -1. */
void bw_socket_close(int *fd);

/* Is it an address of this host? */
bool bw_socket_can_bind(const struct bw_address *address);

bool bw_socket_peer(int fd, struct ucred *peer);
bool bw_socket_same_user(int fd);
bool bw_socket_is_local(int fd);

/* For TCP: the other host has all that was sent, or never will. */
bool bw_socket_is_flushed(int fd);

/* For a resumable socket: one end has closed it, though there may be bytes left to read. */
bool bw_socket_is_closed(int fd);

/* The error of a socket that could not be resumed, if bytes that it had taken were lost; or 0. */
int bw_socket_loss(int fd);

/* Changes in a forked child, where nothing made before the fork may be used. */
extern unsigned bw_fork_count;

#endif
