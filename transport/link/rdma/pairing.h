/*
 * Chooses the pairs of two ranks' ports to try as rails. Pure functions, so both ranks choose
 * alike.
 */
#ifndef BW_TRANSPORT_LINK_RDMA_PAIRING_H
#define BW_TRANSPORT_LINK_RDMA_PAIRING_H

#include "transport/link/rdma/port.h"

#define BW_WAVE_MAX 16 /* the pairs that are tried at once */

/* One rank's ports. Plain data: it crosses the wire. */
struct bw_port_list {
    uint32_t count;
    uint32_t first; /* where the choice among equals starts, so that a host's ranks spread out */
    struct bw_port_facts ports[BW_PORTS_MAX];
};

/* Arrays of two are by rank, the lower first. */
struct bw_candidate {
    uint8_t ports[2];
    uint8_t gids[2];
    bool tried;
    uint32_t cost; /* less is better; rails of equal cost share large messages */
    uint32_t odds; /* less is likelier to work */
    uint32_t turn; /* the order among those of equal cost */
};

struct bw_pairing {
    size_t count;
    struct bw_candidate *candidates; /* best first */
    unsigned waves;
    unsigned rail_count;
    const struct bw_candidate *rails[BW_RAILS_MAX];
};

/* The lists' counts must be within bounds. */
byway_status bw_pairing_start(const struct bw_port_list lists[2], struct bw_pairing *pairing);
void bw_pairing_end(struct bw_pairing *pairing);

/* The next candidates to try, best first; none if there are enough rails, or no more to try. */
unsigned bw_pairing_next(struct bw_pairing *pairing, const struct bw_candidate *wave[BW_WAVE_MAX]);

/* The best of the candidates that look like two ends of one rail, tried or not. */
unsigned bw_pairing_likeliest(const struct bw_pairing *pairing,
                              const struct bw_candidate *wave[BW_WAVE_MAX]);

/* Offers a candidate that has passed. True if it becomes the next rail. */
bool bw_pairing_accept(struct bw_pairing *pairing, const struct bw_candidate *candidate);

#endif
