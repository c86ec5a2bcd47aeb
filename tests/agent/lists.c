/* Lists of every shape, over every kind of memory. */
#include <stdlib.h>

#include "tests/agent/cases.h"
#include "tests/application/counts.h"

#define SLOT BW_MIB

void every_size(struct rank *rank)
{
    static const size_t sizes[] = {1, 2, 7, 16, 255, 4096, 65537, SLOT - 1, SLOT, SLOT + 1};
    for (size_t i = 0; i < BW_COUNT(sizes); i++) {
        struct trial trial = trial_make(rank, "d", "d", sizes[i]);
        trial_run(&trial);
        trial_free(&trial);
    }
}

/* Every pair of offsets within 16 bytes, with lengths that end at each such offset too. */
void every_alignment(struct rank *rank)
{
    const size_t cell = 128;
    const size_t count = 16 * 16 * 20;
    struct trial trial = trial_make(rank, "d", "d", count * cell);
    struct span *spans = trial_spans(&trial, count);
    for (size_t i = 0; i < count; i++) {
        size_t step = i / 256;
        spans[i].at[LOCAL] = i * cell + i % 16;
        spans[i].at[REMOTE] = (count - 1 - i) * cell + i / 16 % 16;
        spans[i].bytes = 1 + 5 * step;
    }
    trial_run(&trial);
    trial_free(&trial);
}

void host_or_device_at_either_end(struct rank *rank)
{
    for (int mix = 0; mix < 4; mix++) {
        struct trial trial = trial_make(rank, mix & 1 ? "d" : "h", mix & 2 ? "d" : "h", SLOT + 77);
        trial_run(&trial);
        trial_scatter(&trial, mix, 4099, true);
        trial_run(&trial);
        trial_free(&trial);
    }
}

void mixed_lists_over_several_regions(struct rank *rank)
{
    static const char *const mixes[][2] = {
        {"ddd", "dddd"}, {"dhdh", "hdd"}, {"dd", "dh"}, {"hd", "dd"}};
    for (size_t i = 0; i < BW_COUNT(mixes); i++) {
        struct trial trial = trial_make(rank, mixes[i][0], mixes[i][1], 400003);
        trial.forms[i % 2] = INDICES;
        trial_scatter(&trial, i, 5003, i != 2);
        trial_run(&trial);
        trial_free(&trial);
    }
}

/* As a model's layers are. Each region is one piece, and half of them are then withdrawn. */
void many_regions_in_one_allocation(struct rank *rank)
{
    enum {
        REGIONS = 160,
        EACH = 1001
    };
    struct trial trial = trial_make(rank, "d", "d", REGIONS * EACH);
    struct span *spans = trial_spans(&trial, REGIONS);
    byway_region *own[REGIONS];
    byway_piece pieces[2][REGIONS];
    for (size_t i = 0; i < REGIONS; i++) {
        spans[i] = (struct span){.at = {(REGIONS - 1 - i) * EACH, i * EACH}, .bytes = EACH};
        struct buffer part = {rank, .data = trial.areas[REMOTE][0].buffer.data + i * EACH,
                              .bytes = EACH};
        own[i] = region_of(&part, READ_WRITE);
        byway_key key = swap_keys(rank, key_of(own[i]));
        pieces[LOCAL][i] = (byway_piece){trial.areas[LOCAL][0].region, spans[i].at[LOCAL], EACH};
        pieces[REMOTE][i] = (byway_piece){.bytes = EACH};
        CHECK_OK(byway_region_import(trial.peer, &key, &pieces[REMOTE][i].region));
    }
    byway_list local = {pieces[LOCAL]};
    byway_list remote = {pieces[REMOTE]};
    for (enum verb verb = GET; verb <= PUT; verb++) {
        byway_transfer *transfer;
        uint64_t seed = trial_begin(&trial);
        CHECK_OK((verb == PUT ? byway_put : byway_get)(trial.peer, &local, &remote, trial.count,
                                                       NULL, &transfer));
        CHECK_OK(finish(transfer));
        trial_end(&trial, verb, seed, ARRIVED);
        trial.count -= REGIONS / 2;
        for (size_t i = trial.count; i < trial.count + REGIONS / 2; i++) {
            CHECK_OK(byway_region_withdraw(own[i], 0));
            CHECK_OK(byway_region_release(pieces[REMOTE][i].region));
        }
    }
    trial_free(&trial);
}

