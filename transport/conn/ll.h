/* A CPU as one end of an LL FIFO in host memory, for a message whose other end may be a kernel. */
#ifndef BW_TRANSPORT_CONN_LL_H
#define BW_TRANSPORT_CONN_LL_H

#include "transport/conn/conn.h"

/* False if there is no room yet. */
bool bw_ll_send(const struct bw_fifo *fifo, uint64_t number, uint64_t check, const void *data,
                unsigned bytes);

/* False unless the whole chunk has come, under that check. It may have written a part of `data`. */
bool bw_ll_receive(const struct bw_fifo *fifo, uint64_t number, uint64_t check, void *data,
                   unsigned bytes);

#endif
