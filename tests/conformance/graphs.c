/* Sends and receives in graphs. Beside ranks that have graphs, one that has none posts as usual. */
#include "tests/conformance/cases.h"

static bool any_has_graphs(struct rank *rank)
{
    int32_t any = has_graphs(rank);
    byway_request request;
    CHECK_OK(byway_all_reduce(rank->group, &any, &any, 1, BYWAY_INT32, BYWAY_MAX, NULL, &request));
    CHECK_OK(byway_wait(request));
    return any;
}

static void post_exchange(const struct buffer *out, const struct buffer *in)
{
    struct rank *rank = out->rank;
    byway_op_options options = in_batch(rank);
    CHECK_OK(byway_recv(rank->group, in->data, in->bytes, rank->peer, &options, NULL));
    CHECK_OK(byway_send(rank->group, out->data, out->bytes, rank->peer, &options, NULL));
    CHECK_OK(byway_batch_post(rank->batch));
}

static void *capture_exchange(const struct buffer *out, const struct buffer *in)
{
    if (!has_graphs(out->rank))
        return NULL;
    capture_begin(out->rank);
    post_exchange(out, in);
    return capture_end(out->rank);
}

static void replay_or_post(const struct buffer *out, const struct buffer *in, void *graph)
{
    if (graph)
        graph_replay(out->rank, graph);
    else
        post_exchange(out, in);
}

/* `first` is the parity of the rank that starts. */
static void run_exchange(const struct buffer *out, const struct buffer *in, void *graph, int first,
                         uint64_t seed)
{
    struct rank *rank = out->rank;
    buffer_fill(out, seed + rank->rank);
    buffer_fill(in, 0xdead);
    for (int turn = 0; turn < 2; turn++) {
        rank_barrier(rank);
        if (rank->rank % 2 == (first ^ turn))
            replay_or_post(out, in, graph);
    }
    stream_drain(rank, rank->stream);
    CHECK_OK(byway_group_status(rank->group));
    buffer_check(in, seed + rank->peer);
}

static void finish(struct buffer *out, struct buffer *in, void *graph)
{
    rank_barrier(out->rank);
    if (graph)
        graph_destroy(out->rank, graph);
    buffer_free(out);
    buffer_free(in);
}

/* Each replay starts somewhere else in the ring, and meets a graph or a plain call. */
void replays_match_any_call(struct rank *rank)
{
    static const size_t sizes[] = {0, 3, 70001, 9 * BW_MIB + 5};
    for (size_t i = 0; i < 2 * BW_COUNT(sizes) && any_has_graphs(rank); i++) {
        enum memory memory = i % 2 && rank->rank % 2 ? HOST : DEVICE;
        struct buffer out = buffer_make(rank, memory, sizes[i / 2], 1);
        struct buffer in = buffer_make(rank, memory, out.bytes, 4);
        void *graph = capture_exchange(&out, &in);
        for (int round = 0; round < 4; round++) {
            bool replays = round != 1 + rank->rank % 2;
            run_exchange(&out, &in, replays ? graph : NULL, round % 2, 100 + 10 * round);
        }
        finish(&out, &in, graph);
    }
}

/* Each pair has a size of its own, so that one batch holds small and large messages. */
static size_t size_between(int a, int b, int shift)
{
    static const size_t sizes[] = {24, 70001, 3 * BW_MIB + 5};
    return sizes[(a + b + shift) % BW_COUNT(sizes)];
}

static void post_to_every_peer(const struct buffer *out, const struct buffer *in, int shift)
{
    struct rank *rank = out->rank;
    byway_op_options options = in_batch(rank);
    for (int peer = 0; peer < rank->ranks; peer++) {
        size_t bytes = size_between(rank->rank, peer, shift);
        CHECK_OK(byway_send(rank->group, out->data, bytes, peer, &options, NULL));
        CHECK_OK(
            byway_recv(rank->group, in->data + peer * out->bytes, bytes, peer, &options, NULL));
    }
    CHECK_OK(byway_batch_post(rank->batch));
}

/* The peers may be on different paths. In each round, one rank posts instead of replaying. */
void replays_reach_every_peer_in_one_batch(struct rank *rank)
{
    struct buffer out = buffer_make(rank, DEVICE, size_between(0, 0, 2), 0);
    struct buffer in = buffer_make(rank, DEVICE, out.bytes * rank->ranks, 0);
    for (int round = 0; round < 3; round++) {
        void *graph = NULL;
        buffer_fill(&out, 400 + round * JOB_RANKS + rank->rank);
        if (has_graphs(rank) && rank->rank != round) {
            capture_begin(rank);
            post_to_every_peer(&out, &in, round);
            graph = capture_end(rank);
        }
        rank_barrier(rank);
        if (graph)
            graph_replay(rank, graph);
        else
            post_to_every_peer(&out, &in, round);
        stream_drain(rank, rank->stream);
        CHECK_OK(byway_group_status(rank->group));
        rank_barrier(rank);
        for (int peer = 0; peer < rank->ranks; peer++)
            buffer_check_part(&in, peer * out.bytes, size_between(rank->rank, peer, round),
                              400 + round * JOB_RANKS + peer);
        if (graph)
            graph_destroy(rank, graph);
    }
    finish(&out, &in, NULL);
}

/* The even rank posts first, and so lends its registered buffers to the odd rank's graph. */
void replays_meet_registered_buffers(struct rank *rank)
{
    for (int kind = 0; kind < 2 && any_has_graphs(rank); kind++) {
        bool lends = rank->rank % 2 == 0;
        struct buffer out = buffer_make(rank, lends || kind ? DEVICE : HOST, 5 * BW_MIB + 1, 3);
        struct buffer in = buffer_make(rank, out.memory, out.bytes, 0);
        byway_memory *memories[2] = {buffer_register(&out), buffer_register(&in)};
        void *graph = capture_exchange(&out, &in);
        for (int round = 0; round < 2; round++)
            run_exchange(&out, &in, lends ? NULL : graph, round, 200 + 10 * round);
        buffer_deregister(&out, memories[0]);
        buffer_deregister(&in, memories[1]);
        finish(&out, &in, graph);
    }
}

/* A call that is posted after a launch comes after it, although the replay has not begun. */
void replays_keep_their_place_in_line(struct rank *rank)
{
    if (!any_has_graphs(rank))
        return;
    struct buffer outs[2];
    struct buffer ins[2];
    for (int i = 0; i < 2; i++) {
        outs[i] = buffer_make(rank, DEVICE, 5000 + i, 0);
        ins[i] = buffer_make(rank, DEVICE, 5000 + i, 0);
        buffer_fill(&ins[i], 0xdead);
        buffer_fill(&outs[i], 300 + 10 * i + rank->rank);
    }
    void *graph = capture_exchange(&outs[0], &ins[0]);
    rank_barrier(rank);
    for (int round = 0; round < 10; round++) {
        replay_or_post(&outs[0], &ins[0], graph);
        replay_or_post(&outs[0], &ins[0], graph);
        post_exchange(&outs[1], &ins[1]);
    }
    CHECK_OK(byway_batch_wait(rank->batch));
    rank_barrier(rank);
    for (int i = 0; i < 2; i++)
        buffer_check(&ins[i], 300 + 10 * i + rank->peer);
    finish(&outs[0], &ins[0], graph);
    buffer_free(&outs[1]);
    buffer_free(&ins[1]);
}
