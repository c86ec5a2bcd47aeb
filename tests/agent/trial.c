#include "tests/agent/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POISON 0xa5

uint64_t draw(uint64_t *state, uint64_t limit)
{
    uint64_t word = *state += UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
    return (word ^ word >> 31) % limit;
}

static void *array_of(size_t count, size_t each)
{
    void *array = calloc(count + 1, each);
    CHECK(array);
    return array;
}

struct span *trial_spans(struct trial *trial, size_t count)
{
    free(trial->spans);
    trial->count = count;
    return trial->spans = array_of(count, sizeof *trial->spans);
}

struct trial trial_make(struct rank *rank, const char *local, const char *remote, size_t bytes)
{
    struct trial trial = {rank, peers[rank->rank], .area_count = {strlen(local), strlen(remote)}};
    for (enum side side = LOCAL; side <= REMOTE; side++) {
        const char *letters = side == LOCAL ? local : remote;
        for (size_t i = 0; letters[i]; i++)
            trial.areas[side][i] = area_make(rank, letters[i] == 'h' ? HOST : best_memory(rank),
                                             bytes, i * (side == LOCAL ? 3 : 13));
    }
    trial_spans(&trial, 1)->bytes = bytes;
    return trial;
}

void trial_free(struct trial *trial)
{
    for (enum side side = LOCAL; side <= REMOTE; side++)
        for (size_t i = 0; i < trial->area_count[side]; i++)
            area_free(&trial->areas[side][i]);
    free(trial->spans);
}

void trial_scatter(struct trial *trial, uint64_t seed, size_t cell, bool ragged)
{
    size_t each = trial->areas[LOCAL][0].buffer.bytes / cell;
    size_t count = each * bw_min(trial->area_count[LOCAL], trial->area_count[REMOTE]);
    struct span *spans = trial_spans(trial, count);
    for (size_t i = 0; i < count; i++)
        spans[i].bytes = ragged ? draw(&seed, cell + 1) : cell;
    for (enum side side = LOCAL; side <= REMOTE; side++) {
        size_t cells = each * trial->area_count[side];
        uint32_t *order = array_of(cells, sizeof *order);
        for (size_t i = 0; i < cells; i++) {
            size_t other = draw(&seed, i + 1);
            order[i] = order[other];
            order[other] = (uint32_t)i;
        }
        for (size_t i = 0; i < count; i++) {
            spans[i].area[side] = (uint8_t)(order[i] / each);
            spans[i].at[side] = order[i] % each * cell + draw(&seed, cell - spans[i].bytes + 1);
        }
        free(order);
    }
}

static uint64_t seed_of(uint64_t seed, enum side side, size_t area)
{
    return (2 * seed + side) * TRIAL_AREAS + area;
}

void trial_fill(const struct trial *trial, enum side side, uint64_t seed)
{
    for (size_t i = 0; i < trial->area_count[side]; i++)
        buffer_fill(&trial->areas[side][i].buffer, seed_of(seed, side, i));
}

void trial_poison(const struct trial *trial, enum side side)
{
    static const unsigned char poison[256 * BW_KIB] = {[0 ... 256 * BW_KIB - 1] = POISON};
    for (size_t i = 0; i < trial->area_count[side]; i++) {
        struct buffer rest = trial->areas[side][i].buffer;
        for (size_t step; rest.bytes; rest.data += step, rest.bytes -= step)
            buffer_write(&rest, poison, step = bw_min(rest.bytes, sizeof poison));
    }
}

static char *pattern_of(const struct trial *trial, enum side side, size_t area, uint64_t seed)
{
    size_t bytes = trial->areas[side][area].buffer.bytes;
    struct buffer copy = {trial->rank, HOST, .data = array_of(bytes, 1)};
    buffer_fill_part(&copy, 0, bytes, seed_of(seed, side, area));
    return copy.data;
}

static void apply_spans(const struct trial *trial, enum side side, size_t area, uint64_t seed,
                        char *to)
{
    enum side other = side == LOCAL ? REMOTE : LOCAL;
    for (size_t source = 0; source < trial->area_count[other]; source++) {
        char *from = pattern_of(trial, other, source, seed);
        for (const struct span *span = trial->spans; span < trial->spans + trial->count; span++)
            if (span->area[side] == area && span->area[other] == source)
                memcpy(to + span->at[side], from + span->at[other], span->bytes);
        free(from);
    }
}

static enum contents check_area(const struct trial *trial, enum side side, size_t area,
                                uint64_t seed, enum contents contents)
{
    const struct buffer *buffer = &trial->areas[side][area].buffer;
    size_t bytes = buffer->bytes;
    char *old = pattern_of(trial, side, area, seed);
    if (contents == POISONED)
        memset(old, POISON, bytes);
    char *new = memcpy(array_of(bytes, 1), old, bytes);
    char *found = array_of(bytes, 1);
    bool written = contents == ARRIVED || contents == PARTLY;
    if (written)
        apply_spans(trial, side, area, seed, new);
    buffer_read(buffer, found, bytes);
    buffer_check_guards(buffer);
    enum contents seen = !memcmp(found, new, bytes)   ? ARRIVED
                         : !memcmp(found, old, bytes) ? UNTOUCHED
                                                      : PARTLY;
    bool right = seen == ARRIVED || (contents == PARTLY && seen == UNTOUCHED);
    for (size_t at = 0; !right && at < bytes; at++) {
        if (found[at] == new[at] || (contents == PARTLY && found[at] == old[at]))
            continue;
        fprintf(stderr,
                "rank %d: byte %zu of %zu in %s area %zu, of memory kind %d, is %02hhx; it was "
                "%02hhx, and should be %02hhx after %zu spans\n",
                trial->rank->rank, at, bytes, side == LOCAL ? "local" : "remote", area,
                buffer->memory, found[at], old[at], new[at], trial->count);
        CHECK(written || !"nothing is written");
        CHECK(!"the data is right");
    }
    free(old);
    free(new);
    free(found);
    return written ? seen : contents;
}

