/* The `staged` path: everything goes through the FIFOs in shared host memory. */
#include "transport/path/staged.h"

#include "transport/group/control.h"
#include "transport/link/pattern.h"

#define NONCE_BYTES 4096

byway_status bw_staged_connect(struct bw_peer *peer, struct bw_trial *trial)
{
    uint64_t mine = bw_pattern_seed();
    uint64_t theirs;
    bw_pattern_fill(peer->ends[BW_SENDER].conn->fifos[BW_FIFO_HOST].slots, NONCE_BYTES, mine);
    BW_TRY(bw_control_swap(peer, &BW_CONTROL_MESSAGE(WROTE, &mine), &theirs, NULL));
    *trial = (struct bw_trial){.result = BW_TRIAL_PASSED};
    if (!bw_pattern_holds(peer->ends[BW_RECEIVER].conn->fifos[BW_FIFO_HOST].slots, NONCE_BYTES,
                          theirs))
        bw_trial_set(trial, BW_TRIAL_FAILED, "wrong-writes",
                     "rank %d did not see what rank %d wrote to their shared memory",
                     peer->group->label, peer->label);
    return bw_control_agree(peer, BW_STEP_VERDICT, trial);
}
