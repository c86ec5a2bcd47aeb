#include "transport/agent/kernel_list.h"

#include <stdlib.h>
#include <string.h>

#include "base/private_memory.h"
#include "transport/agent/peer.h"

#define SMALLEST_LIST (64 * BW_KIB)

/* Pieces are cut into tiles: about so many, to keep a large GPU busy, but none so large that a
 * cancel waits long for it. */
#define TILES 8192
#define LARGEST_TILE (256 * BW_KIB)

/* Copying so many entries of a table takes the CPU about as long as looking one up. */
#define ENTRIES_PER_LOOKUP 4

static struct bw_kernel_list *take_spare(byway_peer *peer, size_t bytes)
{
    struct bw_kernel_list **link = &peer->spare_lists;
    while (*link && (*link)->bytes != bytes)
        link = &(*link)->next;
    struct bw_kernel_list *list = *link;
    if (list)
        *link = list->next;
    return list;
}

/* A transfer that must queue gets a list that is not pinned, so that a backlog pins no more. */
static byway_status take_locked(byway_peer *peer, size_t bytes, struct bw_kernel_list **list)
{
    void *memory;
    BW_TRY(bw_peer_check(peer));
    if (!TAILQ_EMPTY(&peer->to_launch) || !(*list = take_spare(peer, bytes))) {
        BW_TRY(bw_map_private(bytes, &memory));
        if (!(*list = malloc(sizeof **list))) {
            munmap(memory, bytes);
            return bw_fail_memory();
        }
        **list = (struct bw_kernel_list){.memory = memory, .bytes = bytes};
    }
    peer->lists_taken++;
    return BYWAY_OK;
}

static byway_status take(byway_peer *peer, size_t needed, struct bw_kernel_list **list)
{
    size_t bytes = SMALLEST_LIST;
    while (bytes < needed)
        bytes *= 2;
    bw_agent_lock(peer->side.agent);
    byway_status status = take_locked(peer, bytes, list);
    bw_agent_unlock(peer->side.agent);
    if (status == BYWAY_OK)
        (*list)->used = needed;
    return status;
}

static void free_unpinned(struct bw_kernel_list *list)
{
    munmap(list->memory, list->bytes);
    free(list);
}

struct bw_kernel_list *bw_kernel_list_trade(byway_peer *peer, struct bw_kernel_list *list)
{
    struct bw_kernel_list *spare = list->pinned ? NULL : take_spare(peer, list->bytes);
    if (!spare)
        return list;
    memcpy(spare->memory, list->memory, list->used);
    memcpy(spare->tables, list->tables, sizeof list->tables);
    spare->args = list->args;
    free_unpinned(list);
    return spare;
}

void bw_kernel_list_return(byway_peer *peer, struct bw_kernel_list *list)
{
    peer->lists_taken--;
    if (!list->pinned) {
        free_unpinned(list);
        return;
    }
    list->next = peer->spare_lists;
    peer->spare_lists = list;
}

static bool are_all_back(void *peer)
{
    return !((byway_peer *)peer)->lists_taken;
}

/* Only a post that is under way can still have one. */
void bw_kernel_lists_free(byway_peer *peer)
{
    bw_agent_await(peer->side.agent, are_all_back, peer, INT64_MAX);
    for (struct bw_kernel_list *list; (list = peer->spare_lists); free(list))
        peer->spare_lists = list->next;
}

static void write_spans(struct bw_kernel_list *list, struct bw_selection to,
                        struct bw_selection from, uint64_t tile)
{
    struct bw_span *spans = (struct bw_span *)list->memory;
    const uint64_t *targets = to.table->mapped;
    const uint64_t *sources = from.table->mapped;
    size_t count = 0;
    for (size_t i = 0; i < to.count; i++) {
        uint64_t target = targets[bw_index_at(&to, i)];
        uint64_t source = sources[bw_index_at(&from, i)];
        uint64_t bytes = bw_size_at(&to, i) & ~BW_ON_DEVICE;
        for (uint64_t done = 0; done < bytes; done += tile)
            spans[count++] =
                (struct bw_span){target + done, source + done, bw_min(bytes - done, tile)};
    }
    list->tables[0] = list->tables[1] = 0;
    list->args = (struct bw_spans_args){.count = count};
}

