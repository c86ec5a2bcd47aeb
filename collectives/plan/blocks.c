#include "collectives/plan/blocks.h"

#include "base/util.h"

#define LINE 128

/* A ring's neighbours in the stage's `peers`. */
#define BEFORE 0
#define AFTER 1

struct pattern {
    struct bw_writer *writer;
    const struct bw_team *team;
    const struct bw_flow *flow;
    struct bw_round round;
    unsigned halves;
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

uint64_t bw_round_at(const struct bw_round *round, int position)
{
    if (position >= round->count)
        return UINT64_MAX;
    return round->block * (round->owners ? round->owners[position] : round->first + position);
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
    pattern->at = bw_round_at(&pattern->round, position_ahead(pattern->team, ahead));
    uint64_t bytes =
        bw_block_bytes(pattern->flow, (struct bw_cut){pattern->round.block}, pattern->at);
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
    struct bw_move *first = pattern->writer->move;
    int others = team->size - 1;
    for (int ahead = 1; pattern->halves & BW_REDUCE_BLOCKS && ahead <= others; ahead++)
        if ((move = next_move(pattern, ahead)))
            bw_sends(bw_reads(move, flow->from + pattern->at, flow->scale), ahead - 1, 1,
                     bw_if_lends(flow, BW_MOVE_OFFER));
    bw_write_batch(pattern->writer, first);
    write_turn(pattern, 0, 0, others, BW_MOVE_PULL);

    first = pattern->writer->move;
    for (int ahead = others; pattern->halves & BW_SPREAD_BLOCKS && ahead > 0; ahead--)
        if ((move = next_move(pattern, ahead)))
            bw_receives(bw_keeps(move, flow->to + pattern->at, 0), ahead - 1, 1,
                        bw_if_pushes(flow, BW_MOVE_PUSHED));
    bw_write_batch(pattern->writer, first);
}

/* The predecessor's entry, for a block that `count` members have reduced so far. */
static unsigned write_predecessor(const struct pattern *pattern, int count)
{
    const struct bw_team *team = pattern->team;
    return bw_write_member(pattern->writer, team, position_ahead(team, -1),
                           position_ahead(team, -count), count);
}

/* A block starts at its owner's successor and goes round the ring, up to the owner's own move. */
static void reduce_round_ring(struct pattern *pattern)
{
    const struct bw_flow *flow = pattern->flow;
    struct bw_move *move;
    for (int back = 1; back < pattern->team->size; back++) {
        if (!(move = next_move(pattern, -back)))
            continue;
        bw_reads(move, flow->from + pattern->at, flow->scale);
        bw_receives(move, back > 1 ? write_predecessor(pattern, back - 1) : BEFORE, back > 1,
                    bw_if_lends(flow, back == 2 ? BW_MOVE_PULL : 0));
        bw_sends(move, AFTER, 1, bw_if_lends(flow, back == 1 ? BW_MOVE_OFFER : 0));
    }
}

static void write_ring(struct pattern *pattern)
{
    const struct bw_team *team = pattern->team;
    const struct bw_flow *flow = pattern->flow;
    struct bw_move *move;
    if (pattern->halves & BW_REDUCE_BLOCKS)
        reduce_round_ring(pattern);
    write_turn(pattern, BEFORE, AFTER, 1, 0);
    for (int back = 1; pattern->halves & BW_SPREAD_BLOCKS && back < team->size; back++) {
        if (!(move = next_move(pattern, -back)))
            continue;
        bw_keeps(move, flow->to + pattern->at, 0);
        bw_receives(move, BEFORE, 1, bw_if_pushes(flow, BW_MOVE_PUSHED));
        bw_sends(move, AFTER, back < team->size - 1, bw_if_pushes(flow, BW_MOVE_PUSH));
    }
}

void bw_write_neighbours(struct bw_writer *writer, const struct bw_team *team)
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
    unsigned others = team->size - 1;
    unsigned count = __builtin_popcount(halves);
    unsigned steps = (direct ? 1 : others) * count;
    struct bw_demand demand = {.span = bw_min(cut.block, flow->bytes),
                               .depth = steps,
                               .steps = steps,
                               .cycle = steps,
                               .fan = direct ? others : 1,
                               .moves = others * count + 1,
                               .batched = direct && others ? (others - 1) * count : 0,
                               .sent = others * count,
                               .touched = 3 * others * count + 2,
                               .remote = direct ? 2 * others : 2};
    if (!bw_write_stage(writer, &team->geometries[direct ? BW_MESH : BW_RING], &demand) ||
        team->self < 0)
        return;

