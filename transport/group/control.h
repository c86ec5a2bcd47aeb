/* Control messages between the ranks of a group. The monitor reads the sockets, into inboxes. */
#ifndef BW_TRANSPORT_GROUP_CONTROL_H
#define BW_TRANSPORT_GROUP_CONTROL_H

#include "transport/group/group.h"

/* A peer that has gone is no error here: the monitor is the one to find and report that. */
byway_status bw_control_send(struct bw_peer *peer, const struct bw_control_message *outgoing);

/* For a linked peer. It never waits: the message may be queued. False if it is lost. */
bool bw_control_offer(struct bw_peer *peer, const struct bw_control_message *outgoing);

/* The peer's next message, or NULL. */
struct bw_message *bw_control_take(struct bw_peer *peer);

/*
 * A step of set-up: sends `mine`, and receives the peer's message for the same step, whose body is
 * of the same size. The message is handed over for its descriptors if `message` is not NULL.
 */
byway_status bw_control_swap(struct bw_peer *peer, const struct bw_control_message *mine,
                             void *theirs, struct bw_message **message);

/* The receiving half of that. */
byway_status bw_control_expect(struct bw_peer *peer, enum bw_step step, void *body, size_t bytes,
                               struct bw_message **message);

/* Swaps this side's result of a trial for the one that both sides will hold. */
byway_status bw_control_agree(struct bw_peer *peer, enum bw_step step, struct bw_trial *trial);

/* Gives every rank the rows of all, in order of rank, by way of the tree. With 0 bytes, a barrier.
 */
byway_status bw_control_gather(byway_group *group, const void *mine, void *all, size_t row_bytes);

/* Closes the link, and frees what nobody has taken. */
void bw_control_close(struct bw_peer *peer);

/* For the monitor: hands a message over to the peer's inbox, and wakes whoever waits for it. */
void bw_control_deliver(struct bw_peer *peer, struct bw_message *message);

/* Whether a linked peer has destroyed the group in good order, and its GPU has finished with it.
 * Only once the monitor has stopped, and with the process's lock. Other messages are dropped. */
bool bw_control_has_retired(struct bw_peer *peer);

/* Pairs the ranks off in rounds, from 0 to bw_rounds() - 1, so that every pair that is not remote
 * meets once. NULL for a round in which this rank rests. Pairwise steps in this order cannot
 * deadlock. */
int bw_rounds(const byway_group *group);
struct bw_peer *bw_partner(byway_group *group, int round);

#define BW_EACH_PARTNER(peer, group)                          \
    for (int round_ = 0; round_ < bw_rounds(group); round_++) \
        for (struct bw_peer * (peer) = bw_partner(group, round_); (peer); (peer) = NULL)

#endif
