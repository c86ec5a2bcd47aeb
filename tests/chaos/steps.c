#include "tests/chaos/steps.h"

#include "tests/chaos/library.h"
#include "tests/chaos/witness.h"

/* The victim does not wait longer for the others' posts, since a long one can wait for it. */
#define POSTING (2 * BW_SECOND)

/* The acts of a step that go on one of the player's streams. */
struct part {
    struct act *first;
    struct act *end;
    byway_op_options options;
    bool batched;
    bool witnessed;
    bool captured;
    bool witnessed_in_graph;
};

static bool lot_says(const struct step *step, int question, int rank)
{
    return scramble(step->lot + (uint64_t)question * JOB_RANKS + rank) % 2;
}

static void add_act(struct player *player, struct rank *view, const struct step *step, int k,
                    byway_operation operation, size_t *at)
{
    int index = player->act_count++;
    /* The two ends of a message need not have the same kind of memory. */
    bool odd_one = operation <= BYWAY_RECV && !plot.nccl && lot_says(step, index, view->rank) &&
                   lot_says(step, index + 8, view->rank);
    bool on_device = step->on_device != odd_one;
    /* In a graph, only a kernel can check a send. */
    on_device |= operation == BYWAY_SEND && step->kind == GRAPH && plot.nan_check;
    struct buffer buffer = player->buffers[on_device];
    struct trial trial = trial_drawn(operation, view->ranks, step->bytes[k], (step->lot >> 24) + k);
    buffer.rank = view;
    buffer.bytes = *at + act_room(operation, step->bytes[k]);
    act_prepare(&player->acts[index], &trial, &buffer, *at);
    *at = buffer.bytes;
}

static struct part draw_part(struct player *player, const struct rank *view,
                             const struct step *step, int stream)
{
    struct act *end = player->acts + player->act_count;
    struct act *divide = end - (step->beside && player->act_count);
    struct part part = {stream ? divide : player->acts, stream ? end : divide, view->on_stream};
    int rank = view->rank;
    bool graph = step->kind == GRAPH;
    part.options.stream.handle = player->streams[stream];
    if (!graph && !plot.nccl && lot_says(step, 17, rank) && lot_says(step, 18, rank))
        part.options = (byway_op_options)BYWAY_OP_OPTIONS_INIT;
    part.batched = step->kind == BATCH || (graph && lot_says(step, 16, 0));
    part.captured = graph && has_graphs(view) && part.first < part.end &&
                    (stream ? lot_says(step, 21, rank) && lot_says(step, 22, 0)
                            : lot_says(step, 19, rank) || lot_says(step, 20, 0));
    /* The other ranks meet a failure in their waits. */
    part.witnessed =
        part.options.stream.vendor && (lot_says(step, 23, rank) || lot_says(step, 24, rank));
    part.witnessed_in_graph = part.witnessed && part.captured && lot_says(step, 25, rank);
    return part;
}

/* A send and its receive always share a batch. */
static bool post_acts(struct player *player, struct role *role, const struct part *part)
{
    for (struct act *act = part->first, *next; act < part->end; act = next) {
        bool sends = act->trial.operation == BYWAY_SEND;
        next = part->batched ? part->end : act + 1 + sends;
        witness_look(player); /* before a post that may release the streams */
        if (!WORKS(player, library_post(role, act, next, part->options, part->batched || sends)))
            return false;
        if (part->captured ? part->witnessed_in_graph : part->witnessed)
            witness_follow(player, part->options.stream.handle, act, next);
        if (part->witnessed && !part->captured)
            witness_expect(player, act, next);
    }
    return true;
}

static bool capture(struct player *player, struct role *role, const struct part *part, void **graph)
{
    struct rank view = role->view;
    view.stream = part->options.stream.handle;
    capture_begin(&view);
    if (!post_acts(player, role, part)) {
        /* The failure may have spoilt the capture. */
        application_of(&view)->capture_end(view.stream, graph);
        return false;
    }
    *graph = capture_end(&view);
    return true;
}

static bool launch(struct player *player, struct role *role, const struct part *part, void *graph)
{
    void *stream = part->options.stream.handle;
    if (!part->captured)
        return post_acts(player, role, part);
    CHECK_OK(application_of(&role->view)->graph_replay(graph, stream));
    if (part->witnessed && !part->witnessed_in_graph)
        witness_follow(player, stream, part->first, part->end);
    if (part->witnessed)
        witness_expect(player, part->first, part->end);
    return true;
}

struct draining {
    struct role *role;
    void *stream;
};

static bool has_drained_or_failed(void *argument)
{
    const struct draining *draining = argument;
    struct bw_device *device = draining->role->view.device;
    bool idle = false;
    CHECK_OK(device->ops->stream_idle(device, draining->stream, &idle));
    return idle || library_status(draining->role) != BYWAY_OK;
}

static byway_status await_streams(struct player *player, struct role *role)
{
    for (int k = 0; k < 2 && role->view.device; k++)
        CHECK(bw_wait_until(has_drained_or_failed, &(struct draining){role, player->streams[k]},
                            bw_after(600 * BW_SECOND)));
    return library_status(role);
}