    writer->stage->is_mesh = direct && flow->bytes > others * cut.block;
    writer->stage->multicasts = direct && bw_team_multicasts(team) && !writer->stage->ll;
    bw_write_neighbours(writer, team);
    struct bw_round round = {cut.block, cut.by_rank ? team->ranks : NULL, 0, team->size};
    write_pattern(&(struct pattern){writer, team, flow, round, halves});
}

void bw_write_broadcast(struct bw_writer *writer, const struct bw_team *team,
                        const struct bw_flow *flow, int root)
{
    struct bw_demand demand = {flow->bytes, 1, .steps = 1, .moves = 1, .sent = 1, .touched = 2};
    if (!bw_write_stage(writer, &team->geometries[BW_MESH], &demand))
        return;

    writer->stage->multicasts = !writer->stage->ll;
    struct bw_move *move = bw_keeps(bw_write_move(writer, flow->bytes), flow->to, 0);
    if (team->ranks[team->self] != root) {
        bw_receives(move, bw_write_peer(writer, root), 1, BW_MOVE_PUSHED);
        return;
    }
    bw_write_neighbours(writer, team);
    bw_sends(bw_reads(move, flow->from, 0), 0, team->size - 1, BW_MOVE_PUSH);
}

/*
 * A full team's members and a feeder are one operand too many. So the member `detour` after a
 * block's owner sends its part to the one twice as far, which adds its own. The detour changes from
 * round to round, so that all links carry as much.
 */
static int detour_of(const struct bw_team *team, unsigned number)
{
    static const int detours[] = {1, 2, 3, 5, 6, 7};
    return team->size == BW_FAN ? detours[number % BW_COUNT(detours)] : 0;
}

static void send_part(struct pattern *pattern, int owner, int receiver)
{
    const struct bw_flow *flow = pattern->flow;
    struct bw_move *move = next_move(pattern, owner);
    if (move)
        bw_sends(bw_reads(move, flow->from + pattern->at, flow->scale), receiver - 1, 1, 0);
}

static void begin_detour(struct pattern pattern, struct bw_round round, int detour)
{
    pattern.round = round;
    if (detour)
        send_part(&pattern, pattern.team->size - detour, detour);
}

static void end_detour(struct pattern *pattern, int first, int second)
{
    const struct bw_flow *flow = pattern->flow;
    struct bw_move *move = first < pattern->team->size ? next_move(pattern, second) : NULL;
    if (move) {
        bw_receives(bw_reads(move, flow->from + pattern->at, flow->scale), first - 1, 1, 0);
        bw_sends(move, second - 1, 1, 0);
    }
}

/* A detour begins in the round before, if there is one, so that no rank waits for its first leg. */
static void reduce_round_directly(struct pattern *pattern, int detour, struct bw_turn turn)
{
    int size = pattern->team->size;
    int first = size - detour;
    int second = 2 * first % size;
    if (turn.number)
        end_detour(pattern, first, second);

    struct bw_move *sends = pattern->writer->move;
    if (!turn.number)
        begin_detour(*pattern, pattern->round, detour);
    for (int ahead = 1; ahead < size; ahead++)
        if (ahead != first && ahead != second)
            send_part(pattern, ahead, ahead);
    if (turn.next)
        begin_detour(*pattern, *turn.next, detour_of(pattern->team, turn.number + 1));
    bw_write_batch(pattern->writer, sends);

    if (!turn.number)
        end_detour(pattern, first, second);
}

