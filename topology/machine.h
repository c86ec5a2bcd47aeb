/*
 * One machine as data: a PCIe tree under NUMA nodes, the GPUs and NICs at its leaves, and the
 * links between GPUs. Sources add what they know in any order; bw_machine_finish() joins it up.
 * Text that is empty, and a number that is 0 or -1 as noted, is not known. All text is printable.
 */
#ifndef BW_TOPOLOGY_MACHINE_H
#define BW_TOPOLOGY_MACHINE_H

#include "base/status.h"
#include "base/text.h"
#include "config/link.h"
#include "config/values.h"
#include "device/device.h"
#include "topology/finding.h"
#include "topology/trial.h"

#define BW_HOSTS_MAX 1024
#define BW_GPUS_MAX 1024
#define BW_NICS_MAX 4096
#define BW_NODES_MAX 65536
#define BW_TREE_DEPTH_MAX 64

/* Stores text from outside in an array. */
#define BW_SET_TEXT(array, text) bw_text_copy_printable(array, sizeof(array), text)

enum bw_answer {
    BW_UNKNOWN,
    BW_NO,
    BW_YES,
};

enum bw_node_kind {
    BW_NODE_CPU, /* the cores, and the memory, nearest to what hangs below */
    BW_NODE_HOST_BRIDGE,
    BW_NODE_PORT,   /* a root port, or a downstream port of a switch */
    BW_NODE_SWITCH, /* its upstream port */
    BW_NODE_DEVICE,
};

/* The link from a node up to its parent. */
struct bw_pcie_link {
    double speed; /* GT/s */
    double max_speed;
    int width;
    int max_width;
    double gb_per_s; /* nominal, one way */
    bool awake;      /* so a low speed is no saving of power */
    bool port_known; /* the maxima allow for the port above, which a VM hides */
};

struct bw_node {
    enum bw_node_kind kind;
    int parent; /* or -1. A device right under a CPU has an unknown way there */
    char bus_id[BW_BUS_ID_MAX];
    int pci_vendor;
    struct bw_pcie_link link;
    enum bw_answer acs_redirect;
    enum bw_answer iommu_translates;
    int numa; /* these three are for a CPU node; the numbers are -1 if not known */
    int package;
    char cores[96];
};

/* A GPU's own end of its fabric links, wherever they lead. */
struct bw_fabric_ports {
    int up;
    int degraded; /* of those that are up */
    int failed;
};

/* A GPU, or one partition or tile of one. */
struct bw_gpu {
    struct bw_gpu_id id; /* its ordinal is -1 if it is hidden */
    int node;            /* partitions share theirs */
    int order;           /* its place in the runtime's list before any mask, or -1 */
    bool unreachable;    /* the runtime leaves it out before it applies any mask */
    bool fabric_known;   /* all its fabric links are listed */
    char hive[24];       /* AMD: GPUs with the same one share an xGMI fabric */
    char mig_name[72];   /* "MIG-GPU-<the parent's UUID>/<gi>/<ci>" */
    bool openable;       /* this process's device layer has it, as `runtime` */
    struct bw_gpu_id runtime;
    struct bw_fabric_ports ports;
};

struct bw_nic {
    char name[64];
    int node;
    bool rdma;
    double gbit_per_s;
    enum bw_answer up;
};

/* Without a name, only its PCI class is known, and an Ethernet card may have RDMA or not. */
static inline enum bw_answer bw_nic_has_rdma(const struct bw_nic *nic)
{
    return nic->rdma ? BW_YES : nic->name[0] ? BW_NO : BW_UNKNOWN;
}

#define BW_FABRIC_SWITCH (-1)

/* What a source says of the way from GPU `a` to `b`, a GPU or BW_FABRIC_SWITCH. Edges that run the
 * same way add up. */
struct bw_edge {
    int a;
    int b;
    enum bw_link link;
    int hops;
    int width; /* links side by side */
    double gb_per_s;
    enum bw_pcie pcie;
    enum bw_answer peer_access; /* as the driver advertises it */
};

/* The trial of `p2p` between two GPUs, a < b, or of `ipc` on one. */
struct bw_probed {
    int a;
    int b;
    struct bw_trial trial;
};

