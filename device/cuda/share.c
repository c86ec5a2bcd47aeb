/* Making one GPU's memory usable in another process, or by another GPU of this one. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/status.h"
#include "device/backend.h"
#include "device/cuda/backend.h"

static byway_status not_shareable(enum bw_cuda_origin origin)
{
    if (origin == BW_CUDA_UNKNOWN)
        return bw_fail(BYWAY_ERR_DEVICE, "the driver can no longer say what lies at an address");
    const char *kind = origin == BW_CUDA_MANAGED ? "managed"
                       : origin == BW_CUDA_POOL  ? "stream-ordered pool"
                                                 : "host";
    return bw_fail(BYWAY_ERR_UNSUPPORTED, "%s memory cannot be shared", kind);
}

static byway_status share_legacy(const struct bw_pointer_info *info, struct bw_export *shared)
{
    struct bw_cu_ipc_handle handle;
    BW_TRY(BW_CU(cuIpcGetMemHandle, &handle, info->base));
    memcpy(shared->handle, handle.bytes, sizeof shared->handle);
    shared->bytes = info->bytes;
    return BYWAY_OK;
}

static byway_status export_piece(uint64_t base, int *fd)
{
    bw_cu_memory memory = 0;
    byway_status status = BW_CU(cuMemRetainAllocationHandle, &memory, (void *)(uintptr_t)base);
    if (status == BYWAY_OK) {
        status = BW_CU(cuMemExportToShareableHandle, fd, memory,
                       BW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        bw_cuda.cuMemRelease(memory);
    }
    if (status != BYWAY_OK)
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "this memory cannot be exported by descriptor: %s",
                       byway_last_error());
    /* A program that the caller starts must not keep the memory alive. */
    fcntl(*fd, F_SETFD, FD_CLOEXEC);
    return BYWAY_OK;
}

/* On failure, the descriptors made so far are left in `shared`. */
static byway_status share_pieces(uint64_t address, size_t bytes, struct bw_export *shared)
{
    do {
        struct bw_pointer_info piece;
        uint64_t next = shared->base + shared->bytes;
        if (bw_cuda_inspect(next, &piece) != BW_CUDA_VIRTUAL || piece.base != next)
            return bw_fail_outside_allocation(address, bytes);
        if (shared->fd_count == BW_EXPORT_PIECES)
            return bw_fail(BYWAY_ERR_UNSUPPORTED, "the range is mapped in more than %d pieces",
                           BW_EXPORT_PIECES);
        BW_TRY(export_piece(piece.base, &shared->fds[shared->fd_count]));
        shared->piece_bytes[shared->fd_count++] = piece.bytes;
        shared->bytes += piece.bytes;
    } while (shared->base + shared->bytes < address + bytes);
    return BYWAY_OK;
}

byway_status bw_cuda_share(struct bw_device *device, uint64_t address, size_t bytes,
                           struct bw_export *shared)
{
    (void)device;
    struct bw_pointer_info info;
    enum bw_cuda_origin origin = bw_cuda_inspect(address, &info);
    if (origin != BW_CUDA_LEGACY && origin != BW_CUDA_VIRTUAL)
        return not_shareable(origin);
    uint64_t limit = origin == BW_CUDA_LEGACY ? info.base + info.bytes : UINT64_MAX;
    if (bytes > limit - address)
        return bw_fail_outside_allocation(address, bytes);
    BW_CUDA_RELAX;
    struct bw_export made = {.base = info.base};
    byway_status status =
        origin == BW_CUDA_LEGACY ? share_legacy(&info, &made) : share_pieces(address, bytes, &made);
    if (status != BYWAY_OK) {
        bw_export_close(&made);
        return status;
    }
    *shared = made;
    return BYWAY_OK;
}

