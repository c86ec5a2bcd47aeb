/* Turns the two lists of a put or a get into spans, on the caller's thread. */
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "transport/agent/peer.h"
#include "transport/create.h"

#define TRANSFER_MAX (UINT64_C(1) << 50)

/* Indices are checked so many at a time, which a compiler turns into vector instructions. */
#define INDEX_BLOCK 64

enum end {
    LOCAL,
    REMOTE,
};

static const char *const end_names[] = {"local", "remote"};

/* If it sets the selection's table, that has a reference. */
static byway_status read_list(byway_peer *peer, const byway_list *list, enum end end,
                              struct bw_selection *selection)
{
    if (!list || !list->pieces == !list->table || (list->pieces && list->indices))
        return bw_fail(BYWAY_ERR_ARGUMENT, "the %s list %s", end_names[end],
                       list ? "needs either `pieces`, or a `table` and any `indices`" : "is NULL");
    if (list->pieces) {
        byway_status status = byway_table_create(list->pieces, selection->count, &selection->table);
        if (status != BYWAY_OK)
            return bw_fail(status, "in the %s list, %s", end_names[end], byway_last_error());
    } else {
        selection->table = list->table;
        selection->indices = list->indices;
        bw_agent_lock(list->table->agent);
        list->table->references++;
        bw_agent_unlock(list->table->agent);
    }
    if (selection->table->agent != peer->side.agent ||
        selection->table->peer != (end == REMOTE ? peer : NULL))
        return bw_fail(BYWAY_ERR_ARGUMENT, "the regions of the %s list are not %s", end_names[end],
                       end == REMOTE ? "imported from this peer" : "this agent's own");
    return BYWAY_OK;
}

static bool block_is_below(const uint32_t *indices, uint32_t limit)
{
    unsigned beyond = 0;
    for (size_t i = 0; i < INDEX_BLOCK; i++)
        beyond |= indices[i] >= limit;
    return !beyond;
}

static byway_status check_indices(const struct bw_selection *selection, enum end end)
{
    size_t limit = selection->table->count;
    size_t i = selection->indices ? 0 : selection->count - 1;
    while (selection->indices && i + INDEX_BLOCK <= selection->count &&
           block_is_below(selection->indices + i, limit))
        i += INDEX_BLOCK;
    for (; i < selection->count; i++)
        if (bw_index_at(selection, i) >= limit)
            return bw_fail(BYWAY_ERR_ARGUMENT,
                           "the %s list needs index %zu, but its table has %zu pieces",
                           end_names[end], bw_index_at(selection, i), limit);
    return BYWAY_OK;
}

static byway_status add_up(const struct bw_selection ends[2], uint64_t *total)
{
    bool alike = ends[LOCAL].table->uniform && ends[REMOTE].table->uniform;
    uint64_t repeats = alike ? ends[LOCAL].count : 1;
    for (size_t i = 0; i < ends[LOCAL].count; i += repeats) {
        uint64_t bytes = bw_size_at(&ends[LOCAL], i) & ~BW_ON_DEVICE;
        if (bytes != bw_size_at(&ends[REMOTE], i))
            return bw_fail(BYWAY_ERR_ARGUMENT,
                           "piece %zu has %zu bytes in the local list and %zu in the remote one; "
                           "the two must be equal",
                           i, (size_t)bytes, (size_t)bw_size_at(&ends[REMOTE], i));
        if (__builtin_mul_overflow(bytes, repeats, &bytes) || bytes > TRANSFER_MAX - *total)
            return bw_fail(BYWAY_ERR_ARGUMENT, "a transfer has at most 1 PiB");
        *total += bytes;
    }
    return BYWAY_OK;
}

static byway_status list_for_slots(byway_transfer *transfer, const struct bw_selection ends[2],
                                   bool puts)
{
    const struct bw_selection *to = &ends[puts];
    const struct bw_selection *from = &ends[!puts];
    if (!(transfer->spans = malloc(to->count * sizeof *transfer->spans)))
        return bw_fail_memory();
    for (size_t i = 0; i < to->count; i++)
        if (bw_size_at(&ends[REMOTE], i))
            transfer->spans[transfer->count++] = (struct bw_span){
                to->table->places[bw_index_at(to, i)], from->table->places[bw_index_at(from, i)],
                bw_size_at(&ends[LOCAL], i)};
    return BYWAY_OK;
}

static byway_status make_spans(byway_transfer *transfer, byway_peer *peer,
                               const struct bw_selection ends[2])
{
    bool puts = transfer->verb == BW_VERB_PUT;
    BW_TRY(check_indices(&ends[LOCAL], LOCAL));
    BW_TRY(check_indices(&ends[REMOTE], REMOTE));
    if (!(ends[REMOTE].table->rights & (puts ? BYWAY_WRITE : BYWAY_READ)))
        return bw_fail(BYWAY_ERR_KEY, "a region of the remote list was registered without %s",
                       puts ? "BYWAY_WRITE" : "BYWAY_READ");
    if (!puts && ends[LOCAL].table->is_read_only)
        return bw_fail(BYWAY_ERR_ARGUMENT, "a region of the local list is read-only memory");
    BW_TRY(add_up(ends, &transfer->bytes));
    return ends[LOCAL].table->mapped && ends[REMOTE].table->mapped
               ? bw_kernel_list_make(peer, ends, puts, transfer->bytes, &transfer->list)
               : list_for_slots(transfer, ends, puts);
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
    struct bw_selection ends[] = {{.count = count}, {.count = count}};
    byway_status status = read_list(peer, lists[LOCAL], LOCAL, &ends[LOCAL]);
    if (status == BYWAY_OK)
        status = read_list(peer, lists[REMOTE], REMOTE, &ends[REMOTE]);
    transfer->local = ends[LOCAL].table;
    transfer->remote = ends[REMOTE].table;
    return status == BYWAY_OK ? make_spans(transfer, peer, ends) : status;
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
        bw_kernel_list_return(peer, made->list);
    bw_agent_unlock(agent);
    if (status == BYWAY_OK) {
        *transfer = made;
        return BYWAY_OK;
    }
    byway_table_destroy(made->local);
    byway_table_destroy(made->remote);
    free(made->spans);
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
