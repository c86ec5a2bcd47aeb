#include "transport/link/rdma/port.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/text.h"
#include "config/values.h"
#include "topology/attribute.h"
#include "transport/link/rdma/completions.h"

#define GID_TABLE_MAX 256 /* an address holds the index in one byte */

/* A NIC's retries end after about 2 s. With a longer timeout, one lost packet would silence a rail;
 * and some devices take a count of 7 to mean for ever. */
#define ACK_TIMEOUT_MAX 16
#define RETRIES_MAX 6

static enum bw_gid_kind kind_of(const struct ibv_gid_entry *entry)
{
    static const uint8_t ipv4[12] = {[10] = 0xff, [11] = 0xff};
    const uint8_t *raw = entry->gid.raw;
    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return entry->gid_type == IBV_GID_TYPE_IB ? BW_GID_INFINIBAND : BW_GID_ROCE_V1;
    if (!memcmp(raw, ipv4, sizeof ipv4))
        return raw[12] == 169 && raw[13] == 254 ? BW_GID_IPV4_LOCAL : BW_GID_IPV4;
    return raw[0] == 0xfe && (raw[1] & 0xc0) == 0x80 ? BW_GID_IPV6_LOCAL : BW_GID_IPV6;
}

void bw_port_offer_gid(struct bw_port_facts *facts, const struct ibv_gid_entry *entry)
{
    struct bw_gid gid = {.index = entry->gid_index, .kind = kind_of(entry)};
    memcpy(gid.raw, entry->gid.raw, sizeof gid.raw);
    unsigned at = facts->gid_count;
    for (; at > 0 && facts->gids[at - 1].kind > gid.kind; at--)
        if (at < BW_PORT_GIDS)
            facts->gids[at] = facts->gids[at - 1];
    if (at < BW_PORT_GIDS)
        facts->gids[at] = gid;
    facts->gid_count = bw_min(facts->gid_count + 1, BW_PORT_GIDS);
}

/* The verbs give the entries of every network namespace. NVIDIA's driver hides the others' in
 * sysfs. */
static bool is_visible(const struct bw_port *port, int index)
{
    char type[32];
    return bw_attribute_read(AT_FDCWD, type, sizeof type, "%s/ports/%d/gid_attrs/types/%d",
                             port->context->device->ibdev_path, port->number, index);
}

/* An entry that is empty cannot be read. Images set
 * NCCL_IB_GID_INDEX=3 for RoCE, and NCCL ignores it on InfiniBand, where that entry is empty. */
static byway_status read_gids(const struct bw_config *config, const struct ibv_port_attr *state,
                              struct bw_port *port)
{
    bool roce = state->link_layer == IBV_LINK_LAYER_ETHERNET;
    bool chosen = roce && config->has_gid_index;
    int first = chosen ? config->gid_index : 0;
    int end = roce && !chosen ? (int)bw_min(state->gid_tbl_len, GID_TABLE_MAX) : first + 1;
    for (int index = first; index < end; index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(port->context, port->number, index, &entry, 0) == 0 &&
            (!roce || chosen || is_visible(port, index)))
            bw_port_offer_gid(&port->facts, &entry);
    }
    if (port->facts.gid_count)
        return BYWAY_OK;
    if (chosen)
        return bw_fail(BYWAY_ERR_NO_DEVICE,
                       "%s has no GID %d; unset NCCL_IB_GID_INDEX, and Byway finds one that works",
                       port->facts.name, first);
    return bw_fail(BYWAY_ERR_NO_DEVICE,
                   "%s has no GID that this process can read; give its interface an address in "
                   "this network namespace",
                   port->facts.name);
}

static bool holds_gid(const struct bw_port *port, int index, const struct bw_gid *gid)
{
    struct ibv_gid_entry entry;
    return !ibv_query_gid_ex(port->context, port->number, index, &entry, 0) &&
           kind_of(&entry) == gid->kind && !memcmp(entry.gid.raw, gid->raw, sizeof gid->raw);
}

uint8_t bw_port_find_gid(const struct bw_port *port, const struct bw_gid *gid)
{
    if (gid->kind == BW_GID_INFINIBAND || holds_gid(port, gid->index, gid))
        return gid->index;
    for (int index = 0; index < GID_TABLE_MAX; index++)
        if (holds_gid(port, index, gid) && is_visible(port, index))
            return index;
    return gid->index;
}

static byway_status query_active(const struct bw_port *port, struct ibv_port_attr *state)
{
    const char *name = port->facts.name;
    *state = (struct ibv_port_attr){0};
    if ((errno = ibv_query_port(port->context, port->number, state)))
        return bw_fail_errno("cannot query %s", name);
    if (state->state != IBV_PORT_ACTIVE)
        return bw_fail(BYWAY_ERR_NO_DEVICE, "%s is not active; check its link with `rdma link`",
                       name);
    return BYWAY_OK;
}

