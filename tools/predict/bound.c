#include "tools/predict/bound.h"

#include <math.h>
#include <stdlib.h>

/* How many times the call's size one of `parts` equal parts of the ranks must send, or receive: the
 * root's part, or for an all-reduce the average one. */
static double sizes_crossing(byway_operation operation, int ranks, int parts)
{
    double inside = (double)ranks / parts;
    switch (operation) {
    case BYWAY_ALL_REDUCE:
        return 2.0 * (parts - 1) / parts;
    case BYWAY_REDUCE:
    case BYWAY_BROADCAST:
        return parts > 1;
    case BYWAY_ALL_TO_ALL:
        return inside * (ranks - inside);
    default:
        return ranks - inside;
    }
}

double bw_bus_bytes(struct bw_predicted_call call, int ranks)
{
    return (double)call.bytes * sizes_crossing(call.operation, ranks, ranks);
}

static double speed_of(const struct bw_host *host, const struct bw_way *way, unsigned position)
{
    return position < way->count ? host->wires[way->wires[position]].speed : INFINITY;
}

/* What a host's NICs carry together. None is faster than the PCIe links of its GPUs. */
static double network_speed(const struct bw_host *host, int *count)
{
    double total = 0;
    *count = 0;
    for (int nic = 0; nic < host->gpu_count; nic++) {
        double fed = 0;
        for (int gpu = nic; gpu < host->gpu_count; gpu++)
            fed += host->gpus[gpu].nic == nic ? speed_of(host, host->gpus[gpu].ways, 1) : 0;
        total += fmin(fed, speed_of(host, host->gpus[nic].ways, 0));
        *count += fed > 0;
    }
    return total;
}

/* What a GPU's ports carry together: the first wire of each way that leaves it. */
static double port_speed(const struct bw_host *host, int gpu)
{
    unsigned ports[BW_PREDICT_HOST_GPUS];
    unsigned count = 0;
    double total = 0;
    for (int peer = 0; peer < host->gpu_count; peer++) {
        const struct bw_way *way =
            peer == gpu ? host->gpus[gpu].ways : bw_host_pair(host, gpu, peer)->ways;
        unsigned position = peer == gpu;
        if (position >= way->count)
            continue;
        unsigned seen = 0;
        for (ports[count] = way->wires[position]; ports[seen] != ports[count];)
            seen++;
        if (seen == count)
            total += host->wires[ports[count++]].speed;
    }
    return total;
}

/*
 * The best tree in the postal model: every host that has the news starts a message each `gap`,
 * which arrives `latency` after that. The next message to arrive is either the first of the
 * earliest host that has sent none, or follows the earliest message that has no successor yet.
 */
static byway_status time_best_tree(int hosts, double gap, double latency, double *us)
{
    double *arrivals = calloc(hosts, sizeof *arrivals);
    if (!arrivals)
        return bw_fail_memory();
    for (int count = 1, sender = 0, sibling = 1; count < hosts; count++) {
        double first = arrivals[sender] + gap + latency;
        if (sibling < count && arrivals[sibling] + gap < first) {
            arrivals[count] = arrivals[sibling++] + gap;
        } else {
            arrivals[count] = first;
            sender++;
        }
    }
    *us = arrivals[hosts - 1];
    free(arrivals);
    return BYWAY_OK;
}

static double time_at_ports(const struct bw_cluster *cluster, struct bw_predicted_call call)
{
    const struct bw_host *host = cluster->host;
    bool at_root = call.operation == BYWAY_GATHER || call.operation == BYWAY_SCATTER;
    double slowest = INFINITY;
    double sum = 0;
    for (int gpu = 0; gpu < (at_root ? 1 : host->gpu_count); gpu++) {
        slowest = fmin(slowest, port_speed(host, gpu));
        sum += port_speed(host, gpu);
    }
    return bw_bus_bytes(call, cluster->ranks) /
           (call.operation == BYWAY_ALL_REDUCE ? sum / host->gpu_count : slowest);
}

byway_status bw_link_bound(const struct bw_cluster *cluster, struct bw_predicted_call call,
                           double *us)
{
    const struct bw_host *host = cluster->host;
    double near = host->gpu_count > 1 ? bw_host_figure(host, BW_LOCAL_US) : INFINITY;
    double far = cluster->hosts > 1 ? bw_host_figure(host, BW_NETWORK_US) : INFINITY;
    *us = 0;
    if (cluster->ranks > 1)
        *us = fmin(near, far) + (host->on_device ? time_at_ports(cluster, call) : 0);
    if (cluster->hosts == 1)
        return BYWAY_OK;

    int nics;
    double tree;
    double speed = network_speed(host, &nics);
    double sizes = sizes_crossing(call.operation, cluster->ranks, cluster->hosts);
    BW_TRY(time_best_tree(cluster->hosts, bw_host_figure(host, BW_MESSAGE_US) / nics, far, &tree));
    *us = fmax(fmax(*us, tree), far + sizes * (double)call.bytes / speed);
    return BYWAY_OK;
}
