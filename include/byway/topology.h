/*
 * The machine's wiring and the policy, without a group: so that any library can ask "is P2P safe
 * between these two GPUs?", and get the answer that a Byway job would act on.
 *
 * GPUs are named by index: their position by PCI address and partition, hidden ones included. One
 * thread at a time may use a handle. Strings last as long as the handle, unless a call says less.
 */
#ifndef BYWAY_TOPOLOGY_H
#define BYWAY_TOPOLOGY_H

#include <byway/common.h>

typedef struct byway_topology byway_topology;

typedef struct byway_topology_options {
    size_t size;
    const char *input;       /* a file or folder, as for `topo-show --input`; NULL: this machine */
    const char *policy_file; /* applied with the system's and the user's; or NULL */
    size_t host;             /* which of a file's hosts the handle describes, from 0 */
} byway_topology_options;

#define BYWAY_TOPOLOGY_OPTIONS_INIT BYWAY_SIZED_(byway_topology_options, NULL, NULL, 0)

/* NULL options mean the defaults. A machine without GPUs is no error. Verdicts in the probe cache
 * are taken up. Thread-safe. */
BYWAY_API byway_status byway_topology_open(const byway_topology_options *options,
                                           byway_topology **topology);

/* NULL is accepted. */
BYWAY_API void byway_topology_close(byway_topology *topology);

/* How many hosts the file describes; 1 for this machine. Returns -1 for NULL. */
BYWAY_API int byway_topology_host_count(const byway_topology *topology);

/* Counts GPUs and partitions, hidden ones too. Returns -1 for NULL. */
BYWAY_API int byway_topology_gpu_count(const byway_topology *topology);

/* A string that is not known is NULL, and a number -1. */
typedef struct byway_gpu_info {
    size_t size;
    byway_vendor vendor;
    int ordinal; /* the runtime's number for it; -1 if it is hidden */
    int numa;
    const char *bus_id;
    const char *uuid;
    const char *name;
} byway_gpu_info;

#define BYWAY_GPU_INFO_INIT \
    BYWAY_SIZED_(byway_gpu_info, BYWAY_VENDOR_NONE, -1, -1, NULL, NULL, NULL)

BYWAY_API byway_status byway_topology_gpu(const byway_topology *topology, int index,
                                          byway_gpu_info *info);

/* Finds the one GPU that `name` fits: an index, a bus id, the start of a UUID, or "ordinal:N". */
BYWAY_API byway_status byway_topology_find(const byway_topology *topology, const char *name,
                                           int *index);

typedef struct byway_pair_info {
    size_t size;
    const char *link; /* "nvlink", "nvswitch", "xgmi", "xelink", "on-package", "pcie" or NULL */
    const char *pcie; /* "PIX", "PXB", "PHB", "NODE", "SYS" or NULL */
    double gb_per_s;  /* nominal, one way; or 0 */
    int hops;         /* fabric links crossed, or -1 if that is not known */
    int path_count;
    byway_path paths[8]; /* the usable ones, best first */
} byway_pair_info;

#define BYWAY_PAIR_INFO_INIT BYWAY_SIZED_(byway_pair_info, NULL, NULL, 0, -1, 0, {BYWAY_PATH_P2P})

/* For two ranks of this host on GPUs `a` and `b`, which may be the same. */
BYWAY_API byway_status byway_topology_pair(const byway_topology *topology, int a, int b,
                                           byway_pair_info *info);

/* The verdict on one path. P2P is safe where BYWAY_PATH_P2P is BYWAY_VERDICT_PROVED. The strings
 * last until the next call of this function on the handle. */
BYWAY_API byway_status byway_topology_reason(byway_topology *topology, int a, int b,
                                             byway_path path, byway_reason *reason);

/* Tries `p2p` between two visible GPUs afresh, or `ipc` on one, in helper processes and under the
 * `probe` deadline. A failed trial is a verdict and no error. A path that is denied or unavailable
 * is not tried. BYWAY_ERR_UNSUPPORTED: a file, or GPUs that this process cannot open. */
BYWAY_API byway_status byway_topology_probe(byway_topology *topology, int a, int b);

#endif
