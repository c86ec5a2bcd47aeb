/* Cases about when collectives run: in flight together, in batches, on streams and in graphs. */
#include "tests/collectives/cases.h"

static void pause_a_while(void)
{
    bw_wait_fds(NULL, 0, bw_after(30 * BW_MS));
}

/* More than a rank may have in flight, so that posting has to wait. */
void many_in_flight(struct rank *rank)
{
    struct troupe troupe = troupe_make(rank, best_memory(rank), 300, 21);
    troupe_post(&troupe, rank->on_stream);
    troupe_check(&troupe);
    troupe_free(&troupe);
}

void a_batch_with_sends_and_receives(struct rank *rank)
{
    struct troupe troupe = troupe_make(rank, best_memory(rank), 200000, 1);
    troupe_post(&troupe, in_batch(rank));
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_batch_wait(rank->batch));
    for (size_t k = 0; k < troupe.count; k++) {
        bool done = false;
        CHECK_OK(byway_test(troupe.acts[k].request, &done));
        CHECK(done && troupe.acts[k].request.opaque[0]);
    }
    troupe_check(&troupe);
    troupe_free(&troupe);
}

void a_barrier_waits_for_the_last(struct rank *rank)
{
    for (int last = 0; last < rank->ranks; last += 1 + rank->ranks / 2) {
        byway_request request;
        bool done = false;
        if (rank->rank != last) {
            CHECK_OK(byway_barrier(rank->group, &rank->on_stream, &request));
            pause_a_while();
            CHECK_OK(byway_test(request, &done));
        }
        CHECK(!done);
        rank_barrier(rank);
        if (rank->rank == last)
            CHECK_OK(byway_barrier(rank->group, &rank->on_stream, &request));
        CHECK_OK(byway_wait(request));
    }
}

/* Rank 0 can finish only if the others get on while they are outside Byway. */
void progress_without_calls(struct rank *rank)
{
    struct trial trial = trial_drawn(BYWAY_ALL_REDUCE, rank->ranks, BW_MIB, next_seed(rank));
    struct buffer buffer = buffer_make(rank, best_memory(rank), ARENA_FOR(BW_MIB), 0);
    struct act act;
    act_prepare(&act, &trial, &buffer, 0);
    act_ready(rank);
    CHECK_OK(act_post(&act, rank->on_stream));
    if (rank->rank == 0)
        CHECK_OK(byway_wait(act.request));
    rank_barrier(rank);
    CHECK_OK(byway_wait(act.request));
    act_check(&act);
    buffer_free(&buffer);
}

static void copy_on_stream(struct rank *rank, const char *to, const char *from, size_t bytes)
{
    CHECK_OK(
        rank->device->ops->copy(rank->device, rank->stream, (uintptr_t)to, (uintptr_t)from, bytes));
}

/* The input arrives by earlier work on the stream, which is held up, and later work takes the
 * output away. */
static void order_on_stream(struct rank *rank, enum memory memory, size_t bytes)
{
    size_t room = bw_round_up(ARENA_FOR(bytes), 256);
    struct buffer store = buffer_make(rank, DEVICE, room, 0);
    struct buffer buffer = buffer_make(rank, memory, room, 0);
    struct trial trial = trial_drawn(BYWAY_ALL_REDUCE, rank->ranks, bytes, next_seed(rank));
    struct act act;
    bool done = false;
    buffer_fill(&buffer, 1);
    act_prepare(&act, &trial, &store, 0);
    act.arena = buffer;
    rank_barrier(rank);
    struct gate gate = rank->rank == 0 ? gate_close(rank) : (struct gate){0};
    rank_barrier(rank);
    copy_on_stream(rank, buffer.data, store.data, room);
    CHECK_OK(act_post(&act, rank->on_stream));
    copy_on_stream(rank, store.data, buffer.data, room);
    pause_a_while();
    CHECK_OK(byway_test(act.request, &done));
    CHECK(!done);
    rank_barrier(rank);
    if (rank->rank == 0)
        gate_open(&gate);
    stream_drain(rank, rank->stream);
    act.arena = store;
    act_check(&act);
    CHECK_OK(byway_wait(act.request));
    buffer_free(&buffer);
    buffer_free(&store);
}

