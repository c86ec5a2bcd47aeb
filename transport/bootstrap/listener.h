/*
 * A listener accepts the connections of one group's members, and drops all others. One thread
 * serves all the listeners of the process. Listeners whose settings agree also share their
 * listening sockets: the key that a client proves selects the listener.
 *
 * A listener can also be the root of a rendezvous. Rank 0 announces its addresses there under a
 * tag, and each rank that looks the tag up is answered as soon as the announcement exists.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_LISTENER_H
#define BW_TRANSPORT_BOOTSTRAP_LISTENER_H

#include "config/config.h"
#include "transport/bootstrap/control_socket.h"
#include "transport/bootstrap/handshake.h"

struct bw_listener;

/* The body of an ANNOUNCE. The body of a LOOKUP is the tag alone. */
struct bw_announcement {
    uint64_t tag;
    uint64_t attempt; /* see struct bw_attempts */
    struct bw_address_list addresses;
    struct bw_notice failure; /* of the rendezvous, once it has failed */
};

/* A hint is an announcement that has not failed, but whose `failure.lost` is set, to a rank of the
 * listener's own group. It answers a lookup of any tag. */
static inline bool bw_is_hint(const struct bw_announcement *announcement)
{
    return announcement->failure.status == BYWAY_OK && announcement->failure.lost;
}

/* Called on the listener thread with a member's HELLO, and must not block. To keep the socket, the
 * callback sets its `fd` to -1. */
typedef void bw_hello_fn(void *owner, const struct bw_message *hello,
                         struct bw_control_socket *sock);

struct bw_listener_options {
    const struct bw_access *access;
    const struct bw_config *config; /* for BYWAY_PORTS */
    bw_hello_fn *on_hello;          /* NULL for a pure root, which has its own sockets */
    void *owner;
    /* The root of an id. Rank 0 announces over a connection, and the listener shuts when that
     * closes, or after a day. It then frees itself, unless the opener keeps a pointer. */
    bool serves_once;
};

/* Listens at `addresses`. Endpoints with port 0 are given one, and those that this host does not
 * have are removed. A listener that shares sockets takes their token, with a number of its own. */
byway_status bw_listener_open(const struct bw_listener_options *options,
                              struct bw_address_list *addresses, struct bw_listener **listener);

/* Makes room for so many members to connect at once. NULL is ignored. */
void bw_listener_expect(struct bw_listener *listener, int members);

/* Fails if the process has had no descriptor to accept a connection with for a second. NULL is
 * accepted. */
byway_status bw_listener_check(const struct bw_listener *listener, int rank);

/* Admits no more members. `on_hello` is not called again, and the other calls may still be made.
 * The listening sockets stay, so that the group's resumable sockets can still be reached. */
void bw_listener_refuse(struct bw_listener *listener);

/* The same, and lets go of the listening sockets. */
void bw_listener_shut(struct bw_listener *listener);

/* Shuts and frees it. NULL is ignored. */
void bw_listener_close(struct bw_listener *listener);

/*
 * A client that sends VOTE gets the listener's vote, or an empty one, and then each change.
 *
 * Keeping makes room for the vote, once, or gives false. A kept listener needs one more close. Shut
 * or closed, it goes on answering until no group of the process has an open listener.
 */
bool bw_listener_keep(struct bw_listener *listener, size_t vote_bytes);
void bw_listener_set_vote(struct bw_listener *listener, const void *vote);

/* The socket in the shared folder is a file, which a killed job would leave. So it is there only
 * while somebody needs it: from the opening until the first release, and from each hold to its
 * release. */
void bw_listener_hold_file(struct bw_listener *listener);
void bw_listener_release_file(struct bw_listener *listener);

/* Replaces any announcement with the same tag. */
byway_status bw_listener_announce(struct bw_listener *listener,
                                  const struct bw_announcement *announcement);
void bw_listener_withdraw(struct bw_listener *listener, uint64_t tag);

/* Until the rendezvous ends, connections whose first message is PEER_INFO or PEER_INFOS are queued
 * for bw_listener_take(). The descriptor is readable while there may be any. */
int bw_listener_doorbell(const struct bw_listener *listener);
bool bw_listener_take(struct bw_listener *listener, struct bw_message **message,
                      struct bw_control_socket *sock);
void bw_listener_end_rendezvous(struct bw_listener *listener);

#endif
