/*
 * A rank's NICs, memory registered with them, and endpoints over them: what the `rdma` path needs
 * of a provider. Each provider has its own open function, and starts its structs with these heads.
 */
#ifndef BW_TRANSPORT_LINK_NICS_H
#define BW_TRANSPORT_LINK_NICS_H

#include "config/config.h"
#include "device/device.h"
#include "topology/trial.h"
#include "transport/link/endpoint.h"

/* What a rank tells the others about its NICs. Plain data: it crosses the wire. */
struct bw_rdma_facts {
    uint8_t present; /* its host has an RDMA device, so that `tcp` would be a fallback */
    uint8_t usable;
    uint16_t port;     /* the same for those of a host's ranks that share their nearest ports */
    uint32_t mb_per_s; /* of those ports together, each way; 0 if it is not known */
    char code[BW_CODE_MAX]; /* unless it is usable: why not, with the cure */
    char why[BW_WHY_MAX / 2];
};

/* Thread-safe. */
struct bw_nics {
    const struct bw_nics_ops *ops;
};

struct bw_region {
    struct bw_nics *nics;
    char *address;
    size_t bytes;
    bool on_device;
};

/* Both ends give the same terms, apart from the peer's numbers and the callback. */
struct bw_rdma_terms {
    int peer;
    bool may_use_tcp; /* while no rail is up; else it waits, and fails with BYWAY_ERR_NO_PATH */
    int peer_label;   /* for messages */
    /* May be NULL. One verb has taken news that another may be waiting for. It must not block. */
    void (*wake)(void *owner);
    void *owner;
};

/* Up to this size, bytes of host memory are sent inline, which is quicker than in place. */
#define BW_COPY_MAX 128

#define BW_GPU_TRIAL_BYTES 4096

/* The functions below say what each verb does. */
struct bw_nics_ops {
    byway_status (*connect)(struct bw_nics *nics, const struct bw_rdma_terms *terms, int *socket,
                            bw_time deadline, struct bw_trial *trial,
                            struct bw_endpoint **endpoint);
    bool (*are_near_gpu)(const struct bw_nics *nics);
    bool (*try_gpu)(struct bw_nics *nics, void *stream, uint64_t address);
    void (*leave_gpu)(struct bw_nics *nics);
    byway_status (*region_create)(struct bw_nics *nics, enum bw_memory_kind kind, void *address,
                                  size_t bytes, struct bw_region **region);
    void (*region_destroy)(struct bw_region *region);
    bool (*hold_memory)(const struct bw_nics *nics); /* NULL if they never do */
    void (*close)(struct bw_nics *nics);
};

/* Pairs NICs by trial writes. Both ends call it, with usable NICs, on a socket whose peer has been
 * admitted. With BYWAY_OK both have the same trial. If that passed, *endpoint owns the socket and
 * *socket is -1; if not, nothing is left unread on it. Any other status leaves it useless. */
static inline byway_status bw_rdma_connect(struct bw_nics *nics, const struct bw_rdma_terms *terms,
                                           int *socket, bw_time deadline, struct bw_trial *trial,
                                           struct bw_endpoint **endpoint)
{
    return nics->ops->connect(nics, terms, socket, deadline, trial, endpoint);
}

/* Is GPUDirect worth trying? */
static inline bool bw_nics_are_near_gpu(const struct bw_nics *nics)
{
    return nics->ops->are_near_gpu(nics);
}

/* Tries GPUDirect, before any endpoint is made. True if some port passed. It takes twice
 * BW_GPU_TRIAL_BYTES of the entered GPU's memory, which flushes use until bw_nics_leave_gpu(). */
static inline bool bw_nics_try_gpu(struct bw_nics *nics, void *stream, uint64_t address)
{
    return nics->ops->try_gpu(nics, stream, address);
}

static inline void bw_nics_leave_gpu(struct bw_nics *nics)
{
    nics->ops->leave_gpu(nics);
}

/* Device memory must be on the rank's GPU, which the caller has entered. BYWAY_ERR_UNSUPPORTED: the
 * NICs cannot reach it. */
static inline byway_status bw_region_create(struct bw_nics *nics, enum bw_memory_kind kind,
                                            void *address, size_t bytes, struct bw_region **region)
{
    return nics->ops->region_create(nics, kind, address, bytes, region);
}

/* No endpoint may still have a piece of it on offer. NULL is ignored. */
static inline void bw_region_destroy(struct bw_region *region)
{
    if (region)
        region->nics->ops->region_destroy(region);
}

/* Closing an endpoint does not wait for a plug-in. While this is true, the NICs may touch a piece
 * of some region, which must not be freed or used again. NULL holds none. */
static inline bool bw_nics_hold_memory(const struct bw_nics *nics)
{
    return nics && nics->ops->hold_memory && nics->ops->hold_memory(nics);
}

/* Call it after closing all the NICs' endpoints and regions. NULL is ignored. */
static inline void bw_nics_close(struct bw_nics *nics)
{
    if (nics)
        nics->ops->close(nics);
}

#endif