static bool is_consistent(const struct bw_export *shared)
{
    if (shared->bytes == 0 || shared->bytes > UINT64_MAX - shared->base ||
        shared->fd_count > BW_EXPORT_PIECES)
        return false;
    uint64_t left = shared->bytes;
    for (uint32_t i = 0; i < shared->fd_count; i++) {
        if (shared->fds[i] < 0 || shared->piece_bytes[i] == 0 || shared->piece_bytes[i] > left)
            return false;
        left -= shared->piece_bytes[i];
    }
    return shared->fd_count == 0 || left == 0;
}

/* A GPU's peer connections are counted over all processes, so a later try may find one free. */
static byway_status check_peering(int result, const char *call)
{
    byway_status status = bw_cuda_check(result, call);
    if (result == BW_CUDA_ERROR_TOO_MANY_PEERS)
        return bw_fail(BYWAY_ERR_NO_MEMORY, "%s: without NVSwitch, a GPU has at most 8 peers",
                       byway_last_error());
    return result == BW_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED ? BYWAY_ERR_NO_PATH : status;
}

static byway_status map_legacy(const struct bw_export *shared, bw_cu_address *mapped)
{
    struct bw_cu_ipc_handle handle;
    memcpy(handle.bytes, shared->handle, sizeof handle.bytes);
    int result = bw_cuda.cuIpcOpenMemHandle(mapped, handle, BW_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    BW_TRY(check_peering(result, "cuIpcOpenMemHandle"));
    bw_cu_address base = 0;
    size_t bytes = 0;
    byway_status status = BW_CU(cuMemGetAddressRange, &base, &bytes, *mapped);
    if (status == BYWAY_OK && shared->bytes > base + bytes - *mapped)
        status = bw_fail(BYWAY_ERR_ARGUMENT, "an export claims %" PRIu64 " bytes, but holds %zu",
                         shared->bytes, bytes);
    if (status != BYWAY_OK)
        bw_cuda.cuIpcCloseMemHandle(*mapped);
    return status;
}

static byway_status map_piece(bw_cu_address at, size_t bytes, int fd)
{
    bw_cu_memory memory = 0;
    BW_TRY(BW_CU(cuMemImportFromShareableHandle, &memory, (void *)(intptr_t)fd,
                 BW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    byway_status status = BW_CU(cuMemMap, at, bytes, 0, memory, 0);
    bw_cuda.cuMemRelease(memory); /* the mapping holds it from here on */
    return status;
}

static byway_status grant_access(const struct bw_device *device, uint64_t base, size_t bytes)
{
    struct bw_cu_access access = {
        .location_type = BW_CU_MEM_LOCATION_TYPE_DEVICE,
        .location_id = device->id.ordinal,
        .flags = BW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    return check_peering(bw_cuda.cuMemSetAccess(base, bytes, &access, 1), "cuMemSetAccess");
}

static byway_status map_pieces(const struct bw_device *device, const struct bw_export *shared,
                               bw_cu_address *mapped)
{
    BW_TRY(BW_CU(cuMemAddressReserve, mapped, shared->bytes, 0, 0, 0));
    byway_status status = BYWAY_OK;
    uint64_t done = 0;
    for (uint32_t i = 0; i < shared->fd_count && status == BYWAY_OK; i++) {
        status = map_piece(*mapped + done, shared->piece_bytes[i], shared->fds[i]);
        if (status == BYWAY_OK)
            done += shared->piece_bytes[i];
    }
    if (status == BYWAY_OK)
        status = grant_access(device, *mapped, shared->bytes);
    if (status == BYWAY_OK)
        return BYWAY_OK;
    if (done)
        bw_cuda.cuMemUnmap(*mapped, done);
    bw_cuda.cuMemAddressFree(*mapped, shared->bytes);
    return status;
}

byway_status bw_cuda_map(struct bw_device *device, const struct bw_export *shared,
                         struct bw_import *import)
{
    if (!is_consistent(shared))
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "an export of %" PRIu64 " bytes in %" PRIu32 " pieces does not add up",
                       shared->bytes, shared->fd_count);
    BW_CUDA_RELAX;
    bw_cu_address mapped = 0;
    bool by_descriptor = shared->fd_count > 0;
    BW_TRY(by_descriptor ? map_pieces(device, shared, &mapped) : map_legacy(shared, &mapped));
    *import =
        (struct bw_import){.base = mapped, .bytes = shared->bytes, .by_descriptor = by_descriptor};
    return BYWAY_OK;
}

void bw_cuda_unmap(struct bw_device *device, const struct bw_import *import)
{
    BW_CUDA_RELAX;
    if (import->by_descriptor) { /* virtual memory belongs to no context */
        bw_cuda.cuMemUnmap(import->base, import->bytes);
        bw_cuda.cuMemAddressFree(import->base, import->bytes);
    } else if (!bw_cuda_was_reset(device)) {
        bw_cuda.cuIpcCloseMemHandle(import->base);
    }
}

static byway_status enable_peer(int owner)
{
    void *context = NULL;
    BW_TRY(bw_cuda_context(owner, &context));
    int result = bw_cuda.cuCtxEnablePeerAccess(context, 0);
    if (result == BW_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        return BYWAY_OK;
    return check_peering(result, "cuCtxEnablePeerAccess");
}

/* Access is granted to whole mappings, and peer access does not cover them. */
static byway_status reach_pieces(const struct bw_device *device, uint64_t address, size_t bytes)
{
    uint64_t next = address;
    do {
        struct bw_pointer_info piece;
        if (bw_cuda_inspect(next, &piece) != BW_CUDA_VIRTUAL)
            return bw_fail_outside_allocation(address, bytes);
        BW_TRY(grant_access(device, piece.base, piece.bytes));
        next = piece.base + piece.bytes;
    } while (next - address < bytes);
    return BYWAY_OK;
}

byway_status bw_cuda_reach(struct bw_device *device, int owner, uint64_t address, size_t bytes)
{
    if (owner == device->id.ordinal)
        return BYWAY_OK;
    struct bw_pointer_info info;
    enum bw_cuda_origin origin = bw_cuda_inspect(address, &info);
    if (origin == BW_CUDA_MANAGED)
        return BYWAY_OK;
    BW_CUDA_RELAX;
    if (origin == BW_CUDA_LEGACY)
        return enable_peer(owner);
    if (origin == BW_CUDA_VIRTUAL)
        return reach_pieces(device, address, bytes);
    return not_shareable(origin);
}

static int attribute_of(const struct bw_device *device, int attribute)
{
    int handle = 0;
    int value = 0;
    if (bw_cuda.cuDeviceGet(&handle, device->id.ordinal) == BW_CUDA_SUCCESS)
        bw_cuda.cuDeviceGetAttribute(&value, attribute, handle);
    return value;
}

/* Where the CPU has a link of its own to the GPU, as in Grace Hopper, its flag does not queue
 * behind the NIC's data on PCIe. */
static bool needs_flush(const struct bw_device *device)
{
    return attribute_of(device, BW_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
               BW_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER ||
           device->id.has_cpu_link;
}

byway_status bw_cuda_export_dmabuf(struct bw_device *device, uint64_t address, size_t bytes,
                                   struct bw_dmabuf *dmabuf)
{
    struct bw_pointer_info info;
    enum bw_cuda_origin origin = bw_cuda_inspect(address, &info);
    if (origin != BW_CUDA_LEGACY && origin != BW_CUDA_VIRTUAL)
        return not_shareable(origin);
    if (origin != BW_CUDA_VIRTUAL && bytes > info.base + info.bytes - address)
        return bw_fail_outside_allocation(address, bytes);
    if (!attribute_of(device, BW_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "GPU %s or its driver has no dma-buf support",
                       device->id.bus_id);
    BW_CUDA_RELAX;
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t offset = address % page;
    int fd = -1;
    if (BW_CU(cuMemGetHandleForAddressRange, &fd, address - offset,
              bw_round_up(offset + bytes, page), BW_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
              0) != BYWAY_OK)
        return BYWAY_ERR_UNSUPPORTED;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    *dmabuf = (struct bw_dmabuf){fd, offset, needs_flush(device)};
    return BYWAY_OK;
}
