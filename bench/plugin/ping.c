#include "bench/plugin/ping.h"

#include <sched.h>

#include "bench/nccl/api.h"

#define NET(function, ...) api_check(ping->net->function(__VA_ARGS__), #function)

void ping_listen(struct ping *ping, const struct bw_nccl_net *net)
{
    *ping = (struct ping){net};
    NET(listen.v6, 0, ping->handle, &ping->listener);
}

void ping_connect(struct ping *ping, struct ping *peer)
{
    NET(connect.v7, 0, peer->handle, &ping->outward, NULL);
    while (!ping->inward)
        NET(accept.v7, ping->listener, &ping->inward, NULL);
}

/* The yield is for a machine with too few cores, and comes long after an answer would have. */
static void await(const struct ping *ping, void *request)
{
    for (int done = 0, turn = 0; !done; turn++) {
        NET(test, request, &done, NULL);
        if (turn > 20000)
            sched_yield();
    }
}

void ping_run(const struct ping *ping, bool leads, char *buffer, size_t bytes, int kind, int trips)
{
    void *keys[2], *receive, *send, *in = buffer + bytes;
    NET(register_memory.v8, ping->outward, buffer, bytes, kind, &keys[0]);
    NET(register_memory.v8, ping->inward, in, bytes, kind, &keys[1]);
    for (int trip = 0; trip < trips; trip++) {
        NET(receive.v9, ping->inward, 1, &in, &(size_t){bytes}, &(int){0}, &keys[1], &receive);
        if (!leads)
            await(ping, receive);
        NET(send.v9, ping->outward, buffer, bytes, 0, keys[0], &send);
        await(ping, send);
        if (leads)
            await(ping, receive);
    }
}
