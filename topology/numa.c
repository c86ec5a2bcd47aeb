#include "topology/numa.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "topology/attribute.h"

#define MOST_NODES 1024
#define WORD_BITS (CHAR_BIT * sizeof(unsigned long))

void bw_numa_place_near(const char *bus_id, void *memory, size_t bytes)
{
    char text[16];
    int policy;
    if (!bw_attribute_read(AT_FDCWD, text, sizeof text, "/sys/bus/pci/devices/%s/numa_node",
                           bus_id) ||
        syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) || policy != MPOL_DEFAULT)
        return;

    unsigned long node = strtoul(text, NULL, 10); /* -1, for none, is out of range too */
    unsigned long mask[MOST_NODES / WORD_BITS] = {0};
    if (node >= MOST_NODES)
        return;
    mask[node / WORD_BITS] = 1UL << node % WORD_BITS;
    syscall(SYS_mbind, memory, bytes, (unsigned long)MPOL_PREFERRED, mask, MOST_NODES + 1UL, 0UL);
}
