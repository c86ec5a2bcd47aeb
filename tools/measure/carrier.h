/* Whatever moves the bytes of a measurement: Byway, or something that it is compared with. */
#ifndef BW_TOOLS_MEASURE_CARRIER_H
#define BW_TOOLS_MEASURE_CARRIER_H

#include "tools/measure/rig.h"

#define BW_WINDOW_MAX 64

struct bw_load;

struct bw_transfer {
    bool send;
    int peer;
    uint64_t address;
    size_t bytes;
    byway_operation collective; /* if not 0, it is this, on blocks of `bytes`; see collective.h */
};

/* Whose payload a receive leaves in the buffer. Only raw floors use any but the first. */
enum bw_delivery {
    BW_DELIVERS_PEER,
    BW_DELIVERS_OWN,
    BW_DELIVERS_NOTHING,
};

/* Each carrier's own state follows this, in one allocation. */
struct bw_carrier {
    const struct bw_carrier_ops *ops;
    const struct bw_rig *rig;
    enum bw_delivery delivery;
    char version[64]; /* of another library; else empty */
    bw_time posting;  /* a carrier of puts or gets adds the time that its posts take */
};

struct bw_carrier_ops {
    size_t state_size;
    /* Every rank opens a carrier at the same time. BYWAY_ERR_UNSUPPORTED: not on this machine. */
    byway_status (*open)(struct bw_carrier *carrier, void *argument);
    /* Starts up to BW_WINDOW_MAX transfers together. They finish before those of the next step
     * start, either because the call waits or because they are on the rig's stream. */
    byway_status (*step)(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                         unsigned count);
    /* Reports on the steps so far, once the stream has drained. */
    byway_status (*confirm)(struct bw_carrier *carrier);
    /* Also follows an `open` that failed. All verbs but `step` may be NULL. */
    void (*close)(struct bw_carrier *carrier);
    /* Comes before each run, outside its time. */
    byway_status (*prepare)(struct bw_carrier *carrier, const struct bw_load *load);
    /* Comes before `close`, and takes the rig's buffers back from the peers. */
    byway_status (*withdraw)(struct bw_carrier *carrier);
};

/* Byway itself, through the public API. */
extern const struct bw_carrier_ops bw_byway_carrier;

byway_status bw_carrier_open(const struct bw_carrier_ops *ops, const struct bw_rig *rig,
                             void *argument, struct bw_carrier **carrier);

/* NULL is accepted. After BYWAY_ERR_LENT, the rig must not be closed. */
byway_status bw_carrier_close(struct bw_carrier *carrier);

#endif
