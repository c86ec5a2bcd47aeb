/*
 * The threads named `byway-tcp`, which serve the extra sockets of all the process's endpoints. They
 * sleep on one epoll, and exist only while it has a socket.
 */
#ifndef BW_TRANSPORT_LINK_TCP_WORKERS_H
#define BW_TRANSPORT_LINK_TCP_WORKERS_H

#include <sched.h>
#include <stdbool.h>

#define BW_WORKER_SOCKETS 1024 /* the most in a process */

struct bw_served_socket {
    int fd;
    bool sending;
    /* One worker at a time calls it, when the socket is ready. It gives whether work is left. */
    bool (*serve)(struct bw_served_socket *socket);
    unsigned slot; /* the workers' own */
};

/* Starts workers on these CPUs until there are `threads`. False if none can serve the socket. */
bool bw_workers_add(struct bw_served_socket *socket, unsigned threads, const cpu_set_t *cpus);

/* Says that the socket has new work. */
void bw_workers_request(const struct bw_served_socket *socket);

/* Waits only for a call of `serve` that has begun. */
void bw_workers_remove(const struct bw_served_socket *socket);

#endif
