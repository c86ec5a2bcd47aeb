/*
 * The simulated machine, which every stand-in library reads from the variables that
 * scripts/simulate sets:
 *
 *     BWSIM_GPUS=nvidia:4,amd:2       how many GPUs of each vendor; none if unset
 *     BWSIM_LINK=pcie                 or direct (the vendor's own link for each pair), or nvswitch
 *     BWSIM_ORDER=pci                 or reversed: CUDA's default order against the PCI order
 *     BWSIM_MIG=1                     each GPU holds one MIG instance, which is all CUDA sees
 *     BWSIM_PARTITIONS=1              the AMD GPUs are partitions of one PCI device
 *     BWSIM_ROCM=7                    or 6 or 5: whose rules HIP follows
 *     BWSIM_FAULTS=drop:0-1,hang:1-3  broken links
 *     BWSIM_HANG_AFTER=268435456      the bytes that a `late-hang` link carries
 *     BWSIM_GRANTS=0                  the requests that `no-memory` and `no-pinning` grant
 *
 * GPUs are numbered in PCI order, before any mask: NVIDIA's first, then AMD's, then Intel's.
 */
#ifndef BW_TESTS_SIM_MACHINE_H
#define BW_TESTS_SIM_MACHINE_H

#include <stdbool.h>
#include <stdint.h>

#include <byway/common.h>

#define BW_SIM_MAX_GPUS 16
#define BW_SIM_GPU_BYTES (UINT64_C(16) << 30)

enum bw_sim_link {
    BW_SIM_PCIE,
    BW_SIM_DIRECT,   /* NVLink, xGMI or Xe Link */
    BW_SIM_NVSWITCH, /* for other vendors, the same as direct */
};

/* What goes wrong when one GPU uses another's memory. docs/simulator.md describes each. */
enum bw_sim_fault {
    BW_SIM_DROP = 1 << 0, /* `one-way` is this, in one direction */
    BW_SIM_CORRUPT = 1 << 1,
    BW_SIM_HANG = 1 << 2,
    BW_SIM_SLOW = 1 << 3,
    BW_SIM_NO_IPC = 1 << 4,
    BW_SIM_NO_READ = 1 << 5,
    BW_SIM_NO_ENABLE = 1 << 6,
    BW_SIM_NO_PEER = 1 << 7,
    BW_SIM_LATE_HANG = 1 << 8,
    BW_SIM_EXCLUSIVE = 1 << 9,
    BW_SIM_NO_KERNELS = 1 << 10,
    BW_SIM_INCOHERENT = 1 << 11,
    BW_SIM_NO_MEMORY = 1 << 12,
    BW_SIM_NO_PINNING = 1 << 13,
    BW_SIM_ALL_PEERS = 1 << 14,
    BW_SIM_TIME_LIMIT = 1 << 15,
    BW_SIM_HDP = 1 << 16,
    BW_SIM_MPS = 1 << 17,
};

struct bw_sim_uuid {
    unsigned char bytes[16];
    char text[48]; /* "GPU-..." or "MIG-..." */
};

struct bw_sim_gpu {
    byway_vendor vendor;
    unsigned domain, bus; /* device and function are 0 */
    char bus_id[20];      /* "0b1a:1a:00.0" */
    char name[64];
    struct bw_sim_uuid uuid;
    struct bw_sim_uuid mig_uuid; /* of its instance, if the machine has `mig` */
};

struct bw_sim_machine {
    int gpu_count;
    int counts[BYWAY_VENDOR_INTEL + 1]; /* by vendor */
    int firsts[BYWAY_VENDOR_INTEL + 1];
    enum bw_sim_link link;
    bool reversed;
    bool mig;
    bool partitions;
    int rocm; /* the major version */
    int hang_after;
    int grants;
    struct bw_sim_gpu gpus[BW_SIM_MAX_GPUS];
    unsigned faults[BW_SIM_MAX_GPUS][BW_SIM_MAX_GPUS]; /* [who accesses][whose memory] */
};

/* Read once; thread-safe. A bad variable is reported on stderr, and leaves no GPUs. */
const struct bw_sim_machine *bw_sim_machine(void);

/* An AMD GPU as KFD describes it. Partitions share all but the function in their location. */
struct bw_sim_amd_identity {
    unsigned bus, function;
    uint64_t unique_id;
};

struct bw_sim_amd_identity bw_sim_amd_identity(int gpu);

/* Counts a request for memory on `gpu`, which BW_SIM_NO_MEMORY or BW_SIM_NO_PINNING may refuse. */
bool bw_sim_refuses(int gpu, enum bw_sim_fault fault);

/* What the driver answers when asked whether `gpu` can use the memory of `peer`. */
bool bw_sim_advertises_peer(int gpu, int peer);

#endif