/* Host memory is checked as soon as its own request is done, whatever becomes of the later ones. */
static bool finish_acts(struct player *player, struct role *role)
{
    bool replayed = player->graphs[0] || player->graphs[1];
    witness_watch(player, role);
    for (struct act *act = player->acts; act < player->acts + player->act_count; act++) {
        if (!WORKS(player, library_wait(act)))
            return false;
        if (!replayed && act->arena.memory == HOST)
            act_check(act);
    }
    if (player->act_count && !WORKS(player, await_streams(player, role)))
        return false;
    CHECK(witness_look(player));
    if (!meet(player))
        return false;
    for (struct act *act = player->acts; act < player->acts + player->act_count; act++)
        if (replayed || act->arena.memory != HOST)
            act_check(act);
    return true;
}

static bool others_have_posted(void *unused)
{
    (void)unused;
    return stage->ended || stage->posts == (uint32_t)plot.job.ranks - 1;
}

/* Every rank launches the parts in the same order. Where the plot strikes operations in flight, the
 * victim comes last, so none can be over before the mischief's delay begins. */
static bool play_round(struct player *player, struct role *role, const struct step *step,
                       const struct part parts[2], bool is_struck)
{
    bool is_victim = player->rank->rank == plot.victim;
    if (!meet(player))
        return false;
    if (is_struck && is_victim) {
        bw_wait_until(others_have_posted, NULL, bw_after(POSTING));
        if (!suffer(player))
            return false;
    }
    for (int k = 0; k < 2; k++) {
        int stream = k ^ lot_says(step, 26, 0);
        if (!launch(player, role, &parts[stream], player->graphs[stream]))
            return false;
    }
    stage->posts += is_struck && !is_victim;
    return finish_acts(player, role);
}

static bool operate(struct player *player, struct role *role, const struct step *step)
{
    struct part parts[2];
    size_t at = 0;
    for (int k = 0; role->handle && k < step->acts; k++) {
        add_act(player, &role->view, step, k, step->operations[k], &at);
        if (step->operations[k] == BYWAY_SEND)
            add_act(player, &role->view, step, k, BYWAY_RECV, &at);
    }
    for (int k = 0; k < 2; k++) {
        parts[k] = draw_part(player, &role->view, step, k);
        if (parts[k].captured && !capture(player, role, &parts[k], &player->graphs[k]))
            return false;
    }
    int rounds = 1 + (step->kind == GRAPH);
    int struck = plot.in_flight && player->step == plot.step ? lot_says(step, 27, 0) % rounds : -1;
    for (int round = 0; round < rounds; round++) {
        for (int k = 0; round && k < player->act_count; k++)
            act_refill(&player->acts[k]);
        if (!play_round(player, role, step, parts, round == struck))
            return false;
    }
    graphs_destroy(player);
    return true;
}

/* Those whom a shrink has left out come back as newcomers. */
static bool grow_back(struct player *player, int stayers, int place_among_leavers)
{
    struct role *first = &player->first;
    struct role *small = &player->derived;
    byway_group_options options = first->view.options;
    void *grown = NULL;
    static _Thread_local byway_id id;
    options.id = &id;
    options.rank = stayers + place_among_leavers;
    if (first->view.rank == plot.victim && !WORKS(player, library_grow_id(small, &id)))
        return false;
    if (!WORKS(player, library_broadcast_id(first, &id, plot.victim)) ||
        !WORKS(player, await_streams(player, first)) ||
        !WORKS(player, small->handle ? library_grow(small, first->view.ranks, &grown)
                                     : library_join(&options, &grown)))
        return false;
    role_drop(player, small);
    return role_take(player, small, grown);
}

/* A shrink of a group that has failed succeeds, and releases the streams. */
static byway_status shrink_first(struct player *player, int *excluded, int count, void **made)
{
    byway_status status = library_shrink(&player->first, excluded, count, made);
    if (status != BYWAY_OK)
        stage->shrink_failed = true;
    else if (library_status(&player->first) != BYWAY_OK)
        witness_release();
    return status;
}

static bool regroup(struct player *player, const struct step *step)
{
    const struct rank *first = &player->first.view;
    void *made = NULL;
    int excluded[PLOT_RANKS];
    int count = 0;
    int place = -1;
    role_drop(player, &player->derived);
    player->has_derived = true;
    if (step->kind == SPLIT) {
        uint64_t lot = scramble(step->lot + first->rank);
        int colour = lot % 8 ? lot % 8 > 5 : BYWAY_NO_COLOUR;
        return WORKS(player, library_split(&player->first, colour, lot >> 60, &made)) &&
               role_take(player, &player->derived, made);
    }
    for (int rank = 0; rank < first->ranks; rank++) {
        if (rank == plot.victim || lot_says(step, 0, rank))
            continue;
        place = rank == first->rank ? count : place;
        excluded[count++] = rank;
    }
    if (place < 0 && !WORKS(player, shrink_first(player, excluded, count, &made)))
        return false;
    return role_take(player, &player->derived, made) &&
           (step->kind == SHRINK || grow_back(player, first->ranks - count, place));
}

bool step_take(struct player *player, const struct step *step)
{
    bool derived = player->has_derived && (step->derived || stage->recovering);
    struct role *role = derived ? &player->derived : &player->first;
    player->act_count = 0;
    if (!meet(player))
        return false;
    if (step->kind >= SPLIT)
        return regroup(player, step);
    if (step->kind == REGISTER)
        return !role->handle ||
               WORKS(player, library_toggle_registration(role, &player->buffers[1]));
    return operate(player, role, step);
}
