/* The patterns of traffic: what each rank sends and receives in one iteration. */
#ifndef BW_TOOLS_MEASURE_TRAFFIC_H
#define BW_TOOLS_MEASURE_TRAFFIC_H

#include "tools/measure/carrier.h"

struct bw_load {
    const struct bw_traffic *traffic;
    size_t bytes;    /* of one message */
    unsigned window; /* the messages of one step, for traffic that has a window */
    unsigned slots;  /* the places in each buffer, which those messages take in turn */
};

/* One rank's part in an iteration. A rank receives from one peer at most. */
struct bw_script {
    struct bw_transfer transfers[BW_WINDOW_MAX];
    unsigned count;
    unsigned step; /* how many transfers start together */
};

struct bw_traffic {
    const char *name;
    bool paired;   /* between ranks 0 and 1, 2 and 3, and so on; an odd rank out rests */
    bool windowed; /* an iteration is a window of messages */
    unsigned legs; /* the messages that follow one another in an iteration, a window being one */
    void (*write_script)(const struct bw_rig *rig, const struct bw_load *load,
                         struct bw_script *script);
    byway_operation collective;             /* or 0 */
    bool has_blocks;                        /* a buffer needs a slot for each rank */
    const struct bw_carrier_ops *one_sided; /* what carries puts or gets; else NULL */
};

extern const struct bw_traffic bw_traffic_pingpong;
extern const struct bw_traffic bw_traffic_stream;
extern const struct bw_traffic bw_traffic_sendrecv;

/* The widest window whose messages each have a slot within `budget` bytes; at least one message. */
struct bw_load bw_load_within(const struct bw_traffic *traffic, size_t bytes, size_t budget);

/* The carrier with which Byway moves the traffic. */
static inline const struct bw_carrier_ops *bw_traffic_carrier(const struct bw_traffic *traffic)
{
    return traffic->one_sided ? traffic->one_sided : &bw_byway_carrier;
}

static inline size_t bw_load_capacity(const struct bw_load *load)
{
    return load->bytes * load->slots;
}

#endif
