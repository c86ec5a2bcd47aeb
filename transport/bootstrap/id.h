/* A byway_id holds the root's addresses, the group's secret, and the tag to look up. */
#ifndef BW_TRANSPORT_BOOTSTRAP_ID_H
#define BW_TRANSPORT_BOOTSTRAP_ID_H

#include <byway/group.h>

#include "config/config.h"
#include "transport/bootstrap/handshake.h"
#include "transport/bootstrap/listener.h"

struct bw_id_contents {
    unsigned char secret[BW_SECRET_BYTES];
    uint64_t tag; /* 0 if the listener is the id's own, and not that of a group that is to grow */
    struct bw_address_list addresses;
};

/* Endpoints that do not fit are left out. */
void bw_id_write(const struct bw_id_contents *contents, byway_id *id);
byway_status bw_id_read(const byway_id *id, struct bw_id_contents *contents);

/* The address in an id from byway_id_at(); NULL for any other id. */
const char *bw_id_address(const byway_id *id);

/* Opens the root of a new id. With `own`, the id is for this process alone, and the caller closes
 * the listener. */
byway_status bw_id_create(const struct bw_config *config, struct bw_listener **own, byway_id *id);

/* Rank 0 creates an id, and the others get it from the caller's store. If rank 0 cannot, or has no
 * config because `so_far` is a failure, they are told that instead. */
byway_status bw_id_share(const byway_store *store, const struct bw_config *config, int rank,
                         int ranks, byway_status so_far, byway_id *id);

#endif
