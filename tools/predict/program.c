#include "tools/predict/program.h"

#include <stdlib.h>
#include <string.h>

#include "transport/plan/remote_fifo.h"

/* The FIFOs that a rank can have with one peer. */
enum {
    MULTICAST = 2, /* added to the role */
    KINDS = 4,
};

/* One end of a FIFO. Until they are joined, an edge's `fifo` is the number of its end. */
struct end {
    int ranks[2];   /* by role; these and `which` are the same at both ends */
    uint32_t which; /* 0 within a host, 1 for a multicast, and from 2 for remote peers */
    uint32_t role;
    uint32_t number;
    uint32_t stride;
    uint32_t slots;
    uint32_t segment; /* the latest that has a connector for it */
};

#define FIRST_REMOTE 2

struct builder {
    struct bw_program *program;
    const struct bw_cluster *cluster;
    struct end *ends;
    size_t end_count, end_room;
    size_t move_count, move_room;
    size_t edge_count, edge_room;
    uint32_t *numbers; /* by peer and kind: that of the latest such end, plus one */

    /* Of the rank at hand. */
    int rank;
    const struct bw_stage *stage;
    size_t first_end;
    uint32_t segment;                          /* of a kernel's work, counted from 1 */
    unsigned words;                            /* that it has so far */
    uint32_t remotes[BW_PREDICT_HOST_GPUS][2]; /* how many it has met, by their GPU and its role */
};

/* `array` is the address of a pointer. */
static bool make_room(void *array, size_t *room, size_t count, size_t item)
{
    void *items;
    if (count <= *room)
        return true;
    memcpy(&items, array, sizeof items);
    if (!(items = reallocarray(items, 2 * count, item)))
        return false;
    memcpy(array, &items, sizeof items);
    *room = 2 * count;
    return true;
}

static struct end make_end(struct builder *builder, int peer, unsigned kind)
{
    const struct bw_cluster *cluster = builder->cluster;
    int width = cluster->host->gpu_count;
    unsigned role = kind % MULTICAST;
    struct end end = {.which = kind / MULTICAST, .role = role, .number = builder->end_count};
    if (peer / width == builder->rank / width) {
        struct bw_geometry geometry = bw_link_between(cluster->table, builder->rank, peer)
                                          .geometries[cluster->host->on_device];
        end.slots = builder->stage->ll ? geometry.ll_chunks : geometry.shape.slot_count;
    } else if (builder->program->rank_count < cluster->ranks) {
        peer %= width;
        end.which = FIRST_REMOTE + builder->remotes[peer][role]++;
    } else {
        end.which = FIRST_REMOTE;
    }
    end.ranks[role] = builder->rank;
    end.ranks[!role] = peer;
    return end;
}

static void add_edge(struct builder *builder, int peer, unsigned kind)
{
    uint32_t *number = &builder->numbers[peer * KINDS + kind];
    if (*number <= builder->first_end) {
        builder->ends[builder->end_count] = make_end(builder, peer, kind);
        *number = ++builder->end_count;
    }

    struct end *end = &builder->ends[*number - 1];
    builder->program->edges[builder->edge_count++] =
        (struct bw_program_edge){*number - 1, end->stride++};
    builder->words += BW_WORDS(struct bw_work_edge) +
                      (end->segment == builder->segment ? 0 : BW_WORDS(struct bw_connector));
    end->segment = builder->segment;
}

static void add_edges(struct builder *builder, const struct bw_move *move, enum bw_role role)
{
    const struct bw_stage *stage = builder->stage;
    bool sends = role == BW_SENDER;
    bool multicasts = stage->multicasts && move->flags & (sends ? BW_MOVE_PUSH : BW_MOVE_PUSHED);
    for (unsigned i = 0; i < (sends ? move->to_count : move->from_count); i++)
        add_edge(builder, stage->peers[(sends ? move->to : move->from) + i],
                 role + multicasts * MULTICAST);
}

static void begin_segment(struct builder *builder)
{
    builder->segment++;
    builder->words = BW_WORDS(struct bw_segment);
}

/* A batch of `count` moves becomes one, of their mean size. */
static bool add_move(struct builder *builder, const struct bw_move *first, unsigned count)
{
    struct bw_program *program = builder->program;
    if (!make_room(&program->moves, &builder->move_room, builder->move_count + 1,
                   sizeof *program->moves) ||
        !make_room(&program->edges, &builder->edge_room, builder->edge_count + 2 * BW_FAN,
                   sizeof *program->edges) ||
        !make_room(&builder->ends, &builder->end_room, builder->end_count + 2 * BW_FAN,
                   sizeof *builder->ends))
        return false;

    struct bw_program_move made = {.edge = builder->edge_count,
                                   .multicasts =
                                       builder->stage->multicasts && first->flags & BW_MOVE_PUSH};
    if (bw_host_has_kernels(program->host) && builder->words >= BW_SEGMENT_WORDS) {
        made.fetches = program->moves[program->ranks[builder->rank].move].fetches = true;
        begin_segment(builder);
    }

    builder->words += count * BW_WORDS(struct bw_move);
    for (const struct bw_move *move = first; move < first + count; move++) {
        made.bytes += move->bytes;
        made.counts[BW_RECEIVER] += move->from_count;
        made.counts[BW_SENDER] += move->to_count;
        made.touched += !!(move->flags & BW_MOVE_OWN) + !!(move->flags & BW_MOVE_KEEP) +
                        move->from_count + (made.multicasts ? 1 : move->to_count);
        add_edges(builder, move, BW_RECEIVER);
    }
    for (const struct bw_move *move = first; move < first + count; move++)
        add_edges(builder, move, BW_SENDER);
    made.bytes = (made.bytes + count - 1) / count;
    program->moves[builder->move_count++] = made;
    return true;
}

