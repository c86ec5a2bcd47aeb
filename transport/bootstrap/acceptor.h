/*
 * An acceptor is a set of listening sockets, with the connections that have yet to prove a key. It
 * hands each member to the door whose key fits. One thread runs all the acceptors of the process,
 * from the first door's opening to the last one's closing.
 *
 * For door.c alone. Everything here is under bw_acceptor_lock(), which the thread holds while it
 * calls the bw_door_ functions below.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_ACCEPTOR_H
#define BW_TRANSPORT_BOOTSTRAP_ACCEPTOR_H

#include <sys/queue.h>

#include "transport/bootstrap/door.h"

TAILQ_HEAD(bw_visitors, bw_visitor);

/* An accepted connection, or a listening socket. */
struct bw_visitor {
    TAILQ_ENTRY(bw_visitor) entry;
    struct bw_visitors *queue; /* the one that it is in */
    struct bw_acceptor *acceptor;
    struct bw_door *door; /* NULL until it has proved a key */
    struct bw_wire wire;
    bw_time since;
    uint64_t tag;
    struct bw_message *message;
    struct bw_handshake handshake;
};

/* A door, as its acceptor knows it. */
struct bw_binding {
    LIST_ENTRY(bw_binding) entry;
    struct bw_acceptor *acceptor; /* NULL while it is not bound */
    struct bw_door *door;
    struct bw_key key;
    bool meeting;         /* its group is forming */
    unsigned file_holds;  /* see bw_door_hold_file() */
    bw_time expires;      /* or 0 */
    atomic_uint refusals; /* in a row, for want of a descriptor; orders nothing, needs no lock */
};

void bw_acceptor_lock(void);

/* If no door is left, this also waits for the thread to end. */
void bw_acceptor_unlock(void);

/* Finds or makes sockets for a door, and completes `place`. */
byway_status bw_acceptor_bind(struct bw_binding *binding, const struct bw_door_options *options,
                              struct bw_place *place);

/* The door must have dropped its visitors. */
void bw_acceptor_unbind(struct bw_binding *binding);

/* Opens or closes the socket in the shared folder, after a change of `file_holds`. */
byway_status bw_acceptor_update_file(struct bw_acceptor *acceptor);

void bw_visitor_move(struct bw_visitor *visitor, struct bw_visitors *queue);

/* Stops watching its socket, which can then be handed on. */
void bw_visitor_ignore(const struct bw_visitor *visitor);

void bw_visitor_drop(struct bw_visitor *visitor);
void bw_visitors_drop(struct bw_visitors *queue);

/* door.c: a visitor has proved the door's key; it has input; the door's time is up. */
void bw_door_admit(struct bw_visitor *visitor);
void bw_door_read(struct bw_visitor *visitor);
void bw_door_expire(struct bw_door *door);

#endif
