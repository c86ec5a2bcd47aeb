/* The floor of an all-reduce between two ranks over `tcp`: each sends the other as many bytes of
 * host memory, over as many sockets and on as many threads as Byway gives a busy pair. */
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/contenders/contenders.h"
#include "tools/measure/team.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/pattern.h"
#include "transport/path/net/striping.h"

#define SOCKETS_MAX (2 * BW_TCP_SOCKETS_MAX)
#define CONNECTED_WITHIN (10 * BW_SECOND)

struct sockets {
    struct bw_carrier carrier;
    unsigned pairs; /* rank r sends on socket 2 p + r, for each pair p */
    unsigned threads;
    unsigned opened;
    int fds[SOCKETS_MAX];
    char *buffers[2]; /* what is received, and what is sent */
    size_t bytes;     /* of the latest step */
};

/* One thread's part in a step: every so many pairs, each with an equal part of the buffers. */
struct share {
    pthread_t thread;
    const struct sockets *sockets;
    unsigned first;
    bool failed;
};

static void *move_share(void *argument)
{
    struct share *share = argument;
    const struct sockets *sockets = share->sockets;
    const struct bw_rig *rig = sockets->carrier.rig;
    struct pollfd fds[SOCKETS_MAX];
    struct iovec parts[SOCKETS_MAX];
    unsigned count = 0;
    for (unsigned pair = share->first; pair < sockets->pairs; pair += sockets->threads) {
        size_t start = sockets->bytes * pair / sockets->pairs;
        size_t end = sockets->bytes * (pair + 1) / sockets->pairs;
        for (int sending = 0; sending < 2 && start < end; sending++) {
            fds[count] = (struct pollfd){sockets->fds[2 * pair + (rig->rank == sending)],
                                         sending ? POLLOUT : POLLIN};
            parts[count++] = (struct iovec){sockets->buffers[sending] + start, end - start};
        }
    }
    for (unsigned left = count; left && !share->failed;) {
        if (!bw_wait_fds(fds, count, bw_after(100 * BW_MS)))
            share->failed = byway_group_status(rig->group) != BYWAY_OK;
        for (unsigned i = 0; i < count; i++) {
            size_t moved;
            if (!fds[i].revents)
                continue;
            share->failed |=
                bw_socket_move(fds[i].fd, fds[i].events == POLLOUT, &parts[i], 1, &moved);
            parts[i] = (struct iovec){(char *)parts[i].iov_base + moved, parts[i].iov_len - moved};
            if (!parts[i].iov_len) {
                fds[i].fd = -1;
                left--;
            }
        }
    }
    return NULL;
}

static byway_status sockets_step(struct bw_carrier *carrier, const struct bw_transfer *transfer,
                                 unsigned count)
{
    (void)count;
    struct sockets *sockets = (struct sockets *)carrier;
    struct share shares[BW_TCP_SOCKETS_MAX];
    unsigned started = 0;
    sockets->bytes = transfer->bytes;
    for (; started < sockets->threads; started++) {
        shares[started] = (struct share){.sockets = sockets, .first = started};
        if (pthread_create(&shares[started].thread, NULL, move_share, &shares[started]))
            break;
    }
    bool failed = started < sockets->threads;
    for (unsigned i = 0; i < started; i++) {
        pthread_join(shares[i].thread, NULL);
        failed |= shares[i].failed;
    }
    return failed ? bw_fail(BYWAY_ERR_SYSTEM, "a socket or a thread failed") : BYWAY_OK;
}

static byway_status sockets_confirm(struct bw_carrier *carrier)
{
    const struct sockets *sockets = (struct sockets *)carrier;
    if (!bw_pattern_holds(sockets->buffers[0], sockets->bytes, !carrier->rig->rank))
        return bw_fail(BYWAY_ERR_MISMATCH, "bytes arrived wrong");
    bw_pattern_fill(sockets->buffers[0], sockets->bytes, carrier->rig->rank);
    return BYWAY_OK;
}

/* Rank 0 listens. Rank 1 dials one socket at a time, so both have them in the same order. */
static byway_status connect_all(struct sockets *sockets, int listener, struct bw_address *address)
{
    const struct bw_rig *rig = sockets->carrier.rig;
    if (!rig->rank &&
        getsockname(listener, (struct sockaddr *)&address->storage, &address->length) != 0)
        return bw_fail_errno("cannot listen on loopback");
    BW_TRY(bw_team_broadcast(rig->group, 0, address, sizeof *address));
    while (sockets->opened < 2 * sockets->pairs) {
        if (!rig->rank)
            bw_wait_fds(&(struct pollfd){listener, POLLIN}, 1, bw_after(CONNECTED_WITHIN));
        int fd = rig->rank ? bw_socket_connect(address) : bw_socket_accept(listener);
        if (fd < 0)
            return bw_fail_errno("cannot connect on loopback");
        sockets->fds[sockets->opened++] = fd;
        BW_TRY(bw_team_barrier(rig->group));
    }
    return BYWAY_OK;
}

static byway_status sockets_open(struct bw_carrier *carrier, void *seat)
{
    struct sockets *sockets = (struct sockets *)carrier;
    const struct bw_rig *rig = carrier->rig;
    struct bw_tcp_terms terms = bw_striping_terms(rig->group, !rig->rank);
    /* Ranks of one process share Byway's workers. Where it has none, the proxy is the one. */
    unsigned sharing = ((const struct bw_seat *)seat)->row->launch == BW_LAUNCH_THREADS ? 2 : 1;
    sockets->threads = bw_max((terms.threads + sharing - 1) / sharing, 1);
    sockets->pairs = bw_max(terms.sockets, 1);
    carrier->delivery = BW_DELIVERS_NOTHING;
    snprintf(carrier->version, sizeof carrier->version, "sockets each way: %u, threads a rank: %u",
             sockets->pairs, sockets->threads);
    for (int i = 0; i < 2; i++) {
        if (!(sockets->buffers[i] = malloc(rig->capacity)))
            return bw_fail_memory();
        bw_pattern_fill(sockets->buffers[i], rig->capacity, rig->rank);
    }

    struct bw_address address = {sizeof(struct sockaddr_in)};
    *(struct sockaddr_in *)&address.storage =
        (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int listener = rig->rank ? -1 : bw_socket_listen(&address);
    byway_status status = connect_all(sockets, listener, &address);
    bw_socket_close(&listener);
    return status;
}

static void sockets_close(struct bw_carrier *carrier)
{
    struct sockets *sockets = (struct sockets *)carrier;
    for (unsigned i = 0; i < sockets->opened; i++)
        bw_socket_close(&sockets->fds[i]);
    free(sockets->buffers[0]);
    free(sockets->buffers[1]);
}

const struct bw_carrier_ops bw_sockets_floor = {.state_size = sizeof(struct sockets),
                                                .open = sockets_open,
                                                .step = sockets_step,
                                                .confirm = sockets_confirm,
                                                .close = sockets_close};
