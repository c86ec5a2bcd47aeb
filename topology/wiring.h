/* How two GPUs of this machine are joined: all that the transport asks of the topology. */
#ifndef BW_TOPOLOGY_WIRING_H
#define BW_TOPOLOGY_WIRING_H

#include "config/config.h"
#include "config/link.h"
#include "device/device.h"

/* Plain data: it crosses the wire. */
struct bw_wiring {
    enum bw_link link;
    enum bw_pcie pcie;
    int hops; /* fabric links crossed; 0 if none is, or if that is not known */
    /* A sentence on what could break P2P here, such as "ACS redirect is on at 0000:15:01.0"; or
     * empty. It explains a verdict and never makes one. */
    char suspect[160];
};

/* Looks the pair up in the live machine, which is discovered once in a process. What cannot be
 * found is unknown. Fails only if a hints file that the user named is bad. Thread-safe. */
byway_status bw_wiring_between(const struct bw_config *config, const struct bw_gpu_id *a,
                               const struct bw_gpu_id *b, struct bw_wiring *wiring);

/* How far a GPU is from the NIC at a PCI address, in the same machine. Thread-safe. */
enum bw_pcie bw_wiring_to_nic(const struct bw_config *config, const struct bw_gpu_id *gpu,
                              const char *bus_id);

/* Spreads the machine's GPUs evenly over `count` places, and gives this one's; or -1. Thread-safe.
 */
int bw_wiring_place(const struct bw_config *config, const struct bw_gpu_id *gpu, unsigned count);

struct bw_machine;

/* The position of the GPU that a runtime describes, by UUID or else by address; or -1. */
int bw_machine_find(const struct bw_machine *machine, const struct bw_gpu_id *id);

/* The wiring between two GPUs of a finished machine. */
void bw_machine_wiring(const struct bw_machine *machine, int a, int b, struct bw_wiring *wiring);

#endif
