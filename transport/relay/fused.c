#include "transport/relay/fused.h"

#include <string.h>

#include "transport/mapped/registry.h"
#include "transport/relay/chart.h"

/* Smaller pieces let the slots stay in the GPU's cache, but a block idles for about 2 us at each
 * one's flags. */
#define SMALLEST_PIECE (8 * BW_KIB)
#define LARGEST_PIECE (128 * BW_KIB)

/* Below this, asking the driver whether a registration is still good costs more than it saves. */
#define IN_PLACE (256 * BW_KIB)

static uint64_t seal_of(const struct bw_summary *summary)
{
    uint64_t words[2];
    memcpy(words, summary, sizeof words);
    uint64_t seal = 0;
    for (int i = 0; i < 2; i++) {
        seal = (seal ^ words[i]) * UINT64_C(0xD6E8FEB86659FD93);
        seal ^= seal >> 32;
    }
    return seal;
}

static struct bw_turn describe_turn(const struct bw_relay *relay)
{
    const byway_group *group = relay->source.group;
    const struct bw_clerk *clerk = &relay->clerk;
    const struct bw_program *program = clerk->job.program;
    bool ends_call = bw_is_last_stage(program, clerk->stage);
    return (struct bw_turn){
        .ledger = bw_ledger_on_gpu(group, 0),
        .panel = relay->panel,
        .poison = bw_poison_on_gpu(group),
        .patience_ns = bw_kernel_patience(group),
        .id = clerk->job.number ? BW_STAGE_ID(clerk->job.number, clerk->stage) : 0,
        .seal = seal_of(&program->summary),
        .completes = ends_call ? clerk->job.ticket : 0,
        .arithmetic = program->arithmetic,
        .ends_call = ends_call,
        .hold = bw_job_hold(&clerk->job),
    };
}

static byway_status launch_one_shot(struct bw_relay *relay, const struct bw_stage *stage,
                                    const struct bw_turn *turn)
{
    const struct bw_move *move = &stage->moves[1];
    struct bw_one_shot_args args = {.turn = *turn,
                                    .input = move->own,
                                    .output = move->kept,
                                    .bytes = move->bytes,
                                    .peer_count = move->from_count,
                                    .own_at = move->own_at,
                                    .flags = move->flags,
                                    .managed = relay->source.group->any_managed};
    for (unsigned i = 0; i < move->from_count; i++) {
        const struct bw_peer *peer = relay->lines[stage->peers[move->from + i]].peer;
        args.near[i] = peer->lane + bw_inbox_offset(peer);
        args.far[i] = peer->peer_lane + bw_inbox_offset(peer);
    }
    return bw_feed_launch(&relay->clerk.feed, BW_KERNEL_ONE_SHOT, 1, &args);
}

/* The planner keeps within these, and the kernel's arguments have room for no more. */
static bool fits_a_kernel(const struct bw_stage *stage)
{
    unsigned ties = 0;
    for (unsigned i = 0; i < stage->peer_count; i++) {
        unsigned first = 0;
        while (stage->peers[first] != stage->peers[i])
            first++;
        ties += first == i;
    }
    return stage->move_count <= BW_FUSED_MOVES && stage->peer_count <= BW_FUSED_PEERS &&
           ties < (stage->one_shot ? BW_FAN : BW_FUSED_RANKS);
}

static unsigned tie_to(const struct bw_relay *relay, int rank, struct bw_stage_args *args)
{
    unsigned tie = 0;
    while (tie < args->tie_count && args->ranks[tie] != rank)
        tie++;
    if (tie < args->tie_count)
        return tie;
    const struct bw_peer *peer = relay->lines[rank].peer;
    args->ranks[tie] = rank;
    args->ties[tie] = (struct bw_tie){.near = peer->lane + bw_inbox_offset(peer),
                                      .far = peer->peer_lane + bw_inbox_offset(peer)};
    return args->tie_count++;
}

