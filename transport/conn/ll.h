/*
 * The LL protocol on a CPU, over a FIFO in host memory. The other end of the message may be a
 * kernel.
 */
#ifndef BW_TRANSPORT_CONN_LL_H
#define BW_TRANSPORT_CONN_LL_H

#include "transport/conn/conn.h"

/* False if there is no room yet. */
bool bw_ll_send(const struct bw_fifo *fifo, uint64_t number, uint64_t check, const void *data,
                unsigned bytes);

/* False unless the whole chunk has arrived with `check`. A part of `data` may be written even
 * then. */
bool bw_ll_receive(const struct bw_fifo *fifo, uint64_t number, uint64_t check, void *data,
                   unsigned bytes);

#endif