void empty_pieces(struct rank *rank)
{
    const size_t bytes = 50000;
    struct trial trial = trial_make(rank, "d", "d", bytes);
    for (enum form form = PIECES; form < FORMS; form++) {
        trial.forms[LOCAL] = trial.forms[REMOTE] = form;
        trial_spans(&trial, 3)[1] = (struct span){.at = {bytes, bytes}};
        trial_run(&trial);
        trial_scatter(&trial, form, 10, true);
        for (size_t i = 0; i < trial.count; i++)
            if (i < 700 || i % 3 || i > trial.count - 700)
                trial.spans[i].bytes = 0;
        trial_run(&trial);
    }
    trial_free(&trial);
}

/* Small pieces lie between the large ones, so that those begin anywhere in a slot. */
void pieces_larger_than_a_slot(struct rank *rank)
{
    static const size_t sizes[] = {5, 2 * SLOT + 3, 0, 1, SLOT, 70001, 5 * SLOT - 9, 3};
    const size_t bytes = 8 * SLOT + 80000;
    struct trial trial = trial_make(rank, "d", "d", bytes);
    struct span *spans = trial_spans(&trial, BW_COUNT(sizes));
    for (size_t i = 0, at = 0; i < BW_COUNT(sizes); at += sizes[i++] + 1)
        spans[i] = (struct span){.at = {at, bytes - at - sizes[i]}, .bytes = sizes[i]};
    trial_run(&trial);
    trial_free(&trial);
}

void a_million_pieces(struct rank *rank)
{
    struct trial trial = trial_make(rank, "d", "d", 4 * BYWAY_PIECES_MAX);
    for (enum verb verb = GET; verb <= PUT; verb++) {
        trial_scatter(&trial, 1, 4, verb == PUT);
        CHECK(trial.count == BYWAY_PIECES_MAX);
        trial.forms[LOCAL] = trial.forms[REMOTE] = verb == GET ? INDICES : PIECES;
        uint64_t seed = trial_begin(&trial);
        CHECK_OK(trial_try(&trial, verb, NULL));
        trial_end(&trial, verb, seed, ARRIVED);
    }
    trial_free(&trial);
}

/* Pieces of one size may take another way than ragged ones. */
void tables_with_and_without_indices(struct rank *rank)
{
    struct trial trial = trial_make(rank, "dd", "dd", 64 * BW_KIB);
    for (int i = 0; i < 2 * FORMS * FORMS; i++) {
        trial.forms[LOCAL] = i % FORMS;
        trial.forms[REMOTE] = i / FORMS % FORMS;
        trial_scatter(&trial, i, 512, i < FORMS * FORMS);
        trial.count -= i % 2;
        trial_run(&trial);
    }
    trial_free(&trial);
}

#define BLOCKS 256
#define BLOCK 1024

/* Of a side's two tables, the second has the blocks in reverse. */
static size_t block_at(size_t table, size_t index)
{
    return (table ? BLOCKS - 1 - index : index) * BLOCK;
}

static void make_tables(struct area *area, enum side side, byway_table *tables[2])
{
    byway_piece pieces[BLOCKS];
    for (size_t table = 0; table < 2; table++) {
        for (size_t i = 0; i < BLOCKS; i++)
            pieces[i] =
                (byway_piece){side ? area->imported : area->region, block_at(table, i), BLOCK};
        CHECK_OK(byway_table_create(pieces, BLOCKS, &tables[table]));
    }
    CHECK_OK(byway_region_release(area->imported));
    area->imported = NULL;
}

/* Blocks of a cache. The imported region's handle has gone, and a source is used more than once.
 * A kernel's list is used again: in either of its forms, with other tables, and after a cancel. */
