/*
 * An acceptor is a set of listening sockets, with the connections that have yet to prove a key. It
 * hands each member to the listener whose key fits. One thread runs all the acceptors of the
 * process, from the first listener's opening to the last one's closing.
 *
 * For listener.c alone. Everything here is under bw_acceptor_lock(), which the thread holds while
 * it calls the bw_listener_ functions below.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_ACCEPTOR_H
#define BW_TRANSPORT_BOOTSTRAP_ACCEPTOR_H

#include <sys/queue.h>

#include "transport/bootstrap/listener.h"

TAILQ_HEAD(bw_clients, bw_client);

/* An accepted connection, or a listening socket. */
struct bw_client {
    TAILQ_ENTRY(bw_client) entry;
    struct bw_clients *queue; /* the one that it is in */
    struct bw_acceptor *acceptor;
    struct bw_listener *listener; /* NULL until it has proved a key */
    struct bw_control_socket sock;
    bw_time since;
    bool resumes; /* it has proved the key of a socket, and `tag` is to be its attempt's number */
    uint64_t tag;
    struct bw_message *message;
    struct bw_handshake handshake;
};

/* A listener, as its acceptor knows it. */
struct bw_binding {
    LIST_ENTRY(bw_binding) entry;
    struct bw_acceptor *acceptor; /* NULL while it is not bound */
    struct bw_listener *listener;
    struct bw_key key;
    bool refuses;         /* see bw_listener_refuse() */
    bool forming;         /* its group is forming */
    bool lingers;         /* it expires once the process has no group's listener open */
    unsigned members;     /* see bw_listener_expect() */
    unsigned file_holds;  /* see bw_listener_hold_file() */
    bw_time expires;      /* or 0 */
    atomic_uint refusals; /* in a row, for want of a descriptor; orders nothing, needs no lock */
};

void bw_acceptor_lock(void);

/* If no listener is left, this also waits for the thread to end. */
void bw_acceptor_unlock(void);

/* Finds or makes sockets for a listener, and completes `addresses`. */
byway_status bw_acceptor_bind(struct bw_binding *binding, const struct bw_listener_options *options,
                              struct bw_address_list *addresses);

/* The listener must have dropped its clients. */
void bw_acceptor_unbind(struct bw_binding *binding);

/* Opens or closes the socket in the shared folder, after a change of `file_holds`. */
byway_status bw_acceptor_update_file(struct bw_acceptor *acceptor);

void bw_client_move(struct bw_client *client, struct bw_clients *queue);

/* Stops watching its socket, which can then be handed on. */
void bw_client_ignore(const struct bw_client *client);

void bw_client_drop(struct bw_client *client);
void bw_clients_drop(struct bw_clients *queue);

/* Defined in listener.c. The thread calls them when a client has proved the listener's key, when
 * that client has input, and when the listener's time is up. */
void bw_listener_admit(struct bw_client *client);
void bw_listener_read(struct bw_client *client);
void bw_listener_expire(struct bw_listener *listener);

#endif
