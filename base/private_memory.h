/* Memory that a NIC or a GPU is to pin. */
#ifndef BW_BASE_PRIVATE_MEMORY_H
#define BW_BASE_PRIVATE_MEMORY_H

#include <sys/mman.h>

#include "base/status.h"

/* Maps zeroed pages, for munmap(). A forked child does not get them, so a fork cannot part them
 * from the device. */
static inline byway_status bw_map_private(size_t bytes, void **memory)
{
    void *made = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made == MAP_FAILED)
        return bw_fail_memory();
    madvise(made, bytes, MADV_DONTFORK);
    *memory = made;
    return BYWAY_OK;
}

#endif
