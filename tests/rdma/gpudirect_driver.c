/*
 * Soft-RoCE cannot reach a GPU. Linked into a test, these stand in for a NIC driver that can reach
 * the simulated one: they map its memory, and register that mapping under the device address.
 *
 * BWSIM_GPUDIRECT lists what is there: `dmabuf`, `peermem`, or `dmabuf-astray` and
 * `peermem-astray`, with which every call succeeds and the NIC uses other memory, as behind a
 * misconfigured IOMMU. With `unrelaxed`, no memory can be registered for relaxed ordering.
 *
 * With `reordering`, what a NIC writes by its loop to device memory with relaxed ordering arrives
 * only after a write and a read of device memory without. A peer's writes cannot be held back here.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "device/device.h"

enum offer {
    ABSENT,
    WORKING,
    ASTRAY,
};

static enum offer offer_of(const char *way)
{
    const char *list = getenv("BWSIM_GPUDIRECT");
    const char *found = list ? strstr(list, way) : NULL;
    return !found ? ABSENT : found[strlen(way)] == '-' ? ASTRAY : WORKING;
}

/* Device memory that is registered with a reordering NIC. Only one thread of a test posts. */
static struct mapping {
    struct ibv_context *context;
    uint32_t key;
    uint64_t iova;
    size_t bytes;
    char *view;
    bool relaxed;
} mappings[64];
static unsigned mapping_count;

static struct late_write {
    struct late_write *next;
    char *to;
    size_t bytes;
    char data[];
} * late_writes, **late_end = &late_writes;

static int (*post_plainly)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static const struct mapping *target_of(const struct ibv_qp *queue,
                                       const struct ibv_send_wr *request)
{
    for (const struct mapping *each = mappings + mapping_count; each-- > mappings;)
        if (each->context == queue->context && each->key == request->wr.rdma.rkey &&
            request->wr.rdma.remote_addr - each->iova < each->bytes)
            return each;
    return NULL;
}

static void hold_back(const struct mapping *target, const struct ibv_send_wr *request)
{
    const struct ibv_sge *part = request->sg_list;
    struct late_write *write = malloc(sizeof *write + part->length);
    if (!write)
        abort();
    *write = (struct late_write){NULL, target->view + (request->wr.rdma.remote_addr - target->iova),
                                 part->length};
    memcpy(write->data, (void *)(uintptr_t)part->addr, part->length);
    *late_end = write;
    late_end = &write->next;
}

static void land_late_writes(void)
{
    for (struct late_write *write; (write = late_writes); free(write)) {
        memcpy(write->to, write->data, write->bytes);
        late_writes = write->next;
    }
    late_end = &late_writes;
}

/* A loop's completion queue has no channel. */
static int post_reordering(struct ibv_qp *queue, struct ibv_send_wr *request,
                           struct ibv_send_wr **refused)
{
    static bool fenced;
    const struct mapping *target = queue->send_cq->channel ? NULL : target_of(queue, request);
    if (target && request->opcode == IBV_WR_RDMA_WRITE) {
        fenced = !target->relaxed;
        if (target->relaxed) {
            hold_back(target, request);
            request->num_sge = 0;
        }
    } else if (target && request->opcode == IBV_WR_RDMA_READ && fenced && !target->relaxed) {
        land_late_writes();
    }
    return post_plainly(queue, request, refused);
}

static void reorder(const struct ibv_mr *key, uint64_t iova, char *view, unsigned access)
{
    if (mapping_count == BW_COUNT(mappings))
        abort();
    mappings[mapping_count++] = (struct mapping){
        key->context, key->rkey, iova, key->length, view, access & IBV_ACCESS_RELAXED_ORDERING};
    if (key->context->ops.post_send != post_reordering)
        post_plainly = key->context->ops.post_send;
    key->context->ops.post_send = post_reordering;
}

static struct ibv_mr *register_plainly(struct ibv_pd *domain, void *address, size_t bytes,
                                       uint64_t iova, unsigned access)
{
    __typeof__(ibv_reg_mr_iova2) *real = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");
    errno = EINVAL;
    if (access & IBV_ACCESS_RELAXED_ORDERING && offer_of("unrelaxed") != ABSENT)
        return NULL;
    return real(domain, address, bytes, iova, access);
}

/* The simulator's descriptor is positioned where its range starts. Soft-RoCE holds on to the pages
 * and not to the mapping. */
static struct ibv_mr *register_mapped(enum offer offer, struct ibv_pd *domain, uint64_t offset,
                                      size_t bytes, uint64_t iova, int fd, unsigned access)
{
    char *view = offer == ASTRAY ? mmap(NULL, offset + bytes, PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0)
                                 : mmap(NULL, offset + bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                                        fd, lseek(fd, 0, SEEK_CUR));
    if (view == MAP_FAILED)
        return NULL;
    struct ibv_mr *key = register_plainly(domain, view + offset, bytes, iova, access);
    if (key && offer_of("reordering") != ABSENT)
        reorder(key, iova, view + offset, access);
    else
        munmap(view, offset + bytes);
    return key;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    enum offer offer = offer_of("dmabuf");
    errno = offer == ABSENT ? EOPNOTSUPP : EINVAL;
    if (offer == ABSENT || (offset - iova) % (uint64_t)sysconf(_SC_PAGESIZE))
        return NULL;
    return register_mapped(offer, pd, offset, length, iova, fd, (unsigned)access);
}

/* A peer-memory module is asked about what the kernel cannot pin. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    enum offer offer = offer_of("peermem");
    struct ibv_mr *key = register_plainly(pd, addr, length, iova, access);
    struct bw_device *gpu;
    struct bw_dmabuf dmabuf;
    if (key || offer == ABSENT || bw_gpu_open(0, &gpu) != BYWAY_OK)
        return key;
    if (gpu->ops->export_dmabuf(gpu, (uintptr_t)addr, length, &dmabuf) == BYWAY_OK) {
        key = register_mapped(offer, pd, dmabuf.offset, length, iova, dmabuf.fd, access);
        close(dmabuf.fd);
    }
    gpu->ops->close(gpu);
    return key;
}
