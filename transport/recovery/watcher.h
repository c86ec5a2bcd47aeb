/*
 * A watcher follows one rank's vote. It dials the rank's listener, which sends the vote and each
 * change to it. It dials again several times within the limit on silence, which shows that the rank
 * is alive and mends a broken connection. Nothing here blocks.
 */
#ifndef BW_TRANSPORT_RECOVERY_WATCHER_H
#define BW_TRANSPORT_RECOVERY_WATCHER_H

#include "transport/bootstrap/dial.h"
#include "transport/recovery/vote.h"

struct bw_watcher {
    /* The owner sets these, and zeroes the rest. */
    const struct bw_access *access;
    const struct bw_address_list *addresses;
    unsigned ways;
    size_t vote_bytes;
    bw_time first_limit; /* on its silence, until it has answered */
    bw_time limit;

    bool running;
    bool asking;   /* an answer is due */
    bool answered; /* at some time since the start */
    bool silent;
    bool gone;                  /* see struct bw_dial_findings */
    byway_status dialled;       /* what the latest dial gave, as bw_dial() does */
    struct bw_message *message; /* with its latest vote; NULL if it has none */

    struct bw_dialling *dialling;
    struct bw_control_socket sock;
    bw_time look; /* when to step it, if none of its descriptors is ready before */
    bw_time redial;
    struct bw_timer silence;
};

/* Each does nothing the second time. Stopping forgets what the watcher has heard. */
void bw_watcher_start(struct bw_watcher *watcher);
void bw_watcher_stop(struct bw_watcher *watcher);

/* Lists up to BW_DIAL_FDS descriptors to wait for, and returns how many. */
unsigned bw_watcher_fds(const struct bw_watcher *watcher, struct pollfd *fds);

/* Takes in one vote at most. It fails only for want of this process's own memory or descriptors,
 * but may change the last error in any case. */
byway_status bw_watcher_step(struct bw_watcher *watcher, bool has_input);

#endif
