#include <stdlib.h>

#include "transport/agent/copier.h"
#include "transport/agent/region.h"

/* Pieces seldom come from more regions than this, so few are listed twice before the sort. */
#define RECENT_REGIONS 509

static void free_table(byway_table *table)
{
    free((void *)table->regions);
    free(table);
}

void bw_table_drop(byway_table *table)
{
    if (--table->references)
        return;
    for (size_t i = 0; i < table->region_count; i++)
        bw_region_drop(table->regions[i]);
    free_table(table);
}

static byway_status check_piece(const byway_table *table, const byway_piece *piece, size_t index)
{
    const byway_region *region = piece->region;
    if (!region)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the region of piece %zu is NULL", index);
    if (region->agent != table->agent || region->peer != table->peer)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "the regions of pieces 0 and %zu are not both one agent's own, nor both "
                       "imported from one peer",
                       index);
    if (piece->offset > region->bytes || piece->bytes > region->bytes - piece->offset)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "piece %zu, of %zu bytes at offset %zu, runs past the end of its region of "
                       "%zu bytes",
                       index, piece->bytes, piece->offset, (size_t)region->bytes);
    return BYWAY_OK;
}

static int compare_regions(const void *first, const void *second)
{
    uintptr_t a = (uintptr_t)((byway_region *const *)first)[0];
    uintptr_t b = (uintptr_t)((byway_region *const *)second)[0];
    return (a > b) - (a < b);
}

static void remove_repeats(byway_table *table)
{
    size_t count = 1;
    qsort((void *)table->regions, table->region_count, sizeof(byway_region *), compare_regions);
    for (size_t i = 1; i < table->region_count; i++)
        if (table->regions[i] != table->regions[count - 1])
            table->regions[count++] = table->regions[i];
    table->region_count = count;
}

static byway_status fill(byway_table *table, const byway_piece *pieces)
{
    const byway_region *recent[RECENT_REGIONS] = {0};
    bool reached = true;
    bool alike = true;
    for (size_t i = 0; i < table->count; i++) {
        BW_TRY(check_piece(table, &pieces[i], i));
        byway_region *region = pieces[i].region;
        table->mapped[i] = region->address + pieces[i].offset;
        table->places[i] = table->peer
                               ? (uint64_t)region->grant << BW_OFFSET_BITS | pieces[i].offset
                               : table->mapped[i];
        table->sizes[i] = pieces[i].bytes | (region->on_device && !table->peer ? BW_ON_DEVICE : 0);
        alike &= table->sizes[i] == table->sizes[0];
        if (recent[(uintptr_t)region % RECENT_REGIONS] == region)
            continue;
        recent[(uintptr_t)region % RECENT_REGIONS] = table->regions[table->region_count++] = region;
        table->rights &= region->rights;
        table->is_read_only |= region->is_read_only;
        reached &= region->on_device && region->address;
    }
    table->uniform = alike ? table->sizes[0] : 0;
    table->mapped = reached ? table->mapped : NULL;
    remove_repeats(table);
    return BYWAY_OK;
}

byway_status byway_table_create(const byway_piece *pieces, size_t count, byway_table **table)
{
    if (!pieces || !table)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_table_create: `%s` is NULL",
                       table ? "pieces" : "table");
    if (!count || count > UINT32_MAX)
        return bw_fail(BYWAY_ERR_ARGUMENT, "a table has 1 to %u pieces, not %zu", UINT32_MAX,
                       count);
    const byway_region *first = pieces[0].region;
    BW_TRY(bw_agent_usable(first ? first->agent : NULL, "region of piece 0"));
    byway_table *made = malloc(sizeof *made + 3 * count * sizeof(uint64_t));
    if (!made)
        return bw_fail_memory();
    uint64_t *words = (uint64_t *)(made + 1);
    *made = (byway_table){.agent = first->agent,
                          .peer = first->peer,
                          .references = 1,
                          .rights = BYWAY_READ | BYWAY_WRITE,
                          .regions = (byway_region **)malloc(count * sizeof(byway_region *)),
                          .count = count,
                          .sizes = words,
                          .places = words + count,
                          .mapped = words + 2 * count};
    byway_status status = made->regions ? fill(made, pieces) : bw_fail_memory();
    if (status != BYWAY_OK) {
        free_table(made);
        return status;
    }
    bw_agent_lock(made->agent);
    made->serial = ++made->agent->serials;
    for (size_t i = 0; i < made->region_count; i++)
        made->regions[i]->references++;
    bw_agent_unlock(made->agent);
    *table = made;
    return BYWAY_OK;
}

void byway_table_destroy(byway_table *table)
{
    if (!table || table->agent->fork_count != bw_fork_count)
        return;
    byway_agent *agent = table->agent;
    bw_agent_lock(agent);
    bw_table_drop(table);
    bw_agent_unlock(agent);
}
