/* Turns the two lists of a put or a get into spans, on the caller's thread. */
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "transport/agent/peer.h"
#include "transport/create.h"

#define TRANSFER_MAX (UINT64_C(1) << 50)

/* A kernel's pieces are cut into tiles: about so many, to keep a large GPU busy, but none so large
 * that a cancel waits long for it. */
#define TILES 8192
#define LARGEST_TILE (256 * BW_KIB)

struct side {
    const char *name;
    byway_table *table; /* with a reference */
    const uint32_t *indices;
};

static byway_status read_list(byway_peer *peer, const byway_list *list, size_t count,
                              const byway_peer *owner, struct side *side)
{
    if (!list || !list->pieces == !list->table || (list->pieces && list->indices))
        return bw_fail(BYWAY_ERR_ARGUMENT, "the %s list %s", side->name,
                       list ? "needs either `pieces`, or a `table` and any `indices`" : "is NULL");
    if (list->pieces) {
        byway_status status = byway_table_create(list->pieces, count, &side->table);
        if (status != BYWAY_OK)
            return bw_fail(status, "in the %s list, %s", side->name, byway_last_error());
    } else {
        side->table = list->table;
        side->indices = list->indices;
        bw_agent_lock(side->table->agent);
        side->table->references++;
        bw_agent_unlock(side->table->agent);
    }
    if (side->table->agent != peer->side.agent || side->table->peer != owner)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the regions of the %s list are not %s", side->name,
                       owner ? "imported from this peer" : "this agent's own");
    return BYWAY_OK;
}

static byway_status check_indices(const struct side *side, size_t count)
{
    uint32_t highest = side->indices ? 0 : count - 1;
    for (size_t i = 0; side->indices && i < count; i++)
        highest = side->indices[i] > highest ? side->indices[i] : highest;
    if (highest >= side->table->count)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "the %s list needs index %u, but its table has %zu pieces", side->name,
                       highest, side->table->count);
    return BYWAY_OK;
}

static size_t index_at(const struct side *side, size_t i)
{
    return side->indices ? side->indices[i] : i;
}

static uint64_t size_at(const struct side *side, size_t i)
{
    return side->table->uniform ? side->table->uniform : side->table->sizes[index_at(side, i)];
}

static byway_status add_up(const struct side *local, const struct side *remote, size_t count,
                           uint64_t *total)
{
    bool alike = local->table->uniform && remote->table->uniform;
    for (size_t i = 0; i < (alike ? 1 : count); i++) {
        uint64_t bytes = size_at(local, i) & ~BW_ON_DEVICE;
        if (bytes != size_at(remote, i))
            return bw_fail(BYWAY_ERR_ARGUMENT,
                           "piece %zu has %zu bytes in the local list and %zu in the remote one; "
                           "the two must be equal",
                           i, (size_t)bytes, (size_t)size_at(remote, i));
        if (bytes > (TRANSFER_MAX - *total) / (alike ? count : 1))
            return bw_fail(BYWAY_ERR_ARGUMENT, "a transfer has at most 1 PiB");
        *total += bytes * (alike ? count : 1);
    }
    return BYWAY_OK;
}

static byway_status list_for_slots(byway_transfer *transfer, const struct side *to,
                                   const struct side *from, size_t count)
{
    const struct side *local = transfer->verb == BW_VERB_PUT ? from : to;
    if (!(transfer->spans = malloc(count * sizeof *transfer->spans)))
        return bw_fail_memory();
    for (size_t i = 0; i < count; i++)
        if (size_at(local, i) & ~BW_ON_DEVICE)
            transfer->spans[transfer->count++] =
                (struct bw_span){to->table->places[index_at(to, i)],
                                 from->table->places[index_at(from, i)], size_at(local, i)};
    return BYWAY_OK;
}

static byway_status list_for_kernel(byway_transfer *transfer, byway_peer *peer,
                                    const struct side *to, const struct side *from, size_t count)
{
    uint64_t tile = bw_min(bw_max(transfer->bytes / TILES, BW_SMALLEST_TILE), LARGEST_TILE);
    tile = bw_round_up(bw_max(tile, transfer->bytes / BYWAY_PIECES_MAX), BW_SMALLEST_TILE);
    BW_TRY(bw_peer_take_list(peer, count + transfer->bytes / tile, &transfer->list));
    struct bw_span *span = transfer->spans = transfer->list->spans;
    const struct side ends[] = {*to, *from}; /* copies, which the stores below cannot alias */
    const uint64_t *targets = to->table->mapped;
    const uint64_t *sources = from->table->mapped;
    const uint64_t uniform = to->table->uniform;
    for (size_t i = 0; i < count; i++) {
        uint64_t target = targets[index_at(&ends[0], i)];
        uint64_t source = sources[index_at(&ends[1], i)];
        uint64_t bytes = (uniform ? uniform : size_at(&ends[0], i)) & ~BW_ON_DEVICE;
        for (uint64_t done = 0; done < bytes; done += tile)
            *span++ = (struct bw_span){target + done, source + done, bw_min(bytes - done, tile)};
    }
    transfer->count = span - transfer->spans;
    return BYWAY_OK;
}

