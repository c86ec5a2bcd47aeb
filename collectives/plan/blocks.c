#include "collectives/plan/blocks.h"

#include "base/util.h"

#define LINE 128

struct pattern {
    struct bw_writer *writer;
    const struct bw_team *team;
    const struct bw_flow *flow;
    struct bw_cut cut;
    unsigned halves;
    const int *owners; /* by position, the ranks whose blocks these are; or NULL for the team's */
    int far; /* the peer that is at the other end of this member's block, for those of `owners` */
    uint64_t at; /* of the block that next_move() last found */
};

struct bw_cut bw_cut_evenly(uint64_t bytes, int count)
{
    return (struct bw_cut){bw_round_up((bytes + count - 1) / count, LINE)};
}

uint64_t bw_block_at(const struct bw_team *team, struct bw_cut cut, int position)
{
    return cut.block * (cut.by_rank ? team->ranks[position] : position);
}

uint64_t bw_block_bytes(const struct bw_flow *flow, struct bw_cut cut, uint64_t at)
{
    return at < flow->bytes ? bw_min(cut.block, flow->bytes - at) : 0;
}

/* The position that lies `ahead` of this rank's, which is less than a lap either way. */
static int position_ahead(const struct bw_team *team, int ahead)
{
    int position = team->self + ahead;
    return position < 0 ? position + team->size
                        : position - (position >= team->size ? team->size : 0);
}

/* A move for the block of a member, or NULL if that is empty: then every member leaves it out. */
static struct bw_move *next_move(struct pattern *pattern, int ahead)
{
    int position = position_ahead(pattern->team, ahead);
    pattern->at = pattern->owners ? pattern->cut.block * pattern->owners[position]
                                  : bw_block_at(pattern->team, pattern->cut, position);
    uint64_t bytes = bw_block_bytes(pattern->flow, pattern->cut, pattern->at);
    return bytes ? bw_write_move(pattern->writer, bytes) : NULL;
}

/* The move for this member's own block, which ends one half and begins the other. */
static void write_turn(struct pattern *pattern, unsigned from, unsigned to, unsigned count,
                       unsigned pull)
{
    const struct bw_flow *flow = pattern->flow;
    bool reduces = pattern->halves & BW_REDUCE_BLOCKS;
    bool spreads = pattern->halves & BW_SPREAD_BLOCKS;
    struct bw_move *move = next_move(pattern, 0);
    if (!move)
        return;
    if (pattern->owners && reduces) {
        bw_receives(bw_reads(move, flow->from + pattern->at, flow->scale), from, count, 0);
        bw_sends(move, pattern->far, 1, 0);
        return;
    }
    if (pattern->owners) {
        bw_receives(bw_keeps(move, flow->to + pattern->at, 0), pattern->far, 1, 0);
        bw_sends(move, to, count, 0);
        return;
    }
    bw_reads(move, flow->from + (reduces ? pattern->at : 0), flow->scale);
    bw_keeps(move, flow->to + (spreads ? pattern->at : 0), flow->divide);
    bw_receives(move, from, reduces ? count : 0, bw_if_lends(flow, pull));
    bw_sends(move, to, spreads ? count : 0, bw_if_pushes(flow, BW_MOVE_PUSH));
}

/* Each member starts with its successor, so that no rank has all the others writing to it at once.
 */
static void write_direct(struct pattern *pattern)
{
    const struct bw_team *team = pattern->team;
    const struct bw_flow *flow = pattern->flow;
    struct bw_move *move;
    int others = team->size - 1;
    for (int ahead = 1; pattern->halves & BW_REDUCE_BLOCKS && ahead <= others; ahead++)
        if ((move = next_move(pattern, ahead)))
            bw_sends(bw_reads(move, flow->from + pattern->at, flow->scale), ahead - 1, 1,
                     bw_if_lends(flow, BW_MOVE_OFFER));
    write_turn(pattern, 0, 0, others, BW_MOVE_PULL);
    for (int ahead = others; pattern->halves & BW_SPREAD_BLOCKS && ahead > 0; ahead--)
        if ((move = next_move(pattern, ahead)))
            bw_receives(bw_keeps(move, flow->to + pattern->at, 0), ahead - 1, 1,
                        bw_if_pushes(flow, BW_MOVE_PUSHED));
}

/* The predecessor's entry, for a block that `count` members have reduced so far. */
static unsigned write_predecessor(const struct pattern *pattern, int count)
{
    const struct bw_team *team = pattern->team;
    return bw_write_member(pattern->writer, team, position_ahead(team, -1),
                           position_ahead(team, -count), count);
}

/* A block starts at its owner's successor and goes round to the owner; then round again. */
static void write_ring(struct pattern *pattern)
{
    const struct bw_team *team = pattern->team;
    const struct bw_flow *flow = pattern->flow;
    const unsigned before = 0;
    const unsigned after = 1;
    struct bw_move *move;
    for (int back = 1; pattern->halves & BW_REDUCE_BLOCKS && back < team->size; back++) {
        if (!(move = next_move(pattern, -back)))
            continue;
        bw_reads(move, flow->from + pattern->at, flow->scale);
        bw_receives(move, back > 1 ? write_predecessor(pattern, back - 1) : before, back > 1,
                    bw_if_lends(flow, back == 2 ? BW_MOVE_PULL : 0));
        bw_sends(move, after, 1, bw_if_lends(flow, back == 1 ? BW_MOVE_OFFER : 0));
    }
    write_turn(pattern, before, after, 1, 0);
    for (int back = 1; pattern->halves & BW_SPREAD_BLOCKS && back < team->size; back++) {
        if (!(move = next_move(pattern, -back)))
            continue;
        bw_keeps(move, flow->to + pattern->at, 0);
        bw_receives(move, before, 1, bw_if_pushes(flow, BW_MOVE_PUSHED));
        bw_sends(move, after, back < team->size - 1, bw_if_pushes(flow, BW_MOVE_PUSH));
    }
}

