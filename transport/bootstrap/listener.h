/*
 * A listener accepts the connections of one group's members. Strangers are dropped, and cannot hold
 * a member up. One thread serves all the listeners of the process. The listeners of ranks whose
 * settings agree also share their listening sockets: the key that a client proves selects the
 * listener.
 *
 * A listener is also where ranks find each other. Whoever hosts a rendezvous posts its place at a
 * listener that the others know, under a tag; those who ask for the tag are answered as soon as it
 * is there.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_LISTENER_H
#define BW_TRANSPORT_BOOTSTRAP_LISTENER_H

#include "config/config.h"
#include "transport/bootstrap/control_socket.h"
#include "transport/bootstrap/handshake.h"

struct bw_listener;

/* The body of a ANNOUNCE. That of an LOOKUP is the tag alone. */
struct bw_announcement {
    uint64_t tag;
    uint64_t attempt; /* see struct bw_attempts */
    struct bw_address_list addresses;
    struct bw_notice failure; /* of the rendezvous, once it has failed */
};

/* Is given a member's HELLO on the listeners' thread, and must not block. To keep the control
 * socket, it sets its `fd` to -1. */
typedef void bw_hello_fn(void *owner, const struct bw_message *hello,
                         struct bw_control_socket *sock);

struct bw_listener_options {
    const struct bw_access *access;
    const struct bw_config *config; /* for BYWAY_PORTS */
    bw_hello_fn *on_hello;          /* NULL for one that only holds posts, on its own sockets */
    void *owner;
    /* It belongs to an id: its post comes from a client, and it ends when that client leaves,
     * or after a day. Unless its opener keeps it, it then frees itself. */
    bool serves_once;
};

/* Listens at `addresses`. Endpoints with port 0 are given one, and those that this host does not
 * have are removed. A listener that shares sockets takes their token, with a number of its own. */
byway_status bw_listener_open(const struct bw_listener_options *options,
                              struct bw_address_list *addresses, struct bw_listener **listener);

/* Fails if a client has waited for a second, since the process has no descriptor to let it in
 * with. NULL is accepted. */
byway_status bw_listener_check(const struct bw_listener *listener, int rank);

/* Lets nobody in any more, and ends the calls of `on_hello`. The other calls may still be made. */
void bw_listener_shut(struct bw_listener *listener);

/* Shuts and frees it. NULL is ignored. */
void bw_listener_close(struct bw_listener *listener);

/* The socket in the shared folder is a file, which a killed job would leave. So it is there only
 * while somebody needs it: from the opening until the first release, and from each hold to its
 * release. */
void bw_listener_hold_file(struct bw_listener *listener);
void bw_listener_release_file(struct bw_listener *listener);

/* Replaces any post with the same tag. */
byway_status bw_listener_announce(struct bw_listener *listener,
                                  const struct bw_announcement *announcement);
void bw_listener_withdraw(struct bw_listener *listener, uint64_t tag);

/* Members who bring a PEER_INFO or the PEER_INFOS wait for the rendezvous to take them, until it
 * has ended. The descriptor has input while there may be any. */
int bw_listener_bell(const struct bw_listener *listener);
bool bw_listener_take(struct bw_listener *listener, struct bw_message **message,
                      struct bw_control_socket *sock);
void bw_listener_end_rendezvous(struct bw_listener *listener);

#endif
