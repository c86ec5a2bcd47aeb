/*
 * Who a rank is in a group that is to form, and the root: the listener at which rank 0 posts where
 * it is, and the others ask.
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

/* For a tag that serves again and again. The ranks' counts can differ, as when one gives up before
 * another has begun, so a follower takes on that of the rendezvous which it finds. */
struct bw_attempts {
    uint64_t made; /* this one included */
    uint64_t last_found;
};

struct bw_bootstrap_config {
    int rank;
    int ranks;
    int local_rank;
    struct bw_access access; /* to the group's listeners */
    enum bw_root_kind root;
    struct bw_address_list addresses;
    bool same_user_only;  /* at the root; what it hands out admits to the rest */
    unsigned barred_ways; /* to the root, since they could lead to another job's */
    uint64_t tag;
    struct bw_attempts *attempts; /* NULL if the tag serves once */
    char name[300];               /* the root, for messages */

    /* For members of a parent. */
    struct bw_listener *listener;
    const struct bw_peer_info **former;  /* by new rank; NULL for a newcomer */
    const char *advice;                  /* for a rank that stays away */
    byway_status (*watch)(void *parent); /* ends the rendezvous if it fails; may be NULL */
    void *parent;
};

/* Checks the caller's `rank` and `ranks`. */
byway_status bw_bootstrap_config_check(int rank, int ranks);

/* These keep pointers into the config. */
byway_status bw_bootstrap_config_from_id(const byway_id *id, int rank, int ranks,
                                         const struct bw_config *config,
                                         struct bw_bootstrap_config *bootstrap);
byway_status bw_bootstrap_config_from_environment(const struct bw_config *config,
                                                  struct bw_bootstrap_config *bootstrap);

#endif