struct bw_move *bw_write_reducing_round(struct bw_writer *writer, const struct bw_team *team,
                                        const struct bw_flow *flow, struct bw_round round,
                                        struct bw_feeder feeder, struct bw_turn turn)
{
    struct bw_flow copied = {flow->from, flow->to, flow->bytes, flow->scale};
    struct pattern pattern = {writer, team, &copied, round, BW_REDUCE_BLOCKS};
    bool direct = bw_goes_direct(team);
    int detour = feeder.rank >= 0 ? detour_of(team, turn.number) : 0;
    if (direct)
        reduce_round_directly(&pattern, detour, turn);
    else
        reduce_round_ring(&pattern);

    struct bw_move *move = next_move(&pattern, 0);
    if (!move)
        return NULL;
    unsigned from = writer->stage->peer_count;
    if (!direct)
        write_predecessor(&pattern, team->size - 1);
    for (int ahead = 1; direct && ahead < team->size; ahead++)
        if (ahead != detour)
            bw_write_sender(writer, team->ranks[position_ahead(team, ahead)],
                            1 + (ahead == 2 * detour % team->size), 1);
    if (feeder.rank >= 0)
        bw_write_sender(writer, feeder.rank, feeder.weight, 1);
    return bw_receives(bw_reads(move, flow->from + pattern.at, flow->scale), from,
                       writer->stage->peer_count - from, 0);
}

void bw_write_spreading_round(struct bw_writer *writer, const struct bw_team *team,
                              const struct bw_flow *flow, struct bw_round round)
{
    write_pattern(&(struct pattern){writer, team, flow, round, BW_SPREAD_BLOCKS});
}

/* Blocks that follow one another, and may go on at the start of the buffer. */
struct run {
    uint64_t at;
    uint64_t left;
};

/* The move for the run's next chunk, which lies at *address; or NULL. */
static struct bw_move *next_of_run(struct bw_writer *writer, const struct bw_flow *flow,
                                   struct run *run, uint64_t *address)
{
    uint64_t bytes = bw_min(bw_min(run->left, flow->bytes - run->at), writer->stage->span);
    *address = flow->to + run->at;
    *run = (struct run){(run->at + bytes) % flow->bytes, run->left - bytes};
    return bytes ? bw_write_move(writer, bytes) : NULL;
}

void bw_write_doubling(struct bw_writer *writer, const struct bw_layout *layout,
                       const struct bw_flow *flow, uint64_t block)
{
    int ranks = layout->all.size;
    int rank = layout->rank;
    /* A move sends what earlier ones have received, so each is a single chunk, in one lane. */
    struct bw_geometry whole = layout->all.geometries[BW_MESH];
    uint32_t slot = whole.shape.slot_bytes;

    whole.shape = (struct bw_fifo_shape){slot, 0, 1, slot};
    whole.ll_chunks = 0;
    uint64_t span = bw_min(ranks / 2 * block, slot);
    unsigned spans = bw_chunk_count(flow->bytes, span);
    unsigned steps = 0;
    for (int held = 1; held < ranks; held *= 2)
        steps += bw_chunk_count(bw_min(held, ranks - held) * block, 2 * span);
    struct bw_demand demand = {span, 2, steps, steps, 1, 2 * (steps + spans), spans, 4 * spans};
    if (!bw_write_stage(writer, &whole, &demand))
        return;

    bw_write_copy(writer, flow->from, flow->to + rank * block, block);
    for (int held = 1; held < ranks; held *= 2) {
        int sender = (rank + held) % ranks;
        int receiver = (rank - held + ranks) % ranks;
        unsigned to = bw_write_peer(writer, receiver);
        unsigned from = sender == receiver ? to : bw_write_peer(writer, sender);
        struct run out = {rank * block, bw_min(held, ranks - held) * block};
        struct run in = {sender * block, out.left};
        for (int sent = 0; out.left || in.left; sent++) { /* with two chunks in flight */
            uint64_t address;
            struct bw_move *move = next_of_run(writer, flow, &out, &address);
            if (move)
                bw_sends(bw_reads(move, address, 0), to, 1, 0);
            if (sent && (move = next_of_run(writer, flow, &in, &address)))
                bw_receives(bw_keeps(move, address, 0), from, 1, 0);
        }
    }
}
