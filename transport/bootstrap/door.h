/*
 * A door accepts the connections of one group's members. Strangers are dropped, and cannot hold a
 * member up. One thread serves all the doors of the process. The doors of ranks whose settings
 * agree also share their listening sockets: the key that a visitor proves selects the door.
 *
 * A door is also where ranks find each other. Whoever hosts a meeting posts its place at a door
 * that the others know, under a tag; those who ask for the tag are answered as soon as it is there.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_DOOR_H
#define BW_TRANSPORT_BOOTSTRAP_DOOR_H

#include "config/config.h"
#include "transport/bootstrap/handshake.h"
#include "transport/bootstrap/wire.h"

struct bw_door;

/* The body of a POST. That of an ASK is the tag alone. */
struct bw_post {
    uint64_t tag;
    uint64_t attempt; /* see struct bw_attempts */
    struct bw_place place;
    struct bw_notice failure; /* of the meeting, once it has failed */
};

/* Is given a member's HELLO on the doors' thread, and must not block. To keep the wire, it sets its
 * `fd` to -1. */
typedef void bw_greet_fn(void *owner, const struct bw_message *hello, struct bw_wire *wire);

struct bw_door_options {
    const struct bw_access *access;
    const struct bw_config *config; /* for BYWAY_PORTS */
    bw_greet_fn *greet;             /* NULL for one that only holds posts, on its own sockets */
    void *owner;
    /* It belongs to an id: its post comes from a visitor, and it ends when that visitor leaves,
     * or after a day. Unless its opener keeps it, it then frees itself. */
    bool serves_once;
};

/* Listens at `place`. Endpoints with port 0 are given one, and those that this host does not have
 * are removed. A door that shares sockets takes their token, with a number of its own. */
byway_status bw_door_open(const struct bw_door_options *options, struct bw_place *place,
                          struct bw_door **door);

/* Fails if a visitor has waited for a second, since the process has no descriptor to let it in
 * with. NULL is accepted. */
byway_status bw_door_check(const struct bw_door *door, int rank);

/* Lets nobody in any more, and ends the calls of `greet`. The other calls may still be made. */
void bw_door_shut(struct bw_door *door);

/* Shuts and frees it. NULL is ignored. */
void bw_door_close(struct bw_door *door);

/* The socket in the shared folder is a file, which a killed job would leave. So it is there only
 * while somebody needs it: from the opening until the first release, and from each hold to its
 * release. */
void bw_door_hold_file(struct bw_door *door);
void bw_door_release_file(struct bw_door *door);

/* Replaces any post with the same tag. */
byway_status bw_door_post(struct bw_door *door, const struct bw_post *post);
void bw_door_withdraw(struct bw_door *door, uint64_t tag);

/* Members who bring a CARD or the CARDS wait for the meeting to take them, until it has ended. The
 * descriptor has input while there may be any. */
int bw_door_bell(const struct bw_door *door);
bool bw_door_take(struct bw_door *door, struct bw_message **message, struct bw_wire *wire);
void bw_door_end_meeting(struct bw_door *door);

#endif
