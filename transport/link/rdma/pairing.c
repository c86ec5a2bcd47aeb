#include "transport/link/rdma/pairing.h"

#include <stdlib.h>
#include <string.h>

#include "config/array.h"

#define SPEED_MAX 0xffff

/* In a candidate's odds. */
#define KIND_SHIFT 9
#define RENAMED 1

/* Addresses of one subnet share more leading bits than those of two. */
static unsigned shared_bits(const struct bw_gid *a, const struct bw_gid *b)
{
    unsigned byte = 0;
    while (byte < sizeof a->raw && a->raw[byte] == b->raw[byte])
        byte++;
    if (byte == sizeof a->raw)
        return 8 * byte;
    return 8 * byte + (unsigned)__builtin_clz(a->raw[byte] ^ b->raw[byte]) - 24;
}

static uint32_t turn_of(const struct bw_port_list *list, unsigned port)
{
    return (port + list->count - list->first % list->count) % list->count;
}

static void rate(const struct bw_port_list lists[2], struct bw_candidate *candidate)
{
    const struct bw_port_facts *a = &lists[0].ports[candidate->ports[0]];
    const struct bw_port_facts *b = &lists[1].ports[candidate->ports[1]];
    const struct bw_gid *gid = &a->gids[candidate->gids[0]];
    uint32_t speed = bw_min(bw_min(a->gbit_per_s, b->gbit_per_s), SPEED_MAX);
    candidate->cost = (uint32_t)(gid->kind >= BW_GID_IPV4_LOCAL) << 28 |
                      (uint32_t)(a->distance + b->distance) << 16 | (SPEED_MAX - speed);
    /* The low bits of an InfiniBand GID are a serial number, which says nothing. */
    unsigned shared = shared_bits(gid, &b->gids[candidate->gids[1]]);
    unsigned subnet =
        bw_min(shared, gid->kind == BW_GID_IPV4 || gid->kind == BW_GID_IPV4_LOCAL ? 120 : 64);
    uint32_t renamed = strcmp(a->name, b->name) ? RENAMED : 0;
    shared = gid->kind == BW_GID_INFINIBAND ? subnet : shared;
    candidate->odds = (uint32_t)gid->kind << KIND_SHIFT | (128 - shared) << 1 | renamed;

    /* Within a subnet of the usual size, how close two addresses are must not make all ranks
     * prefer the same ports. */
    candidate->turn = (uint32_t)gid->kind << 24 | (128 - subnet) << 16 | renamed << 15 |
                      turn_of(&lists[0], candidate->ports[0]) << 8 |
                      turn_of(&lists[1], candidate->ports[1]);
}

/* The order is total, so it does not depend on the C library's way of sorting. */
static int compare(const void *left, const void *right)
{
    const struct bw_candidate *a = left, *b = right;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    if (a->turn != b->turn)
        return a->turn < b->turn ? -1 : 1;
    if (a->odds != b->odds)
        return a->odds < b->odds ? -1 : 1;
    return memcmp(a->gids, b->gids, sizeof a->gids);
}

static byway_status add_candidates(const struct bw_port_list lists[2], unsigned a, unsigned b,
                                   struct bw_pairing *pairing)
{
    const struct bw_port_facts *low = &lists[0].ports[a], *high = &lists[1].ports[b];
    for (unsigned i = 0; i < low->gid_count; i++) {
        for (unsigned j = 0; j < high->gid_count; j++) {
            if (low->gids[i].kind != high->gids[j].kind)
                continue;
            struct bw_candidate *added = BW_PUSH(pairing->candidates, pairing->count);
            if (!added)
                return BYWAY_ERR_NO_MEMORY;
            *added = (struct bw_candidate){.ports = {a, b}, .gids = {i, j}};
            rate(lists, added);
        }
    }
    return BYWAY_OK;
}

byway_status bw_pairing_start(const struct bw_port_list lists[2], struct bw_pairing *pairing)
{
    *pairing = (struct bw_pairing){0};
    for (unsigned a = 0; a < lists[0].count; a++)
        for (unsigned b = 0; b < lists[1].count; b++)
            BW_TRY(add_candidates(lists, a, b, pairing));
    if (pairing->count)
        qsort(pairing->candidates, pairing->count, sizeof *pairing->candidates, compare);
    return BYWAY_OK;
}

void bw_pairing_end(struct bw_pairing *pairing)
{
    free(pairing->candidates);
}

/* No port serves two rails. Past the second, which is the spare, a rail must be as good as any. */
static bool is_wanted(const struct bw_pairing *pairing, const struct bw_candidate *candidate)
{
    if (pairing->rail_count == BW_RAILS_MAX)
        return false;
    for (unsigned i = 0; i < pairing->rail_count; i++) {
        const struct bw_candidate *rail = pairing->rails[i];
        if (rail->ports[0] == candidate->ports[0] || rail->ports[1] == candidate->ports[1] ||
            (pairing->rail_count >= 2 && candidate->cost > rail->cost))
            return false;
    }
    return true;
}

bool bw_pairing_accept(struct bw_pairing *pairing, const struct bw_candidate *candidate)
{
    if (!is_wanted(pairing, candidate))
        return false;
    pairing->rails[pairing->rail_count++] = candidate;
    return true;
}

/* Whether its ports look like two ends of one rail: by their names, or by their addresses. */
static bool is_likely(const struct bw_pairing *pairing, const struct bw_candidate *candidate)
{
    const struct bw_candidate *best = candidate;
    for (size_t i = 0; i < pairing->count; i++) {
        const struct bw_candidate *other = &pairing->candidates[i];
        if (other->ports[0] == candidate->ports[0] && other->odds < best->odds)
            best = other;
    }
    bool same_kind = best->odds >> KIND_SHIFT == candidate->odds >> KIND_SHIFT;
    return best == candidate || (same_kind && !(candidate->odds & RENAMED));
}

unsigned bw_pairing_likeliest(const struct bw_pairing *pairing,
                              const struct bw_candidate *wave[BW_WAVE_MAX])
{
    unsigned count = 0;
    for (size_t i = 0; i < pairing->count && count < BW_WAVE_MAX; i++)
        if (is_likely(pairing, &pairing->candidates[i]))
            wave[count++] = &pairing->candidates[i];
    return count;
}

static unsigned fill_wave(struct bw_pairing *pairing, const struct bw_candidate *wave[BW_WAVE_MAX])
{
    struct bw_pairing guess = *pairing;
    unsigned count = 0;
    for (size_t i = 0; i < pairing->count && count < BW_WAVE_MAX; i++) {
        struct bw_candidate *candidate = &pairing->candidates[i];
        if (candidate->tried || !is_wanted(pairing, candidate) ||
            (pairing->waves == 0 && !bw_pairing_accept(&guess, candidate)) ||
            (pairing->waves == 1 && !is_likely(pairing, candidate)))
            continue;
        candidate->tried = true;
        wave[count++] = candidate;
    }
    pairing->waves++;
    return count;
}

/* A wave lasts as long as its slowest failure. So the first holds only the best guess, and the
 * second only what would work on a fabric where just equal rails meet. */
unsigned bw_pairing_next(struct bw_pairing *pairing, const struct bw_candidate *wave[BW_WAVE_MAX])
{
    unsigned count = fill_wave(pairing, wave);
    return count || pairing->waves != 2 ? count : fill_wave(pairing, wave);
}