void a_table_serves_many_transfers(struct rank *rank)
{
    struct trial trial = trial_make(rank, "d", "d", (size_t)BLOCKS * BLOCK);
    byway_table *tables[2][2];
    uint32_t indices[2][BLOCKS];
    byway_list lists[2] = {{.indices = indices[LOCAL]}, {.indices = indices[REMOTE]}};
    for (enum side side = LOCAL; side <= REMOTE; side++)
        make_tables(&trial.areas[side][0], side, tables[side]);
    for (uint64_t round = 0, state = 0; round < 24; round++) {
        enum verb verb = draw(&state, 2);
        struct span *spans = trial_spans(&trial, 1 + draw(&state, BLOCKS));
        for (enum side side = LOCAL; side <= REMOTE; side++) {
            size_t table = !draw(&state, 4);
            bool written = side == destination_of(verb);
            lists[side].table = tables[side][table];
            for (size_t i = 0; i < trial.count; i++) {
                indices[side][i] = written ? (i * 77 + round) % BLOCKS : draw(&state, 40);
                spans[i].at[side] = block_at(table, indices[side][i]);
                spans[i].bytes = BLOCK;
            }
        }
        byway_transfer *transfer;
        if (round % 3 == 2 && is_mapped(trial.peer)) {
            CHECK_OK(
                byway_get(trial.peer, &lists[LOCAL], &lists[REMOTE], trial.count, NULL, &transfer));
            pass_time(round * 5 * BW_US);
            CHECK_OK(byway_transfer_free(transfer));
        }
        uint64_t seed = trial_begin(&trial);
        CHECK_OK((verb == PUT ? byway_put : byway_get)(trial.peer, &lists[LOCAL], &lists[REMOTE],
                                                       trial.count, NULL, &transfer));
        CHECK_OK(finish(transfer));
        trial_end(&trial, verb, seed, ARRIVED);
    }
    trial_free(&trial);
    for (int i = 0; i < 4; i++)
        byway_table_destroy(tables[i / 2][i % 2]);
}

/* Some kinds cannot be shared with another process. Each area lies across two pieces of virtual
 * memory, and a list has each kind at either end, beside ordinary device memory. */
void every_kind_of_memory(struct rank *rank)
{
    const size_t bytes = 200003;
    for (enum memory kind = PINNED; kind <= VIRTUAL_PRIVATE; kind++) {
        enum memory own =
            has_memory(rank, kind) ? kind : DEVICE; /* the peer's vendor may have it */
        struct trial trial = trial_make(rank, "d", "d", bytes);
        for (enum side side = LOCAL; side <= REMOTE; side++)
            trial.areas[side][trial.area_count[side]++] =
                area_make(rank, own, bytes, PIECE - bytes / 2);
        trial_scatter(&trial, kind, 7001, true);
        trial_run(&trial);
        trial_spans(&trial, 1)[0] = (struct span){.area = {1, 1}, .bytes = bytes};
        trial_run(&trial);
        trial_free(&trial);
    }
}

/* Rank 0 alone posts. Only the simulator has counts, and only `p2p` and `ipc` map. */
void a_mapped_list_is_one_kernel(struct rank *rank)
{
    const size_t bytes = 2 * SLOT;
    byway_vendor vendor = rank->device->id.vendor;
    struct trial trial = trial_make(rank, "dd", "dd", bytes);
    trial_scatter(&trial, 1, 1024, false);
    for (int i = 0; i < 2 * FORMS; i++) {
        struct counts counts;
        trial.forms[LOCAL] = trial.forms[REMOTE] = i / 2;
        bool counted = counts_take(vendor, &counts) == BYWAY_OK && is_mapped(trial.peer);
        rank_barrier(rank);
        if (!rank->rank)
            CHECK_OK(trial_try(&trial, i % 2, NULL));
        rank_barrier(rank);
        if (counted && (!rank->rank || !rank->threads)) {
            CHECK_OK(counts_take(vendor, &counts));
            bool crosses = !rank->rank && is_over(trial.peer, "p2p");
            CHECK(counts.of[BW_SIM_LAUNCHES] == !rank->rank);
            CHECK(counts.of[BW_SIM_LINK_BYTES] == (crosses ? 2 * bytes : 0));
            CHECK(counts.of[BW_SIM_HOST_BYTES] < bytes / 4);
        }
        rank_barrier(rank);
    }
    trial_free(&trial);
}