/* Returns the flags of all the moves together. */
static unsigned describe_moves(const struct bw_relay *relay, const struct bw_stage *stage,
                               struct bw_stage_args *args)
{
    unsigned flags = 0;
    for (unsigned i = 0; i < stage->peer_count; i++) {
        args->peers[i] = tie_to(relay, stage->peers[i], args);
        args->weights[i] = stage->weights[i].theirs;
    }
    for (const struct bw_move *move = stage->moves; move < stage->moves + stage->move_count;
         move++) {
        args->moves[args->move_count++] = *move;
        args->longest = bw_max(args->longest, move->bytes);
        flags |= move->flags;
        for (unsigned i = 0; i < move->from_count; i++)
            args->ties[args->peers[move->from + i]].receives += move->bytes;
        for (unsigned i = 0; i < move->to_count; i++)
            args->ties[args->peers[move->to + i]].sends += move->bytes;
    }
    return flags;
}

/* Not in a graph, which can outlive a registration; nor where a fence in a running kernel does not
 * make the buffers coherent. */
static void lend_buffers(struct bw_relay *relay, unsigned flags, struct bw_stage_args *args)
{
    byway_group *group = relay->source.group;
    const struct bw_job *job = &relay->clerk.job;
    const struct bw_program *program = job->program;
    if (!job->ticket || args->longest < IN_PLACE || group->device->id.coarse_grained)
        return;
    pthread_mutex_lock(&group->registry.lock);
    for (unsigned i = 0; i < args->tie_count; i++) {
        struct bw_peer *peer = &group->peers[args->ranks[i]];
        struct bw_tie *tie = &args->ties[i];
        if (flags & BW_MOVE_OFFER)
            tie->input =
                bw_registry_lend_to_call(peer, program->input, program->input_bytes, job->ticket);
        if (flags & BW_MOVE_PUSHED)
            tie->output =
                bw_registry_lend_to_call(peer, program->output, program->output_bytes, job->ticket);
        if (tie->input || tie->output)
            bw_store(&relay->has_lent, 1);
    }
    pthread_mutex_unlock(&group->registry.lock);
}

/* Every rank of the stage works out the same piece and number of blocks. */
static byway_status launch_stage(struct bw_relay *relay, const struct bw_stage *stage,
                                 const struct bw_turn *turn)
{
    const struct bw_program *program = relay->clerk.job.program;
    const struct bw_chart *chart = relay->chart;
    uint64_t blocks = chart->blocks;
    uint64_t fits = chart->lane_bytes / (BW_STAGE_SLOTS * blocks) / 128 * 128;
    uint64_t piece = bw_min(fits, LARGEST_PIECE);
    if (stage->span) {
        uint64_t share = bw_round_up((stage->span - 1) / blocks + 1, 128);
        piece = bw_min(piece, bw_max(share, SMALLEST_PIECE));
        blocks = bw_min(blocks, (stage->span - 1) / piece + 1);
    }
    struct bw_stage_args args = {.turn = *turn,
                                 .input = program->input,
                                 .output = program->output,
                                 .piece = piece,
                                 .checks_hold = relay->checks_hold};
    lend_buffers(relay, describe_moves(relay, stage, &args), &args);
    bool averages = BW_AVERAGES_FLOATS(turn->arithmetic);
    return bw_feed_launch(&relay->clerk.feed, averages ? BW_KERNEL_STAGE_AVERAGE : BW_KERNEL_STAGE,
                          blocks, &args);
}

byway_status bw_fused_launch(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    const struct bw_program *program = clerk->job.program;
    const struct bw_stage *stage = &program->stages[clerk->stage];
    struct bw_turn turn = describe_turn(relay);
    if (!fits_a_kernel(stage))
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "a stage of %u moves is too large for one kernel",
                       stage->move_count);
    if (!turn.id) {
        struct bw_number_args args = {.turn = turn,
                                      .stage = clerk->stage,
                                      .starts_call = clerk->stage == bw_first_stage(program)};
        memcpy(args.summary, &program->summary, sizeof args.summary);
        BW_TRY(bw_feed_launch(&clerk->feed, BW_KERNEL_NUMBER, 1, &args));
    }
    if (stage->one_shot && stage->span && stage->span <= BW_SMALL)
        return launch_one_shot(relay, stage, &turn);
    return launch_stage(relay, stage, &turn);
}
