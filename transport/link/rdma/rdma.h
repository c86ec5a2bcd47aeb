/* The `rdma` path: a rank's NICs, memory registered with them, and endpoints over them. */
#ifndef BW_TRANSPORT_LINK_RDMA_RDMA_H
#define BW_TRANSPORT_LINK_RDMA_RDMA_H

#include "config/config.h"
#include "device/device.h"
#include "topology/trial.h"
#include "transport/link/endpoint.h"

/* What a rank tells the others about its NICs. Plain data: it crosses the wire. */
struct bw_rdma_facts {
    uint8_t present; /* its host has an RDMA device, so that `tcp` would be a fallback */
    uint8_t usable;
    char code[BW_CODE_MAX]; /* unless it is usable: why not, with the cure */
    char why[BW_WHY_MAX / 2];
};

/* The ports that one rank may use, and what it has learnt about its peers'. Thread-safe. */
struct bw_nics;

/* Never fails: *nics is NULL unless facts->usable. `gpu` is NULL for a rank without one. The config
 * and the GPU must outlive the NICs. */
void bw_nics_open(const struct bw_config *config, struct bw_device *gpu, int rank, int ranks,
                  struct bw_rdma_facts *facts, struct bw_nics **nics);

/* Call it after closing all the NICs' endpoints and regions. NULL is ignored. */
void bw_nics_close(struct bw_nics *nics);

/* Both ends give the same terms, apart from `peer`. */
struct bw_rdma_terms {
    int peer;
    bool may_use_tcp; /* once no rail is left; else the endpoint fails with BYWAY_ERR_NO_PATH */
};

/* Pairs NICs by trial writes. Both ends call it, with usable NICs, on a socket whose peer has been
 * admitted. With BYWAY_OK both have the same trial. If that passed, *endpoint owns the socket and
 * *socket is -1; if not, nothing is left unread on it. Any other status leaves it useless. */
byway_status bw_rdma_connect(struct bw_nics *nics, const struct bw_rdma_terms *terms, int *socket,
                             bw_time deadline, struct bw_trial *trial,
                             struct bw_endpoint **endpoint);

/* True once an endpoint to `peer` has lost its last rail, and warned of that; *trial says how. */
bool bw_rdma_lost(struct bw_nics *nics, int peer, struct bw_trial *trial);

/* Is GPUDirect worth trying? */
bool bw_nics_are_near_gpu(const struct bw_nics *nics);

/* Tries GPUDirect on each port, before any endpoint is made. True if some port passed. It takes
 * twice BW_GPU_TRIAL_BYTES of the entered GPU's memory, which flushes use until
 * bw_nics_leave_gpu(). */
#define BW_GPU_TRIAL_BYTES 4096
bool bw_nics_try_gpu(struct bw_nics *nics, void *stream, uint64_t address);
void bw_nics_leave_gpu(struct bw_nics *nics);

/* Has a NIC copy at most BW_GPU_TRIAL_BYTES from a region of device memory, and waits for that. */
byway_status bw_nics_read_gpu(struct bw_nics *nics, void *to, const struct bw_piece *from);

/* Device memory must be on the rank's GPU, which the caller has entered. BYWAY_ERR_UNSUPPORTED: the
 * NICs cannot reach it. */
byway_status bw_region_create(struct bw_nics *nics, enum bw_memory_kind kind, void *address,
                              size_t bytes, struct bw_region **region);

/* No endpoint may still have a piece of it on offer. NULL is ignored. */
void bw_region_destroy(struct bw_region *region);

#endif
