/* Placing host memory near a PCI device. */
#ifndef BW_TOPOLOGY_NUMA_H
#define BW_TOPOLOGY_NUMA_H

#include <stddef.h>

/* Has the pages, when they are first touched, come from the device's NUMA node. It leaves them to
 * the kernel if that node is not known or not allowed, or if the thread has a memory policy. */
void bw_numa_place_near(const char *bus_id, void *memory, size_t bytes);

#endif