static byway_status make_spans(byway_transfer *transfer, byway_peer *peer, const struct side *local,
                               const struct side *remote, size_t count)
{
    bool puts = transfer->verb == BW_VERB_PUT;
    BW_TRY(check_indices(local, count));
    BW_TRY(check_indices(remote, count));
    if (!(remote->table->rights & (puts ? BYWAY_WRITE : BYWAY_READ)))
        return bw_fail(BYWAY_ERR_KEY, "a region of the remote list was registered without %s",
                       puts ? "BYWAY_WRITE" : "BYWAY_READ");
    if (!puts && local->table->is_read_only)
        return bw_fail(BYWAY_ERR_ARGUMENT, "a region of the local list is read-only memory");
    BW_TRY(add_up(local, remote, count, &transfer->bytes));
    const struct side *to = puts ? remote : local;
    const struct side *from = puts ? local : remote;
    return local->table->mapped && remote->table->mapped
               ? list_for_kernel(transfer, peer, to, from, count)
               : list_for_slots(transfer, to, from, count);
}

static byway_status read_options(byway_transfer *transfer, const byway_agent *agent,
                                 const byway_transfer_options *given)
{
    byway_transfer_options options = BYWAY_TRANSFER_OPTIONS_INIT;
    BW_TRY(given ? bw_sized_read(&bw_sized_transfer_options, given, &options) : BYWAY_OK);
    if (!(options.timeout >= 0))
        return bw_fail(BYWAY_ERR_ARGUMENT, "`timeout` is negative, or not a number");
    if (options.notification_bytes > BYWAY_NOTIFICATION_MAX)
        return bw_fail(BYWAY_ERR_ARGUMENT, "a notification has at most %d bytes, not %zu",
                       BYWAY_NOTIFICATION_MAX, options.notification_bytes);
    transfer->timeout =
        options.timeout > 0 ? bw_duration_of(options.timeout) : agent->config->timeouts.operation;
    if (!options.notification)
        return options.notification_bytes
                   ? bw_fail(BYWAY_ERR_ARGUMENT, "`notification` is NULL, but has a size")
                   : BYWAY_OK;
    if (!(transfer->notification = malloc(options.notification_bytes + 1)))
        return bw_fail_memory();
    transfer->notification_bytes = options.notification_bytes;
    memcpy(transfer->notification, options.notification, options.notification_bytes);
    return BYWAY_OK;
}

static byway_status prepare(byway_transfer *transfer, byway_peer *peer, const byway_list *lists[2],
                            size_t count)
{
    struct side local = {"local"};
    struct side remote = {"remote"};
    byway_status status = read_list(peer, lists[0], count, NULL, &local);
    if (status == BYWAY_OK)
        status = read_list(peer, lists[1], count, peer, &remote);
    transfer->local = local.table;
    transfer->remote = remote.table;
    return status == BYWAY_OK ? make_spans(transfer, peer, &local, &remote, count) : status;
}

/* With the agent's lock. */
static byway_status start(byway_transfer *transfer, byway_peer *peer)
{
    const byway_table *local = transfer->local;
    BW_TRY(bw_peer_check(peer));
    for (size_t i = 0; local && i < local->region_count; i++)
        if (local->regions[i]->is_withdrawn)
            return bw_fail(BYWAY_ERR_KEY, "a region of the local list has been withdrawn");
    for (size_t i = 0; local && i < local->region_count; i++)
        bw_region_use(local->regions[i]);
    bw_transfer_start(transfer, peer);
    return BYWAY_OK;
}

static byway_status post(enum bw_verb verb, byway_peer *peer, const byway_list *lists[2],
                         size_t count, const byway_transfer_options *options,
                         byway_transfer **transfer)
{
    BW_TRY(bw_peer_usable(peer));
    if (!transfer)
        return bw_fail(BYWAY_ERR_ARGUMENT, "`transfer` is NULL");
    if (count > BYWAY_PIECES_MAX)
        return bw_fail(BYWAY_ERR_ARGUMENT, "a transfer has at most %d pieces, not %zu",
                       BYWAY_PIECES_MAX, count);
    byway_transfer *made = calloc(1, sizeof *made);
    if (!made)
        return bw_fail_memory();
    made->verb = verb;
    byway_agent *agent = peer->side.agent;
    byway_status status = read_options(made, agent, options);
    if (status == BYWAY_OK && count)
        status = prepare(made, peer, lists, count);

    bw_agent_lock(agent);
    if (status == BYWAY_OK)
        status = start(made, peer);
    if (status != BYWAY_OK && made->list)
        bw_peer_return_list(peer, made->list);
    bw_agent_unlock(agent);
    if (status == BYWAY_OK) {
        *transfer = made;
        return BYWAY_OK;
    }
    byway_table_destroy(made->local);
    byway_table_destroy(made->remote);
    free(made->list ? NULL : made->spans);
    free(made->notification);
    free(made);
    return status;
}

byway_status byway_put(byway_peer *peer, const byway_list *local, const byway_list *remote,
                       size_t count, const byway_transfer_options *options,
                       byway_transfer **transfer)
{
    return post(BW_VERB_PUT, peer, (const byway_list *[]){local, remote}, count, options, transfer);
}

byway_status byway_get(byway_peer *peer, const byway_list *local, const byway_list *remote,
                       size_t count, const byway_transfer_options *options,
                       byway_transfer **transfer)
{
    return post(BW_VERB_GET, peer, (const byway_list *[]){local, remote}, count, options, transfer);
}