void ordered_on_the_stream(struct rank *rank)
{
    order_on_stream(rank, DEVICE, 100);
    order_on_stream(rank, DEVICE, 100000);
    order_on_stream(rank, PINNED, 100000);
}

static void *capture(struct rank *rank, const struct troupe *troupe)
{
    capture_begin(rank);
    troupe_post(troupe, rank->on_stream);
    void *graph = capture_end(rank);
    for (size_t k = 0; k < troupe->count; k++)
        CHECK(!troupe->acts[k].request.opaque[0]);
    return graph;
}

/* The shapes stay as they were captured, and the data is new. */
static void renew(struct rank *rank, const struct troupe *troupe)
{
    for (struct act *act = troupe->acts; act < troupe->acts + troupe->count; act++) {
        act->trial.seed += act->trial.operation != BYWAY_ALL_TO_ALL_UNEVEN;
        act_refill(act);
    }
    act_ready(rank);
}

/* Two graphs are replayed in another order than they were captured, with plain calls between. */
void graphs_replay(struct rank *rank)
{
    if (!has_graphs(rank))
        return;
    struct troupe troupes[] = {troupe_make(rank, DEVICE, 500, 1),
                               troupe_make(rank, DEVICE, 300000, 1)};
    struct buffer buffer = buffer_make(rank, DEVICE, ARENA_FOR(5000), 0);
    void *graphs[] = {capture(rank, &troupes[0]), capture(rank, &troupes[1])};
    for (int round = 0; round < 5; round++) {
        int which = round % 3 == 0;
        renew(rank, &troupes[which]);
        graph_replay(rank, graphs[which]);
        troupe_check(&troupes[which]);
        struct trial trial = trial_drawn(BYWAY_ALL_REDUCE, rank->ranks, 5000, next_seed(rank));
        if (round % 2)
            act_out(&trial, &buffer, rank->on_stream);
    }
    rank_barrier(rank);
    for (size_t k = 0; k < BW_COUNT(troupes); k++) {
        graph_destroy(rank, graphs[k]);
        troupe_free(&troupes[k]);
    }
    buffer_free(&buffer);
}

void averages_in_a_graph(struct rank *rank)
{
    if (!has_graphs(rank))
        return;
    struct troupe troupe = troupe_make(rank, DEVICE, 12000, 1);
    CHECK(troupe.count >= BW_TYPE_COUNT);
    troupe.count = BW_TYPE_COUNT;
    EACH_TYPE (type) {
        struct trial trial = trial_drawn(BYWAY_ALL_REDUCE, rank->ranks, 0, next_seed(rank));
        trial.type = type;
        trial.how = BYWAY_AVERAGE;
        trial.count = 1500;
        act_prepare(&troupe.acts[type], &trial, &troupe.buffer, type * troupe.room);
    }
    act_ready(rank);
    void *graph = capture(rank, &troupe);
    for (int round = 0; round < 2; round++) {
        renew(rank, &troupe);
        graph_replay(rank, graph);
        troupe_check(&troupe);
    }
    rank_barrier(rank);
    graph_destroy(rank, graph);
    troupe_free(&troupe);
}

void captured_calls_match_uncaptured_ones(struct rank *rank)
{
    if (!has_graphs(rank))
        return;
    struct troupe troupe = troupe_make(rank, DEVICE, 40000, 1);
    void *graph = rank->rank % 2 ? NULL : capture(rank, &troupe);
    rank_barrier(rank);
    for (int round = 0; round < 3; round++) {
        renew(rank, &troupe);
        if (graph)
            graph_replay(rank, graph);
        else
            troupe_post(&troupe, rank->on_stream);
        troupe_check(&troupe);
    }
    rank_barrier(rank);
    if (graph)
        graph_destroy(rank, graph);
    troupe_free(&troupe);
}
