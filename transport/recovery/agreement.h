/* The survivors' agreement on the members of a new group, during one byway_group_recover(). */
#ifndef BW_TRANSPORT_RECOVERY_AGREEMENT_H
#define BW_TRANSPORT_RECOVERY_AGREEMENT_H

#include "transport/recovery/membership.h"

struct bw_agreement;

/* The parent must have a membership, which is then busy until the close. Closing takes the outcome
 * of the whole recovery, and returns it with its error. */
byway_status bw_agreement_open(byway_group *parent, const struct bw_timeouts *timeouts,
                               struct bw_agreement **agreement);
byway_status bw_agreement_close(struct bw_agreement *agreement, byway_status outcome);

/* Blocks until a ballot has chosen this rank. The membership's vote then names the ballot, and its
 * allowed set is the group to form. */
byway_status bw_agree(struct bw_agreement *agreement);

/* While that group forms: fails if a member is lost or has given up. Otherwise it leaves the last
 * error alone. */
byway_status bw_agreement_watch(void *agreement);

/* After it has failed to form, with `status` and the last error: whether to agree again.
 * `may_exist` if this rank had reached the end of set-up, so that another may have the group. */
bool bw_agreement_goes_on(struct bw_agreement *agreement, byway_status status, bool may_exist);

#endif
