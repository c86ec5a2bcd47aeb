/*
 * Bootstrap config: the rank, the group's size and the root's address. The root is the listener at
 * which rank 0 announces its own addresses, and the other ranks look them up.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_CONFIG_H
#define BW_TRANSPORT_BOOTSTRAP_CONFIG_H

#include <byway/group.h>

#include "transport/bootstrap/listener.h"
#include "transport/bootstrap/peer_info.h"

#define BW_RANKS_MAX 65536

enum bw_root_kind {
    BW_ROOT_NONE,     /* the rank is alone */
    BW_ROOT_ID,       /* in the process that made the id */
    BW_ROOT_LAUNCHER, /* rank 0 opens it, at an address that the launcher gives */
    BW_ROOT_PARENT,   /* rank 0's listener in the group that this one comes from */
};

/* Numbers the rendezvous that use one tag, as repeated shrinks do. A rank can give up before
 * another has begun, so a follower adopts the number that rank 0 announces. */
struct bw_attempts {
    uint64_t made; /* this one included */
    uint64_t last_found;
};

struct bw_bootstrap_config {
    int rank;
    int ranks;
    int local_rank;
    const int *labels;       /* as in byway_group_options */
    const char *title;       /* see byway_group */
    struct bw_access access; /* to the group's listeners */
    enum bw_root_kind root;
    struct bw_address_list addresses;
    bool same_user_only;  /* the root has no secret, so it checks the user */
    unsigned barred_ways; /* enum bw_way: those that could reach another job's root */
    uint64_t tag;
    struct bw_attempts *attempts; /* NULL if the tag serves once */
    char name[300];               /* the root, for messages */

    /* For members of a parent. */
    struct bw_listener *listener;
    const struct bw_peer_info **former;   /* by new rank; NULL for a newcomer */
    const char *advice;                   /* added to the error if a rank never joins */
    byway_status (*watch)(void *watched); /* ends the rendezvous if it fails; may be NULL */
    void *watched;
    bool *was_ready; /* for a recovery: set if this rank failed only in set-up's last barrier */
    int *lost; /* for a shrink: gets the member, plus one, whose loss seems to have failed it */
};

static inline int bw_bootstrap_label(const struct bw_bootstrap_config *bootstrap, int rank)
{
    return bootstrap->labels ? bootstrap->labels[rank] : rank;
}

/* Checks the caller's `rank` and `ranks`. */
byway_status bw_bootstrap_config_check(int rank, int ranks);

/* These keep pointers into the config. */
byway_status bw_bootstrap_config_from_id(const byway_id *id, int rank, int ranks,
                                         const struct bw_config *config,
                                         struct bw_bootstrap_config *bootstrap);
byway_status bw_bootstrap_config_from_environment(const struct bw_config *config,
                                                  struct bw_bootstrap_config *bootstrap);

#endif
