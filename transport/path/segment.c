#include "transport/path/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/file_limit.h"
#include "topology/numa.h"
#include "transport/group/control.h"

byway_status bw_segment_map(int fd, size_t bytes, void **memory)
{
    struct stat file;
    /* If a peer could shrink it, touching it would kill this process. */
    if (fstat(fd, &file) || (size_t)file.st_size < bytes ||
        !(fcntl(fd, F_GET_SEALS) & F_SEAL_SHRINK))
        return bw_fail(BYWAY_ERR_MISMATCH, "shared memory from a peer is too small or not sealed");
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        return bw_fail_errno("cannot map %zu bytes of shared memory", bytes);
    madvise(mapped, bytes, MADV_DONTFORK);
    *memory = mapped;
    return BYWAY_OK;
}

/* A GPU reads host memory more slowly than it writes it, so the reader's node is the one to use. */
void bw_place_near_gpu(const byway_group *group, void *memory, size_t bytes)
{
    if (group->device)
        bw_numa_place_near(group->device->id.bus_id, memory, bytes);
}

byway_status bw_segment_make(const byway_group *group, size_t bytes, int *fd, void **memory)
{
    *fd = -1;
    if (!bw_file_may_reach(bytes))
        return bw_fail(BYWAY_ERR_SYSTEM,
                       "cannot make %zu bytes of shared memory: raise `ulimit -f`", bytes);
    *fd = bw_fd_above_standard(memfd_create("byway", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (*fd < 0 || ftruncate(*fd, (off_t)bytes) ||
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return bw_fail_errno("cannot make %zu bytes of shared memory", bytes);
    BW_TRY(bw_segment_map(*fd, bytes, memory));
    bw_place_near_gpu(group, *memory, bytes);
    return BYWAY_OK;
}

byway_status bw_segment_expect(struct bw_peer *peer, int count, struct bw_message **message)
{
    BW_TRY(bw_control_expect(peer, BW_STEP_CHANNEL, NULL, 0, message));
    if ((int)(*message)->fd_count == count)
        return BYWAY_OK;
    bw_message_free(*message);
    return bw_fail(BYWAY_ERR_SYSTEM,
                   "the shared memory of rank %d did not arrive: raise `ulimit -n`", peer->label);
}

byway_status bw_segment_pin(byway_group *group, void *memory, size_t bytes, uint64_t *on_gpu)
{
    if (!group->device)
        return BYWAY_OK;
    BW_TRY(group->device->ops->pin(group->device, memory, bytes, on_gpu));
    group->footprint.pinned += bytes;
    return BYWAY_OK;
}
