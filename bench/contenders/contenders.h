/* What Byway is compared with. Each is opened with the rank's bw_seat. */
#ifndef BW_BENCH_CONTENDERS_CONTENDERS_H
#define BW_BENCH_CONTENDERS_CONTENDERS_H

#include <sched.h>

#include "bench/measure.h"

extern const struct bw_carrier_ops bw_cache_line_floor;
extern const struct bw_carrier_ops bw_copy_floor;
extern const struct bw_carrier_ops bw_awaited_copy_floor;
extern const struct bw_carrier_ops bw_pinned_copy_floor;
extern const struct bw_carrier_ops bw_bare_hop_floor;
extern const struct bw_carrier_ops bw_device_hop_floor;
extern const struct bw_carrier_ops bw_pinned_hop_floor;
extern const struct bw_carrier_ops bw_device_meeting_floor;
extern const struct bw_carrier_ops bw_pinned_meeting_floor;
extern const struct bw_carrier_ops bw_stream_pipeline_floor;
extern const struct bw_carrier_ops bw_host_pipeline_floor;
extern const struct bw_carrier_ops bw_sockets_floor;
extern const struct bw_carrier_ops bw_sum_floor;
extern const struct bw_carrier_ops bw_ucx_carrier;

/* Call it in every turn of a spin. Now and then it yields, and fails if the row has been given up.
 */
static inline byway_status bw_keep_spinning(const struct bw_carrier *carrier, unsigned *turns)
{
    if (++*turns % (1U << 14) != 0)
        return BYWAY_OK;
    sched_yield();
    return byway_group_status(carrier->rig->group);
}

/* The state that most floors start with. */
struct bw_floor {
    struct bw_carrier carrier;
    struct bw_commons *commons;
    uint64_t commons_address; /* on the GPU */
    uint64_t sent;
    uint64_t received;
};

/* An `open` verb for a state that starts with a bw_floor. */
byway_status bw_floor_open(struct bw_carrier *carrier, void *seat);

/* Where the GPU finds a flag's count. */
uint64_t bw_floor_flag_address(const struct bw_floor *floor, unsigned flag);

/* Steps of the rig's stream, on a flag of the board. */
byway_status bw_floor_stream_write(const struct bw_floor *floor, unsigned flag, uint64_t count);
byway_status bw_floor_stream_wait(const struct bw_floor *floor, unsigned flag, uint64_t count);

/* Spins until the rig's stream has drained. */
byway_status bw_floor_drain(const struct bw_floor *floor);

/* Steps of the calling thread on a flag. The release of one pairs with the acquire of the other. */
static inline void bw_floor_write(const struct bw_floor *floor, unsigned flag, uint64_t count)
{
    atomic_store_explicit(&floor->commons->flags[flag].count, count, memory_order_release);
}

static inline byway_status bw_floor_wait(const struct bw_floor *floor, unsigned flag,
                                         uint64_t count)
{
    unsigned turns = 0;
    while (atomic_load_explicit(&floor->commons->flags[flag].count, memory_order_acquire) < count)
        BW_TRY(bw_keep_spinning(&floor->carrier, &turns));
    return BYWAY_OK;
}

#endif