/* They come first in the stage's `peers`. */
static void write_neighbours(struct bw_writer *writer, const struct bw_team *team)
{
    bool direct = bw_goes_direct(team);
    if (!direct) /* with the weight of this member's own block, which all the others have reduced */
        bw_write_member(writer, team, position_ahead(team, -1), position_ahead(team, 1),
                        team->size - 1);
    for (int ahead = 1; ahead < (direct ? team->size : 2); ahead++) {
        int position = position_ahead(team, ahead);
        bw_write_member(writer, team, position, position, 1);
    }
}

static void write_pattern(struct pattern *pattern)
{
    if (bw_goes_direct(pattern->team))
        write_direct(pattern);
    else
        write_ring(pattern);
}

void bw_write_blocks(struct bw_writer *writer, const struct bw_team *team,
                     const struct bw_flow *flow, struct bw_cut cut, unsigned halves)
{
    bool direct = bw_goes_direct(team);
    unsigned steps = direct ? 1 : team->size - 1;
    bw_write_stage(writer, &team->geometries[direct ? BW_MESH : BW_RING],
                   bw_min(cut.block, flow->bytes), steps * __builtin_popcount(halves));
    writer->stage->multicasts = direct && bw_team_multicasts(team) && !writer->stage->ll;
    write_neighbours(writer, team);
    write_pattern(&(struct pattern){writer, team, flow, cut, halves});
}

void bw_write_broadcast(struct bw_writer *writer, const struct bw_team *team,
                        const struct bw_flow *flow, int root)
{
    bw_write_stage(writer, &team->geometries[BW_MESH], flow->bytes, 1);
    writer->stage->multicasts = !writer->stage->ll;
    struct bw_move *move = bw_keeps(bw_write_move(writer, flow->bytes), flow->to, 0);
    if (team->ranks[team->self] != root) {
        bw_receives(move, bw_write_peer(writer, root), 1, BW_MOVE_PUSHED);
        return;
    }
    write_neighbours(writer, team);
    bw_sends(bw_reads(move, flow->from, 0), 0, team->size - 1, BW_MOVE_PUSH);
}

void bw_write_columns(struct bw_writer *writer, const struct bw_layout *layout,
                      const struct bw_flow *flow, uint64_t block, unsigned half)
{
    const struct bw_team *across = &layout->across;
    struct bw_flow part = {flow->from, flow->to, flow->bytes, flow->scale};
    struct pattern pattern = {writer, &layout->near, &part, {block, true}, half};
    bool reduces = half == BW_REDUCE_BLOCKS;
    bw_write_stage(writer, &layout->all.geometries[BW_MESH], block, 2);
    write_neighbours(writer, &layout->near);
    int first = (int)writer->stage->peer_count;
    for (int ahead = 1; ahead < across->size; ahead++) /* the farthest is received from first */
        bw_write_sender(writer, across->ranks[position_ahead(across, ahead)], 1,
                        across->size - ahead);
    write_pattern(&pattern);
    for (int ahead = 1; ahead < across->size; ahead++) {
        int to = first + ahead - 1;
        int from = first + across->size - ahead - 1;
        int node = position_ahead(across, reduces ? ahead : -ahead);
        pattern.owners = layout->all.ranks + layout->starts[node];
        pattern.far = reduces ? to : from;
        if (!reduces)
            bw_sends(bw_reads(bw_write_move(writer, block), flow->from, 0), to, 1, 0);
        write_pattern(&pattern);
        if (reduces) {
            struct bw_move *move = bw_reads(bw_write_move(writer, block), flow->to, 0);
            bw_receives(bw_keeps(move, flow->to, 0), from, 1, 0);
        }
    }
}

/* The blocks from `first` on, which may go on at the start of the buffer. */
static void write_run(struct bw_writer *writer, const struct bw_flow *flow, uint64_t first,
                      uint64_t bytes, unsigned peer, bool sends)
{
    for (uint64_t at = first, part; bytes; at = 0, bytes -= part) {
        part = bw_min(bytes, flow->bytes - at);
        struct bw_move *move = bw_write_move(writer, part);
        if (sends)
            bw_sends(bw_reads(move, flow->to + at, 0), peer, 1, 0);
        else
            bw_receives(bw_keeps(move, flow->to + at, 0), peer, 1, 0);
    }
}

void bw_write_doubling(struct bw_writer *writer, const struct bw_layout *layout,
                       const struct bw_flow *flow, uint64_t block)
{
    int ranks = layout->all.size;
    int rank = layout->rank;
    /* A move sends what earlier ones have received, so each is a single chunk. */
    uint32_t slot = layout->all.geometries[BW_MESH].shape.slot_bytes;
    struct bw_geometry whole = {{slot, 0, 1, slot}, 0, layout->all.geometries[BW_MESH].networked};
    bw_write_stage(writer, &whole, ranks / 2 * block, 2);
    bw_write_copy(writer, flow->from, flow->to + rank * block, block);
    for (int held = 1; held < ranks; held *= 2) {
        uint64_t bytes = bw_min(held, ranks - held) * block;
        int sender = (rank + held) % ranks;
        int receiver = (rank - held + ranks) % ranks;
        unsigned to = bw_write_peer(writer, receiver);
        unsigned from = sender == receiver ? to : bw_write_peer(writer, sender);
        write_run(writer, flow, rank * block, bytes, to, true);
        write_run(writer, flow, sender * block, bytes, from, false);
    }
}
