/*
 * Who a rank is in a group that is to form, and the board: the door at which rank 0 posts where it
 * is, and the others ask.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_VENUE_H
#define BW_TRANSPORT_BOOTSTRAP_VENUE_H

#include <byway/group.h>

#include "transport/bootstrap/card.h"
#include "transport/bootstrap/door.h"

#define BW_RANKS_MAX 65536

enum bw_board {
    BW_BOARD_NONE,   /* the rank is alone */
    BW_BOARD_ID,     /* in the process that made the id */
    BW_BOARD_ROOT,   /* rank 0 opens it, at an address that the launcher gives */
    BW_BOARD_PARENT, /* rank 0's door in the group that this one comes from */
};

/* For a tag that serves again and again. The ranks' counts can differ, as when one gives up before
 * another has begun, so a guest takes on that of the meeting which it finds. */
struct bw_attempts {
    uint64_t made; /* this one included */
    uint64_t last_found;
};

struct bw_venue {
    int rank;
    int ranks;
    int local_rank;
    struct bw_access access; /* to the group's doors */
    enum bw_board board;
    struct bw_place place;
    bool same_user_only;  /* at the board; what it hands out admits to the rest */
    unsigned barred_ways; /* to the board, since they could lead to another job's */
    uint64_t tag;
    struct bw_attempts *attempts; /* NULL if the tag serves once */
    char name[300];               /* the board, for messages */

    /* For members of a parent. */
    struct bw_door *door;
    const struct bw_card **former;       /* by new rank; NULL for a newcomer */
    const char *advice;                  /* for a rank that stays away */
    byway_status (*watch)(void *parent); /* ends the meeting if it fails; may be NULL */
    void *parent;
};

/* Checks the caller's `rank` and `ranks`. */
byway_status bw_venue_check(int rank, int ranks);

/* These keep pointers into the config. */
byway_status bw_venue_from_id(const byway_id *id, int rank, int ranks,
                              const struct bw_config *config, struct bw_venue *venue);
byway_status bw_venue_from_environment(const struct bw_config *config, struct bw_venue *venue);

#endif
