#include "tests/collectives/model.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/util.h"
#include "collectives/plan/plan.h"
#include "collectives/plan/writer.h"
#include "device/combine.h"
#include "transport/plan/steps.h"

#define PER_PEER 4 /* two waves of the widest link, or all of an LL stage */
#define QUEUE 16   /* the most that a remote FIFO holds */

struct chunk {
    const struct bw_stage *stage;
    const struct bw_move *move;
    unsigned stage_index;
    uint64_t at;
    unsigned receivers; /* that have yet to take it */
    unsigned steps;
    char data[];
};

struct player {
    struct scene scene;
    char *arena;
    char *scratch;
    struct bw_coll_plan *plan;
    unsigned stage;
    struct bw_cursor cursor;
    uint64_t at;
    unsigned unreceived;
    unsigned steps;
};

struct play {
    byway_group *group;
    const struct trial *trial;
    bool shared; /* the flags for registered buffers are acted on */
    struct player *players;
    struct chunk *(*queues)[QUEUE]; /* by sender, then receiver */
    struct tally tally;
};

static const struct trial *playing;

#define HOLDS(condition)                     \
    do {                                     \
        if (!(condition)) {                  \
            trial_print(playing);            \
            fail_msg("not so: " #condition); \
            abort();                         \
        }                                    \
    } while (0)

static const byway_group *planning;

static struct bw_layout *make_layout(const byway_group *group, int rank)
{
    struct bw_link_table *table = calloc(1, sizeof *table + group->ranks * sizeof *table->members);
    HOLDS(table);
    *table = (struct bw_link_table){group->ranks, .all_gpus = true,
                                    .network.has_rails = group->has_rails};
    for (int other = 0; other < group->ranks; other++) {
        table->members[other].node = group->nodes[other];
        table->all_gpus &= !group->lacks_gpu[other];
    }
    planning = group;
    struct bw_layout *layout =
        bw_layout_make(table, rank, group->on_device && !group->lacks_gpu[rank]);
    free(table);
    return layout;
}

static struct bw_link_cost link_of(const byway_group *group, int a, int b)
{
    assert_int_not_equal(a, b);
    if (group->nodes[a] != group->nodes[b])
        return group->far;
    return a < 16 && b < 16 && group->links[a][b].gb_per_s[0] ? group->links[a][b] : group->near;
}

struct bw_link_cost bw_link_between(const struct bw_link_table *table, int a, int b)
{
    (void)table;
    return link_of(planning, a, b);
}

/* The latencies are as much smaller than real ones as the chunks are. */
struct bw_delays model_delays(double gb_per_s)
{
    return (struct bw_delays){150000, 20000, (uint32_t)(1024000 / gb_per_s), 1500};
}

byway_group *model_make(int ranks, bool on_device)
{
    byway_group *group = calloc(1, sizeof *group);
    assert_non_null(group);
    struct bw_geometry network = {{2048, 0, 2, 2048}, .networked = true, .delays = model_delays(2)};
    network.delays.step *= 8;
    group->ranks = ranks;
    group->on_device = on_device;
    group->near = (struct bw_link_cost){{10, 100},
                                        {{{4096, 0, 1, 4096}, .delays = model_delays(10)},
                                         {{8192, 0, 2, 384},
                                          PER_PEER,
                                          .delays = {4500000, 1500000, 10240, 1500},
                                          .executor = BW_EXECUTOR_KERNEL}},
                                        .mapped = true};
    group->far = (struct bw_link_cost){{2, 2}, {network, network}};
    return group;
}

void model_free(byway_group *group)
{
    for (int rank = 0; rank < group->ranks; rank++)
        free(group->layouts[rank]);
    free(group);
}

void model_set_link(byway_group *group, int a, int b, double gb_per_s, bool mapped)
{
    struct bw_geometry geometry = {{1024, 0, 2, 512}, PER_PEER, .delays = model_delays(gb_per_s)};
    group->links[a][b] = group->links[b][a] = (struct bw_link_cost){
        {gb_per_s, gb_per_s}, {{geometry.shape, .delays = geometry.delays}, geometry}, mapped};
}

static void check_stage(const struct play *play, int rank, const struct bw_stage *stage)
{
    const byway_group *group = play->group;
    HOLDS(stage->chunk && stage->chunk % 128 == 0);
    for (unsigned k = 0; k < stage->peer_count; k++) {
        HOLDS(stage->peers[k] >= 0 && stage->peers[k] < group->ranks && stage->peers[k] != rank);
        struct bw_link_cost link = link_of(group, rank, stage->peers[k]);
        const struct bw_geometry *geometry = &link.geometries[group->on_device];
        if (stage->ll)
            HOLDS(bw_chunk_count(stage->span, stage->chunk) * stage->depth <= geometry->ll_chunks);
        else
            HOLDS(stage->chunk * stage->widening <= geometry->shape.slot_bytes &&
                  stage->lanes <= geometry->shape.lanes);
    }
    for (const struct bw_move *move = stage->moves; move < stage->moves + stage->move_count;
         move++) {
        unsigned operands = move->from_count + !!(move->flags & BW_MOVE_OWN);
        unsigned results = move->to_count + !!(move->flags & BW_MOVE_KEEP);
        HOLDS(operands && operands <= BW_FAN && results && results <= BW_FAN);
        HOLDS(move->from + move->from_count <= (int)stage->peer_count);
        HOLDS(move->to + move->to_count <= (int)stage->peer_count);
        HOLDS(move->own_at <= move->from_count);
        HOLDS(move->batch <= BW_FAN && move + move->batch <= stage->moves + stage->move_count);
        for (unsigned k = 1; k < move->batch; k++)
            HOLDS(move->from_count <= 1 && move[k].from_count == move->from_count &&
                  move->to_count <= 1 && move[k].to_count == move->to_count && !move[k].batch);
        HOLDS(!stage->span || move->bytes <= stage->span);
        HOLDS(!(move->flags & BW_MOVE_OFFER) || move->flags == (BW_MOVE_OFFER | BW_MOVE_OWN));
        HOLDS(!(move->flags & BW_MOVE_PUSHED) || (operands == 1 && move->from_count));
    }
}

/* Checks the stage's `depth`, and gives how many connections it uses. */
static size_t count_bindings(const struct bw_stage *stage, size_t *edges)
{
    unsigned uses[TRIAL_RANKS][2] = {0};
    size_t bindings = 0;
    for (const struct bw_move *move = stage->moves; move < stage->moves + stage->move_count;
         move++) {
        for (unsigned k = 0; k < move->from_count + move->to_count; k++, ++*edges) {
            bool sends = k >= move->from_count;
            unsigned *count =
                &uses[stage->peers[sends ? move->to + k - move->from_count : move->from + k]]
                     [sends];
            bindings += !(*count)++;
            HOLDS(*count <= stage->depth || (stage->depth > 1 && !stage->ll));
            HOLDS(*count == 1 || stage->span);
        }
    }
    return bindings;
}

static void plan_rank(struct play *play, int rank)
{
    byway_group *group = play->group;
    const struct trial *trial = play->trial;
    struct player *player = &play->players[rank];
    struct scene *scene = &player->scene;
    scene_set(scene, trial, rank);
    player->arena = malloc(scene->bytes);
    player->scratch = malloc(BW_SCRATCH);
    HOLDS(player->arena && player->scratch);
    scene_before(scene, player->arena);
    bool uneven = trial->operation == BYWAY_ALL_TO_ALL_UNEVEN;
    byway_call call = {.operation = trial->operation,
                       .input = scene->input_count ? player->arena + scene->input_at : NULL,
                       .output = scene->output_count ? player->arena + scene->output_at : NULL,
                       .input_count = scene->input_count,
                       .output_count = scene->output_count,
                       .input_counts = uneven ? scene->counts[0] : NULL,
                       .input_offsets = scene->offsets[0],
                       .output_counts = scene->counts[1],
                       .output_offsets = scene->offsets[1],
                       .type = trial->type,
                       .reduction = trial->how,
                       .reduces = reduces(trial->operation),
                       .root = has_root(trial->operation) ? trial->root : -1};
    if (!group->layouts[rank])
        group->layouts[rank] = make_layout(group, rank);
    size_t count = uneven || trial->operation == BYWAY_BARRIER ? 0 : trial->count;
    struct bw_coll_plan *plan = player->plan =
        bw_plan_collective(group->layouts[rank], &call, count, (uintptr_t)player->scratch);
    HOLDS(plan && plan->stage_count >= 1 && plan->stage_count <= BW_STAGES);
    HOLDS(plan->stage_count == play->players[0].plan->stage_count);
    if (call.reduces && trial->how == BYWAY_PREMULTIPLIED_SUM)
        plan->arithmetic.factor = scene->factor;
    size_t moves = 0;
    size_t peers = 0;
    size_t bindings = 0;
    size_t edges = 0;
    for (unsigned k = 0; k < plan->stage_count; k++) {
        check_stage(play, rank, &plan->stages[k]);
        moves += plan->stages[k].move_count;
        peers += plan->stages[k].peer_count;
        bindings += count_bindings(&plan->stages[k], &edges);
        plan->stages[k].longest = plan->stages[k].span;
        for (unsigned i = 0; i < plan->stages[k].move_count; i++)
            plan->stages[k].longest =
                bw_max(plan->stages[k].longest, plan->stages[k].moves[i].bytes);
    }
    play->tally.algorithm = plan->algorithm;
    play->tally.across = plan->across;
    play->tally.stages = plan->stage_count;
    play->tally.ll = plan->stages->ll;
    HOLDS(bindings <= BW_BINDING_ROOM(group->ranks) && edges <= 2 * group->layouts[rank]->room);
    HOLDS(moves <= group->layouts[rank]->room && peers <= group->layouts[rank]->room);
}

/* The player's next move that has a chunk at `at`, or NULL at the end of its plan. */
static const struct bw_move *next_move(struct player *player)
{
    while (player->stage < player->plan->stage_count) {
        const struct bw_stage *stage = &player->plan->stages[player->stage];
        const struct bw_move *move = bw_cursor_move(&player->cursor, stage);
        player->at = bw_cursor_at(&player->cursor, stage);
        if (move)
            return move;
        player->stage++;
        player->cursor = (struct bw_cursor){0};
    }
    return NULL;
}

static struct chunk **queue_of(const struct play *play, int from, int to)
{
    return play->queues[from * play->group->ranks + to];
}

/* It needs all of its operands and all of its room at once, and so does its whole batch, for each
 * lane that comes before. */
static bool can_move(const struct play *play, int rank, const struct bw_stage *stage,
                     const struct bw_move *first)
{
    const struct bw_cursor *cursor = &play->players[rank].cursor;
    unsigned width =
        bw_min(bw_chunk_count(stage->longest - cursor->start, stage->chunk), stage->lanes);
    unsigned count = first->batch > 1 && !stage->ll && !cursor->lane ? first->batch : 1;
    uint8_t needed[TRIAL_RANKS][2] = {0};
    bool can = true;
    for (const struct bw_move *move = first; move < first + count; move++) {
        for (unsigned k = 0; k < move->from_count + move->to_count; k++) {
            bool sends = k >= move->from_count;
            int peer = stage->peers[sends ? move->to + k - move->from_count : move->from + k];
            unsigned room = stage->ll ? PER_PEER : 2 * stage->lanes;
            unsigned before = width * needed[peer][sends]++;
            if (play->group->nodes[peer] != play->group->nodes[rank])
                room = stage->backlog * stage->lanes;
            HOLDS(room <= QUEUE && (before < room || !sends));
            can &= sends ? !queue_of(play, rank, peer)[room - 1 - before]
                         : before < QUEUE && queue_of(play, peer, rank)[before];
        }
    }
    return can;
}

/* Checks that the two ends agree, and gives the operand's address. */
static uint64_t accept(const struct play *play, const struct player *player, int from,
                       const struct chunk *chunk, const struct bw_move *move)
{
    const struct bw_stage *stage = &player->plan->stages[player->stage];
    const struct bw_coll_plan *sender = play->players[from].plan;
    const struct bw_move *sent = chunk->move;
    HOLDS(chunk->stage_index == player->stage && chunk->at == player->at);
    HOLDS(sent->bytes == move->bytes && chunk->stage->widening == stage->widening);
    HOLDS(chunk->stage->chunk == stage->chunk && chunk->stage->span == stage->span);
    HOLDS(chunk->stage->ll == stage->ll && chunk->stage->lanes == stage->lanes);
    HOLDS(!(sent->flags & BW_MOVE_OFFER) == !(move->flags & BW_MOVE_PULL));
    HOLDS(!(sent->flags & BW_MOVE_PUSH) == !(move->flags & BW_MOVE_PUSHED));
    if (move->flags & BW_MOVE_PUSHED)
        HOLDS(sent->kept - sender->output == move->kept - player->plan->output &&
              sent->kept - sender->output + sent->bytes <= sender->output_bytes);
    if (move->flags & BW_MOVE_PULL)
        HOLDS(sent->own - sender->input == move->own - player->plan->input &&
              sent->own - sender->input + sent->bytes <= sender->input_bytes);
    if (play->shared && move->flags & (BW_MOVE_PULL | BW_MOVE_PUSHED))
        return (move->flags & BW_MOVE_PULL ? sent->own : move->kept) + player->at;
    return (uintptr_t)chunk->data;
}

static void take(struct play *play, int from, int to)
{
    struct chunk **queue = queue_of(play, from, to);
    struct chunk *chunk = queue[0];
    for (int i = 0; i < QUEUE && queue[i]; i++)
        queue[i] = i + 1 < QUEUE ? queue[i + 1] : NULL;
    play->players[to].steps = bw_max(play->players[to].steps, chunk->steps);
    if (!--chunk->receivers) {
        play->players[from].unreceived--;
        free(chunk);
    }
}

static void give(struct play *play, int from, int to, struct chunk *chunk, uint64_t bytes)
{
    struct chunk **queue = queue_of(play, from, to);
    while (*queue)
        queue++;
    *queue = chunk;
    uint64_t offset = chunk->move->kept - play->players[from].plan->output + chunk->at;
    if (play->shared && chunk->move->flags & BW_MOVE_PUSH)
        memcpy((char *)(uintptr_t)play->players[to].plan->output + offset, chunk->data, bytes);
    if (from < 16 && to < 16)
        play->tally.bytes[from][to] += bytes;
    play->tally.all_bytes += bytes;
    play->tally.far_bytes += play->group->nodes[from] != play->group->nodes[to] ? bytes : 0;
    play->tally.mapped_bytes += link_of(play->group, from, to).mapped ? bytes : 0;
    play->tally.steps = bw_max(play->tally.steps, chunk->steps);
}

static void make_move(struct play *play, int rank, const struct bw_stage *stage,
                      const struct bw_move *move)
{
    struct player *player = &play->players[rank];
    uint64_t bytes = bw_cursor_bytes(&player->cursor, stage);
    struct chunk *made = malloc(sizeof *made + bytes * stage->widening);
    HOLDS(made);
    struct bw_task task = {.bytes = bytes,
                           .result_count = 1,
                           .divides = !!(move->flags & BW_MOVE_DIVIDE),
                           .arithmetic = player->plan->arithmetic,
                           .results = {(uintptr_t)made->data}};
    for (unsigned k = 0; k <= move->from_count; k++) {
        if (k == move->own_at && move->flags & BW_MOVE_OWN) {
            task.operands[task.operand_count++] = move->own + player->at;
            task.scaled = move->flags & BW_MOVE_SCALE ? task.operand_count : 0;
        }
        int from = k < move->from_count ? stage->peers[move->from + k] : -1;
        if (from >= 0)
            task.operands[task.operand_count++] =
                accept(play, player, from, queue_of(play, from, rank)[0], move);
    }
    if (move->flags & BW_MOVE_KEEP)
        task.results[task.result_count++] = move->kept + player->at;
    bw_weigh_operands(stage, move, &task);
    bw_combine(&task);
    for (unsigned k = 0; k < move->from_count; k++)
        take(play, stage->peers[move->from + k], rank);
    *made =
        (struct chunk){stage, move, player->stage, player->at, move->to_count, player->steps + 1};
    for (unsigned k = 0; k < move->to_count; k++)
        give(play, rank, stage->peers[move->to + k], made, bytes * stage->widening);
    player->unreceived += move->to_count != 0;
    if (!move->to_count)
        free(made);
    bw_cursor_advance(&player->cursor, stage);
}

/* Each rank in turn runs as far ahead as it can, starting from one that the seed picks. */
static void interpret(struct play *play)
{
    int ranks = play->group->ranks;
    uint64_t seed = play->trial->seed;
    for (bool finished = false; !finished;) {
        bool moved = false;
        finished = true;
        seed = scramble(seed);
        for (int turn = 0; turn < ranks; turn++) {
            int rank = (int)((seed % ranks + (seed >> 32 & 1 ? turn : ranks - turn)) % ranks);
            struct player *player = &play->players[rank];
            const struct bw_move *move;
            while ((move = next_move(player)) &&
                   can_move(play, rank, &player->plan->stages[player->stage], move)) {
                make_move(play, rank, &player->plan->stages[player->stage], move);
                moved = true;
            }
            finished &= !move;
        }
        bool deadlock = !moved && !finished;
        HOLDS(!deadlock);
    }
    for (int rank = 0; rank < ranks; rank++)
        HOLDS(!play->players[rank].unreceived);
}

static struct play begin(byway_group *group, const struct trial *trial)
{
    size_t ranks = group->ranks;
    struct play play = {group, trial, scramble(trial->seed) >> 8 & 1,
                        calloc(ranks, sizeof *play.players),
                        calloc(ranks * ranks, sizeof *play.queues)};
    playing = trial;
    HOLDS(play.players && play.queues);
    for (int rank = 0; rank < group->ranks; rank++)
        plan_rank(&play, rank);
    return play;
}

static void end(struct play *play)
{
    for (struct player *player = play->players; player < play->players + play->group->ranks;
         player++) {
        free(player->arena);
        free(player->scratch);
        free(player->plan);
    }
    free(play->players);
    free(play->queues);
    playing = NULL;
}

struct tally model_run(byway_group *group, const struct trial *trial)
{
    struct play play = begin(group, trial);
    interpret(&play);
    for (int rank = 0; rank < group->ranks; rank++) {
        assert_true(scene_is_right(&play.players[rank].scene, play.players[rank].arena));
        /* A barrier cannot end on a rank that has heard from nobody. */
        HOLDS(trial->operation != BYWAY_BARRIER || group->ranks == 1 || play.players[rank].steps);
    }
    end(&play);
    return play.tally;
}

void model_run_inexact(byway_group *group, size_t count, byway_reduction how)
{
    struct trial trial = {BYWAY_ALL_REDUCE, group->ranks, count, BYWAY_FLOAT32, how, .seed = count};
    struct play play = begin(group, &trial);
    for (int rank = 0; rank < group->ranks; rank++) {
        float *input = (float *)(uintptr_t)play.players[rank].plan->input;
        for (size_t i = 0; i < count; i++)
            input[i] = 1.0F / (float)(1 + scramble(i * TRIAL_RANKS + rank) % 1000);
    }
    interpret(&play);
    for (int rank = 1; rank < group->ranks; rank++)
        assert_memory_equal((void *)(uintptr_t)play.players[0].plan->output,
                            (void *)(uintptr_t)play.players[rank].plan->output,
                            count * sizeof(float));
    end(&play);
}
