/*
 * Stream sockets that never block, and that close in forked children: a worker that outlives its
 * rank must not make the rank look alive.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_SOCKET_H
#define BW_TRANSPORT_BOOTSTRAP_SOCKET_H

#include <sys/socket.h>

#include <byway/common.h>

#include "base/deadline.h"

struct bw_address {
    socklen_t length;
    struct sockaddr_storage storage;
};

/* These give a descriptor, or -1 with errno set. */
int bw_socket_listen(const struct bw_address *address);
int bw_socket_accept(int listener);
int bw_socket_connect(const struct bw_address *address); /* it may still be connecting */

byway_status bw_socket_pair(int fds[2]);

/* Sends or receives what it can of at least one byte. Gives 0, an errno or BW_SOCKET_CLOSED. */
#define BW_SOCKET_CLOSED (-1)
int bw_socket_move(int fd, bool sending, const struct iovec *parts, unsigned count, size_t *moved);

/* Closes *fd unless it is -1, and sets it to -1. */
void bw_socket_close(int *fd);

/* Is it an address of this host? */
bool bw_socket_can_bind(const struct bw_address *address);

bool bw_socket_peer(int fd, struct ucred *peer);
bool bw_socket_same_user(int fd);
bool bw_socket_is_local(int fd);

/* For TCP: the other host has all that was sent, or never will. */
bool bw_socket_is_flushed(int fd);

/* Changes in a forked child, where nothing made before the fork may be used. */
extern unsigned bw_fork_count;

#endif
