/*
 * Between two CPUs, the two directions of a connection pool their slots. A rank keeps a slot that
 * it has emptied, and sends its next chunk in that one: those lines are in its cache already,
 * whereas taking others back from the peer's cache costs more than the copy does. A chunk's header
 * says which slot holds it.
 */
#ifndef BW_TRANSPORT_CONN_SLOT_POOL_H
#define BW_TRANSPORT_CONN_SLOT_POOL_H

#include "transport/conn/shape.h"

#define BW_POOLED 4 /* slots in each direction */

struct bw_fifo;

struct bw_slot_pool {
    struct bw_fifo *out;
    unsigned char *slots[2]; /* the lower rank's to begin with, and then the higher's */
    unsigned warm;           /* masks of this rank's free slots: those it has read, and the rest */
    unsigned cold;
    unsigned held;                     /* those, and the ones in flight */
    uint64_t claimed;                  /* the latest chunk's number plus one */
    uint64_t in_flight[2 * BW_POOLED]; /* likewise, by slot; or 0 */
};

/* After the FIFOs have their memory. It gives them more headers than they have slots, so that a
 * sender of inline chunks seldom has to read a head. */
void bw_slot_pool_init(struct bw_slot_pool *pool, struct bw_fifo *out, struct bw_fifo *in,
                       bool is_higher);

/* Gives a chunk a slot, once its header is free. False if there is none yet. It may be repeated. */
bool bw_slot_pool_claim(struct bw_slot_pool *pool, uint64_t number);

/* Where a chunk lies, at either end. */
uint64_t bw_slot_pool_data(const struct bw_fifo *fifo, uint64_t number);

/* Before a chunk is taken: keeps its slot, unless this rank has enough. */
void bw_slot_pool_keep(const struct bw_fifo *in, uint64_t number);

#endif
