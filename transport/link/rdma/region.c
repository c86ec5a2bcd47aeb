#include "transport/link/rdma/region.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/private_memory.h"
#include "transport/link/rdma/gpudirect.h"

byway_status bw_block_create(size_t bytes, struct bw_verbs_region **block)
{
    void *memory;
    BW_TRY(bw_map_private(bytes, &memory));
    struct bw_verbs_region *made = malloc(sizeof *made);
    if (!made) {
        munmap(memory, bytes);
        return bw_fail_memory();
    }
    *made =
        (struct bw_verbs_region){.head = {.address = memory, .bytes = bytes}, .owns_memory = true};
    *block = made;
    return BYWAY_OK;
}

/* Relaxed ordering is safe because nothing is read before its completion has come and, in device
 * memory, been flushed. Only a loop reads remotely. */
unsigned bw_region_access(const struct bw_verbs_region *region, const struct bw_port *port)
{
    bool strict = region->strict_ordering || port->strict_ordering;
    return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
           (region->head.on_device ? IBV_ACCESS_REMOTE_READ : 0) |
           (strict ? 0 : IBV_ACCESS_RELAXED_ORDERING);
}

byway_status bw_region_add_port(struct bw_verbs_region *region, const struct bw_port *port)
{
    struct ibv_mr **key = &region->keys[port->index];
    if (!*key)
        *key = ibv_reg_mr(port->domain, region->head.address, region->head.bytes,
                          bw_region_access(region, port));
    return *key ? BYWAY_OK : bw_fail_pinning(port, "register memory");
}

void bw_region_drop_port(struct bw_verbs_region *region, unsigned port)
{
    if (region->keys[port])
        ibv_dereg_mr(region->keys[port]);
    region->keys[port] = NULL;
}

static byway_status add_ports(const struct bw_verbs *verbs, struct bw_verbs_region *region)
{
    if (region->head.on_device)
        return bw_gpudirect_register(verbs, region);
    for (unsigned i = 0; i < verbs->count; i++)
        BW_TRY(bw_region_add_port(region, &verbs->ports[i]));
    return BYWAY_OK;
}

byway_status bw_verbs_region_create(struct bw_nics *nics, enum bw_memory_kind kind, void *address,
                                    size_t bytes, struct bw_region **region)
{
    struct bw_verbs_region *made = malloc(sizeof *made);
    if (!made)
        return bw_fail_memory();
    *made = (struct bw_verbs_region){.head = {nics, address, bytes, kind == BW_MEMORY_DEVICE}};
    byway_status status = add_ports((struct bw_verbs *)nics, made);
    if (status == BYWAY_OK)
        *region = &made->head;
    else
        bw_verbs_region_free(made);
    return status;
}

void bw_verbs_region_free(struct bw_verbs_region *region)
{
    if (!region)
        return;
    for (unsigned port = 0; port < BW_PORTS_MAX; port++)
        bw_region_drop_port(region, port);
    if (region->owns_memory)
        munmap(region->head.address, region->head.bytes);
    free(region);
}