/* A rank's remote FIFOs share its pool. */
static void divide_pool(const struct builder *builder, uint64_t chunks)
{
    uint64_t fifos = 0;
    uint64_t most = 0;
    for (size_t i = builder->first_end; i < builder->end_count; i++) {
        if (builder->ends[i].which >= FIRST_REMOTE) {
            fifos++;
            most = bw_max(most, builder->ends[i].stride * chunks);
        }
    }
    for (size_t i = builder->first_end; i < builder->end_count; i++)
        if (builder->ends[i].which >= FIRST_REMOTE)
            builder->ends[i].slots = bw_remote_fifo_shape(builder->stage, fifos, most).slot_count;
}

static bool add_rank(struct builder *builder, struct bw_stage *stage)
{
    struct bw_program *program = builder->program;
    uint64_t chunks = bw_chunk_count(stage->span, stage->chunk);
    stage->longest = stage->span;
    builder->stage = stage;
    builder->first_end = builder->end_count;
    begin_segment(builder);
    memset(builder->remotes, 0, sizeof builder->remotes);
    program->ranks[builder->rank] = (struct bw_program_rank){
        builder->move_count, 0, chunks, stage->chunk, stage->lanes, stage->ll};
    program->waves = bw_max(program->waves, (chunks - 1) / stage->lanes + 1);

    bool batches = bw_host_has_kernels(program->host) && !stage->ll;
    for (unsigned i = 0, count; i < stage->move_count; i += count) {
        count = batches ? bw_max(stage->moves[i].batch, 1) : 1;
        if (!add_move(builder, &stage->moves[i], count))
            return false;
        program->ranks[builder->rank].move_count++;
        program->wave_chunks += bw_min(chunks, stage->lanes);
    }
    divide_pool(builder, chunks);
    return true;
}

static int by_fifo(const void *a, const void *b)
{
    return memcmp(a, b, offsetof(struct end, number));
}

static bool match(const struct bw_program *program, const struct end *sender,
                  const struct end *receiver)
{
    const struct bw_program_rank *from = &program->ranks[sender->ranks[BW_SENDER]];
    const struct bw_program_rank *to = &program->ranks[sender->ranks[BW_RECEIVER]];
    return !memcmp(sender, receiver, offsetof(struct end, role)) &&
           sender->stride == receiver->stride && from->chunks == to->chunks &&
           from->lanes == to->lanes;
}

/* Meanwhile `numbers` gives the FIFO of each end. */
static byway_status join_ends(struct builder *builder)
{
    struct bw_program *program = builder->program;
    free(builder->numbers);
    builder->numbers = calloc(builder->end_count + 1, sizeof *builder->numbers);
    program->fifos = calloc(builder->end_count / 2 + 1, sizeof *program->fifos);
    if (!builder->numbers || !program->fifos)
        return bw_fail_memory();
    if (!builder->end_count)
        return BYWAY_OK;

    qsort(builder->ends, builder->end_count, sizeof *builder->ends, by_fifo);
    for (size_t i = 0; i < builder->end_count; i += 2) {
        const struct end *two = &builder->ends[i];
        if (i + 1 == builder->end_count || !match(program, &two[0], &two[1]))
            return bw_fail(BYWAY_ERR_MISMATCH,
                           "what rank %d plans to send is not what rank %d plans to receive",
                           two->ranks[BW_SENDER], two->ranks[BW_RECEIVER]);
        builder->numbers[two[0].number] = builder->numbers[two[1].number] = program->fifo_count;
        program->fifos[program->fifo_count++] =
            (struct bw_program_fifo){{two->ranks[0], two->ranks[1]},
                                     two->stride,
                                     {two[0].slots, two[1].slots},
                                     two->which >= FIRST_REMOTE};
    }
    for (size_t i = 0; i < builder->edge_count; i++)
        program->edges[i].fifo = builder->numbers[program->edges[i].fifo];
    return BYWAY_OK;
}

byway_status bw_program_build(struct bw_program *program, const struct bw_cluster *cluster,
                              struct bw_predicted_call call, unsigned stage, int hosts)
{
    struct builder builder = {program, cluster};
    *program = (struct bw_program){cluster->host, hosts * cluster->host->gpu_count};
    program->ranks = calloc(program->rank_count, sizeof *program->ranks);
    builder.numbers = calloc((size_t)cluster->ranks * KINDS, sizeof *builder.numbers);
    bool good = program->ranks && builder.numbers;
    for (; good && builder.rank < program->rank_count; builder.rank++) {
        struct bw_coll_plan *plan = bw_cluster_plan(cluster, call, builder.rank);
        good = plan && (stage >= plan->stage_count || add_rank(&builder, &plan->stages[stage]));
        free(plan);
    }

    byway_status status = good ? join_ends(&builder) : bw_fail_memory();
    free(builder.ends);
    free(builder.numbers);
    return status;
}

void bw_program_free(struct bw_program *program)
{
    free(program->ranks);
    free(program->moves);
    free(program->edges);
    free(program->fifos);
}