byway_status bw_port_find_lid(const struct bw_port *port, uint32_t *lid)
{
    struct ibv_port_attr state;
    BW_TRY(query_active(port, &state));
    *lid = state.lid;
    return BYWAY_OK;
}

static void read_sysfs(const struct ibv_device *device, struct bw_port *port)
{
    char text[PATH_MAX];
    char real[PATH_MAX];
    if (bw_attribute_read(AT_FDCWD, text, sizeof text, "%s/ports/%d/rate", device->ibdev_path,
                          port->number))
        port->facts.gbit_per_s = strtoul(text, NULL, 10);
    snprintf(text, sizeof text, "%s/device", device->ibdev_path);
    if (realpath(text, real))
        bw_parse_bus_id(strrchr(real, '/') + 1, port->bus_id);
}

static byway_status describe(const struct bw_config *config, struct bw_port *port)
{
    struct ibv_port_attr state;
    struct ibv_device_attr limits;
    const char *name = port->facts.name;
    BW_TRY(query_active(port, &state));
    if ((errno = ibv_query_device(port->context, &limits)))
        return bw_fail_errno("cannot query %s", name);
    port->lid = state.lid;
    port->facts.mtu = state.active_mtu;
    port->facts.needs_grh =
        state.link_layer == IBV_LINK_LAYER_ETHERNET || (state.flags & IBV_QPF_GRH_REQUIRED);
    port->message_max = state.max_msg_sz;
    port->completions_max = limits.max_cqe;
    read_sysfs(port->context->device, port);
    BW_TRY(read_gids(config, &state, port));
    if (fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK) ||
        !(port->domain = ibv_alloc_pd(port->context)))
        return bw_fail_errno("cannot set up %s", name);
    return BYWAY_OK;
}

static uint8_t at_most(struct bw_count given, int least, int most)
{
    return given.is_set && given.value >= least && given.value < most ? given.value : most;
}

byway_status bw_port_open(const struct bw_config *config, struct ibv_device *device, int number,
                          struct bw_port *port)
{
    *port = (struct bw_port){.number = number,
                             .service_level = config->service_level,
                             .traffic_class = config->traffic_class,
                             .ack_timeout = at_most(config->ib_timeout, 1, ACK_TIMEOUT_MAX),
                             .retries = at_most(config->ib_retries, 0, RETRIES_MAX),
                             .strict_ordering = config->strict_ordering,
                             .context = ibv_open_device(device)};
    bw_text_copy_printable(port->facts.name, sizeof port->facts.name, device->name);
    if (number > 1)
        bw_text_append(port->facts.name, sizeof port->facts.name, ":%d", number);
    if (!port->context)
        return bw_fail(BYWAY_ERR_SYSTEM,
                       "cannot open %s (%m); give the user or the container access to "
                       "/dev/infiniband",
                       port->facts.name);
    byway_status status = describe(config, port);
    if (status != BYWAY_OK)
        bw_port_close(port);
    return status;
}

void bw_port_close(struct bw_port *port)
{
    bw_completions_destroy(port->completions);
    if (port->domain)
        ibv_dealloc_pd(port->domain);
    ibv_close_device(port->context);
}

/* A queue that breaks shows that in its completions, or by its silence. */
void bw_port_read_events(struct bw_port *port)
{
    struct ibv_async_event event;
    while (ibv_get_async_event(port->context, &event) == 0) {
        enum ibv_event_type type = event.event_type;
        bool of_link = (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE) &&
                       event.element.port_num == port->number;
        if (of_link || type == IBV_EVENT_DEVICE_FATAL)
            atomic_store_explicit(&port->down, type != IBV_EVENT_PORT_ACTIVE, memory_order_relaxed);
        bw_log(BW_LOG_DEBUG, "%s reports: %s", port->facts.name, ibv_event_type_str(type));
        ibv_ack_async_event(&event);
    }
}

uint64_t bw_memlock_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return UINT64_MAX;
    return limit.rlim_cur;
}

byway_status bw_fail_pinning(const struct bw_port *port, const char *what)
{
    if ((errno != ENOMEM && errno != EPERM) || bw_memlock_limit() == UINT64_MAX)
        return bw_fail_errno("%s cannot %s", port->facts.name, what);
    return bw_fail(BYWAY_ERR_NO_MEMORY,
                   "the memlock limit of %" PRIu64 " KiB is too low for %s; raise it with "
                   "`ulimit -l unlimited`, or a container's `--ulimit memlock=-1`",
                   bw_memlock_limit() / BW_KIB, port->facts.name);
}