enum contents trial_check(const struct trial *trial, enum side side, uint64_t seed,
                          enum contents contents)
{
    enum contents seen = check_area(trial, side, 0, seed, contents);
    for (size_t area = 1; area < trial->area_count[side]; area++)
        seen = check_area(trial, side, area, seed, contents) == seen ? seen : PARTLY;
    return seen;
}

static byway_piece piece_of(const struct trial *trial, enum side side, size_t index)
{
    const struct span *span = &trial->spans[index % trial->count];
    const struct area *area = &trial->areas[side][span->area[side]];
    return (byway_piece){side == LOCAL ? area->region : area->imported, span->at[side],
                         span->bytes};
}

struct list {
    byway_list given;
    byway_piece *pieces;
    uint32_t *indices;
    size_t piece_count;
};

/* The piece that a table has to spare is a whole area, so that its use would show. */
static byway_status list_make(const struct trial *trial, enum side side, size_t count,
                              struct list *list)
{
    enum form form = trial->forms[side];
    size_t distinct = form == INDICES ? trial->count : count;
    list->piece_count = distinct + (form != PIECES && distinct < BYWAY_PIECES_MAX);
    list->pieces = array_of(list->piece_count, sizeof *list->pieces);
    list->indices = array_of(count, sizeof *list->indices);
    size_t last = list->piece_count - 1;
    for (size_t i = 0; i < list->piece_count; i++) {
        byway_piece piece = piece_of(trial, side, i);
        if (i == distinct)
            piece = (byway_piece){piece.region, 0, byway_region_bytes(piece.region)};
        list->pieces[form == INDICES ? last - i : i] = piece;
    }
    if (form == PIECES) {
        list->given.pieces = list->pieces;
        return BYWAY_OK;
    }
    for (size_t i = 0; form == INDICES && i < count; i++)
        list->indices[i] = (uint32_t)(last - i % distinct);
    list->given.indices = form == INDICES ? list->indices : NULL;
    byway_table *table = NULL;
    byway_status status = byway_table_create(list->pieces, list->piece_count, &table);
    list->given.table = table;
    return status;
}

static void list_free(struct list *list, size_t count)
{
    if (!list->pieces)
        return;
    explicit_bzero(list->pieces, list->piece_count * sizeof *list->pieces);
    explicit_bzero(list->indices, list->given.indices ? count * sizeof *list->indices : 0);
    byway_table_destroy(list->given.table);
    free(list->pieces);
    free(list->indices);
}

byway_status trial_post(const struct trial *trial, enum verb verb,
                        const byway_transfer_options *options, byway_transfer **transfer)
{
    size_t count = trial->count * (1 + trial->repeats);
    struct list local = {0};
    struct list remote = {0};
    byway_status status = list_make(trial, LOCAL, count, &local);
    if (status == BYWAY_OK)
        status = list_make(trial, REMOTE, count, &remote);
    if (status == BYWAY_OK)
        status = (verb == PUT ? byway_put : byway_get)(trial->peer, &local.given, &remote.given,
                                                       count, options, transfer);
    list_free(&local, count);
    list_free(&remote, count);
    return status;
}

byway_status trial_try(const struct trial *trial, enum verb verb,
                       const byway_transfer_options *options)
{
    byway_transfer *transfer;
    byway_status status = trial_post(trial, verb, options, &transfer);
    return status == BYWAY_OK ? finish(transfer) : status;
}

uint64_t trial_begin(const struct trial *trial)
{
    static uint64_t rounds[JOB_RANKS];
    struct rank *rank = trial->rank;
    uint64_t seed = ++rounds[rank->rank] % 50000 * JOB_RANKS;
    trial_fill(trial, LOCAL, seed + rank->rank);
    trial_fill(trial, REMOTE, seed + rank->peer);
    rank_barrier(rank);
    return seed;
}

void trial_end(const struct trial *trial, enum verb verb, uint64_t seed, enum contents contents)
{
    struct rank *rank = trial->rank;
    /* The initiator's own data must be in place without the barrier's help. */
    trial_check(trial, LOCAL, seed + rank->rank, verb == GET ? contents : UNTOUCHED);
    rank_barrier(rank);
    trial_check(trial, REMOTE, seed + rank->peer, verb == PUT ? contents : UNTOUCHED);
}

void trial_run(const struct trial *trial)
{
    for (enum verb verb = GET; verb <= PUT; verb++) {
        uint64_t seed = trial_begin(trial);
        CHECK_OK(trial_try(trial, verb, NULL));
        trial_end(trial, verb, seed, ARRIVED);
    }
}

void move_some(struct rank *rank)
{
    struct trial trial = trial_make(rank, "dh", "dh", 100003);
    trial_scatter(&trial, 1, 3001, true);
    trial_run(&trial);
    trial_free(&trial);
}
