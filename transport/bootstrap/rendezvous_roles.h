/* What the leader of a rendezvous, which is rank 0, shares with the followers. */
#ifndef BW_TRANSPORT_BOOTSTRAP_RENDEZVOUS_ROLES_H
#define BW_TRANSPORT_BOOTSTRAP_RENDEZVOUS_ROLES_H

#include "transport/bootstrap/rendezvous.h"

/* How long a failed rendezvous goes on so that every rank can hear why. */
#define BW_LINGER (2 * BW_SECOND)

/* When a rank that waits for others to join next warns of them. */
struct bw_join_warning {
    bw_time began;
    bw_time due; /* since then */
};

static inline struct bw_join_warning bw_join_warning_start(const struct bw_config *config)
{
    return (struct bw_join_warning){bw_now(), bw_warning_due(0, config->timeouts.connect / 2)};
}

/* The seconds waited, if a warning is due before the deadline; or 0. */
static inline double bw_join_warning_take(struct bw_join_warning *warning, bw_time deadline)
{
    bw_time now = bw_now();
    if (now - warning->began < warning->due || now >= deadline)
        return 0;
    warning->due = bw_warning_due(now - warning->began, warning->due);
    return bw_seconds(now - warning->began);
}

/* Each sets *outcome, unless that is a failure already. */
void bw_rendezvous_lead(const struct bw_rendezvous_args *args, struct bw_notice *outcome);
void bw_rendezvous_follow(const struct bw_rendezvous_args *args, struct bw_notice *outcome);

/* Dials the root, and retries for as long as the root may still be starting. */
byway_status bw_rendezvous_dial_root(const struct bw_bootstrap_config *bootstrap,
                                     const struct bw_limit *limit, struct bw_control_socket *sock);

/* Passes the peer infos down the tree, and makes this rank's links. */
byway_status bw_rendezvous_link(const struct bw_rendezvous_args *args,
                                const struct bw_limit *limit);

/* "rank 2", or "rank 2 (rank 3 of the parent)". */
#define BW_RANK_TEXT 48
const char *bw_rendezvous_name_rank(const struct bw_bootstrap_config *bootstrap, int rank,
                                    char text[BW_RANK_TEXT]);

byway_status bw_rendezvous_fail_lost(const struct bw_bootstrap_config *bootstrap, int rank);

/* The same, after a receive from that rank has given BYWAY_ERR_PEER. */
byway_status bw_rendezvous_fail_closed(const struct bw_bootstrap_config *bootstrap,
                                       const struct bw_control_socket *connection, int rank);

/* Keeps a notice's `lost`, for a shrink. */
void bw_rendezvous_note_lost(const struct bw_bootstrap_config *bootstrap, int lost);

/* Takes in the MESHED that `rank` sends on its connection, and sets *heard, if that has come. */
byway_status bw_rendezvous_read_meshed(const struct bw_bootstrap_config *bootstrap,
                                       struct bw_control_socket *connection, int rank, bool *heard);

/* Best effort: a closed or full socket is ignored. */
void bw_rendezvous_send_notice(struct bw_control_socket *sock, const struct bw_notice *notice);

#endif
