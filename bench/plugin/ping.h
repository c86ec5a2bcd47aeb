/* The plug-in's own one-way time, by a ping-pong through its interface. */
#ifndef BW_BENCH_PLUGIN_PING_H
#define BW_BENCH_PLUGIN_PING_H

#include <stdbool.h>

#include "transport/link/plugin/abi.h"

struct ping {
    const struct bw_nccl_net *net;
    _Alignas(uint64_t) char handle[BW_NCCL_HANDLE_BYTES];
    void *listener;
    void *outward;
    void *inward;
};

/* Each of two threads makes these calls, and connects only once the other listens. */
void ping_listen(struct ping *ping, const struct bw_nccl_net *net);
void ping_connect(struct ping *ping, struct ping *peer);

/* Each of the `trips` is two messages. The buffer has room for both. */
void ping_run(const struct ping *ping, bool leads, char *buffer, size_t bytes, int kind, int trips);

#endif