enum bw_mask_variable {
    BW_MASK_CUDA,
    BW_MASK_CUDA_ORDER,
    BW_MASK_ROCR,
    BW_MASK_HIP,
    BW_MASK_ZE,
    BW_MASK_ZE_HIERARCHY,
    BW_MASK_COUNT,
};

struct bw_machine {
    char host[72];
    char source[24]; /* "live", "hwloc", "nccl", "kfd" or "snapshot" */
    size_t node_count;
    struct bw_node *nodes;
    size_t gpu_count;
    struct bw_gpu *gpus; /* once finished, by PCI address and then partition */
    size_t nic_count;
    struct bw_nic *nics;
    size_t edge_count;
    struct bw_edge *edges; /* once finished, one for each pair at most, a < b or to the switch */
    size_t probed_count;
    struct bw_probed *probed;    /* by a, then b */
    char *masks[BW_MASK_COUNT];  /* the variables behind the ordinals, as given; NULL if unset */
    struct bw_findings findings; /* what the sources noticed */
    struct bw_edge *pairs;       /* made by bw_machine_finish(); see bw_machine_pair() */
};

void bw_machine_clear(struct bw_machine *machine);

/* The hosts of one file, in its order. */
struct bw_machines {
    size_t count;
    struct bw_machine *items;
};

/* Gives a zeroed machine, which the next one may move. */
byway_status bw_machines_add(struct bw_machines *hosts, struct bw_machine **machine);
void bw_machines_clear(struct bw_machines *hosts);

/* Each gives the position of what it added. `bus_id` may be empty. */
byway_status bw_machine_add_node(struct bw_machine *machine, enum bw_node_kind kind, int parent,
                                 const char *bus_id, int *node);
/* The GPU is the next partition of that device node. */
byway_status bw_machine_add_gpu(struct bw_machine *machine, byway_vendor vendor, int node,
                                int *gpu);
byway_status bw_machine_add_nic(struct bw_machine *machine, const char *name, int node, int *nic);
byway_status bw_machine_add_edge(struct bw_machine *machine, struct bw_edge edge);

/* Finds a vendor's GPU, or adds it: with its other partitions, or else outside the tree. It is
 * never joined to some other device that has that address. */
byway_status bw_machine_claim_gpu(struct bw_machine *machine, byway_vendor vendor,
                                  const char *bus_id, int partition, int *gpu);

/* Gives a node that is outside the tree the NUMA node that a source knows for it. */
byway_status bw_machine_place(struct bw_machine *machine, int node, int numa, const char *cores);

/* The first GPU, or device node, at an address; or -1. */
int bw_machine_gpu_at(const struct bw_machine *machine, const char *bus_id);
int bw_machine_device_at(const struct bw_machine *machine, const char *bus_id);

/* Puts the GPUs in their final order. Edges follow them. */
byway_status bw_machine_sort(struct bw_machine *machine);

/* Orders addresses by number; an empty one comes last. */
int bw_bus_id_compare(const char *a, const char *b);

/* Sorts, merges the edges and works out every pair. Call it again after any change. */
byway_status bw_machine_finish(struct bw_machine *machine);

/* How two GPUs of a finished machine are joined, directly or not. */
static inline const struct bw_edge *bw_machine_pair(const struct bw_machine *machine, int a, int b)
{
    return &machine->pairs[(size_t)a * machine->gpu_count + (size_t)b];
}

/* The recorded trial, or NULL. */
const struct bw_trial *bw_machine_trial(const struct bw_machine *machine, int a, int b);
byway_status bw_machine_record(struct bw_machine *machine, int a, int b,
                               const struct bw_trial *trial);

byway_vendor bw_vendor_of_pci(unsigned pci_vendor);

/* Whether a PCI class, such as 0x0302, is that of a GPU when this vendor makes it. */
bool bw_is_gpu_class(byway_vendor vendor, unsigned pci_class);

/* Stores a UUID after `prefix`, unless it is all zeros, which says nothing. */
void bw_gpu_set_uuid(struct bw_gpu *gpu, const char *prefix, const char *uuid);

#endif