static void write_indices(uint32_t *indices, const struct bw_selection *end)
{
    if (end->indices)
        memcpy(indices, end->indices, end->count * sizeof *indices);
    else
        for (uint32_t i = 0; i < end->count; i++)
            indices[i] = i;
}

/* The tables stay in the list, so the next transfer between them copies only its indices. */
static void write_tables(struct bw_kernel_list *list, const struct bw_selection ends[2], bool puts)
{
    const byway_table *tables[] = {ends[0].table, ends[1].table};
    const size_t starts[] = {0, tables[0]->count * sizeof(uint64_t)};
    bool has_both = list->tables[0] == tables[0]->serial && list->tables[1] == tables[1]->serial;
    for (int end = 0; end < 2 && !has_both; end++) {
        memcpy(list->memory + starts[end], tables[end]->mapped,
               tables[end]->count * sizeof(uint64_t));
        list->tables[end] = tables[end]->serial;
    }
    list->args =
        (struct bw_spans_args){starts[1] + tables[1]->count * sizeof(uint64_t), ends[0].count,
                               tables[1]->uniform, starts[puts], starts[!puts]};
    uint32_t *indices = (uint32_t *)(list->memory + list->args.spans);
    write_indices(indices, &ends[puts]);
    write_indices(indices + bw_round_up(ends[0].count, 2), &ends[!puts]);
}

byway_status bw_kernel_list_make(byway_peer *peer, const struct bw_selection ends[2], bool puts,
                                 uint64_t bytes, struct bw_kernel_list **list)
{
    uint64_t tile = bw_min(bw_max(bytes / TILES, BW_SMALLEST_TILE), LARGEST_TILE);
    tile = bw_round_up(bw_max(tile, bytes / BYWAY_PIECES_MAX), BW_SMALLEST_TILE);
    size_t count = ends[0].count;
    size_t entries = ends[0].table->count + ends[1].table->count;
    uint64_t uniform = ends[1].table->uniform;
    if (uniform && uniform <= tile && entries <= 2 * count * ENTRIES_PER_LOOKUP) {
        BW_TRY(take(peer, (entries + count + 1) * sizeof(uint64_t), list));
        write_tables(*list, ends, puts);
    } else {
        BW_TRY(take(peer, (count + bytes / tile) * sizeof(struct bw_span), list));
        write_spans(*list, ends[puts], ends[!puts], tile);
    }
    return BYWAY_OK;
}

byway_status bw_kernel_list_launch(struct bw_kernel_list *list, struct bw_copier *copier,
                                   uint64_t flag)
{
    struct bw_spans_args args = list->args;
    if (!list->pinned)
        BW_TRY(bw_own_memory_add(copier->group, list->memory, list->bytes, &list->pinned));
    args.spans += list->pinned->on_gpu;
    args.to_table += list->pinned->on_gpu;
    args.from_table += list->pinned->on_gpu;
    return bw_copier_launch(copier, &args, flag);
}

void bw_kernel_list_cancel(struct bw_kernel_list *list)
{
    void *start = list->memory + list->args.spans;
    for (size_t i = 0; !list->args.bytes && i < list->args.count; i++)
        __atomic_store_n(&((struct bw_span *)start)[i].bytes, 0, __ATOMIC_RELAXED);
    for (size_t i = 0; list->args.bytes && i < (list->args.count + 1) / 2; i++)
        __atomic_store_n(&((uint64_t *)start)[i], UINT64_MAX, __ATOMIC_RELAXED);
}
