#include "tests/chaos/plot.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tests/collectives/act.h"

/* In seconds. A deadline is short only where the mischief leaves no other way out. */
#define LONG 100
#define SHORT 1.5

/* A seed's remainder gives its scale, so that a short range of seeds has its share of each. */
enum scale {
    SMALL,
    LONG_MESSAGES, /* between few ranks, whose rings are the largest */
    MANY_RANKS,    /* whose rings over a network are the smallest, and long messages too */
};

#define MANY 18
#define LARGEST_RING (4 * BW_MIB)
#define SMALLEST_RING (256 * BW_KIB)

static uint64_t drawn;
static enum scale scale;

static int below(int limit)
{
    return (int)(scramble(drawn++) % limit);
}

static bool one_in(int count)
{
    return below(count) == 0;
}

/* Each power of two is as likely as the next. */
static int up_to_bits(int bits)
{
    int least = 1 << below(bits);
    return least + below(least);
}

#define ONE_OF(type, ...) \
    ((type[]){__VA_ARGS__}[below(sizeof((type[]){__VA_ARGS__}) / sizeof(type))])
#define ADD(text, ...) bw_text_append(text, sizeof(text), __VA_ARGS__)

static const char *mischief_name(enum mischief mischief)
{
    static const char *const names[] = {
        [NOTHING] = "nothing",
        [PAUSE] = "a pause",
        [SUSPEND] = "a suspension",
        [FLAP] = "flaps",
        [RESET] = "resets",
        [CUT_ONE_RAIL] = "a cut rail",
        [KILL] = "a kill",
        [STOP_THEN_KILL] = "a stop and a kill",
        [STOP_THEN_CONTINUE] = "a long stop",
        [ABORT] = "an abort",
        [LEAVE] = "leaving early",
        [REFUSE_HOST] = "refused requests",
        [NO_DESCRIPTORS] = "no descriptors",
        [CUT_EVERY_RAIL] = "every rail cut",
        [REFUSE_DEVICE] = "refused GPU memory",
        [LATE_HANG] = "a late hang",
        [PARTITION] = "a partition",
    };
    return names[mischief];
}

static enum mischief draw_kind(const struct plot *plot)
{
    if (plot->rdma)
        return ONE_OF(enum mischief, CUT_ONE_RAIL, FLAP, FLAP, CUT_EVERY_RAIL, KILL, REFUSE_HOST,
                      STOP_THEN_CONTINUE, ABORT, NO_DESCRIPTORS);
    if (scale != SMALL)
        return ONE_OF(enum mischief, PAUSE, FLAP, RESET, RESET, KILL, KILL, KILL, KILL,
                      STOP_THEN_KILL, ABORT, ABORT, ABORT, LEAVE, REFUSE_HOST,
                      scale == MANY_RANKS ? NOTHING : LATE_HANG);
    return ONE_OF(enum mischief, NOTHING, NOTHING, PAUSE, PAUSE, SUSPEND, FLAP, FLAP, RESET, RESET,
                  KILL, KILL, KILL, KILL, STOP_THEN_KILL, STOP_THEN_CONTINUE, ABORT, ABORT, LEAVE,
                  REFUSE_HOST, REFUSE_HOST, REFUSE_HOST, REFUSE_HOST, NO_DESCRIPTORS,
                  NO_DESCRIPTORS, REFUSE_DEVICE, LATE_HANG);
}

static int draw_ranks(const struct plot *plot)
{
    if (plot->rdma)
        return 2 + one_in(4);
    if (scale == MANY_RANKS)
        return MANY + below(PLOT_RANKS - MANY + 1);
    if (scale == LONG_MESSAGES)
        return 2 + one_in(3);
    if (plot->nccl || plot->mischief >= REFUSE_DEVICE)
        return ONE_OF(int, 2, 2, 2, 3, 3, 4);
    return ONE_OF(int, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7);
}

static void draw_moment(struct plot *plot)
{
    bool needs_group = plot->mischief == ABORT || plot->mischief == LEAVE ||
                       plot->mischief == SUSPEND || strikes_network(plot->mischief) ||
                       plot->mischief == CUT_ONE_RAIL || plot->mischief == CUT_EVERY_RAIL;
    plot->in_flight = scale != SMALL || one_in(3);
    needs_group |= plot->in_flight;
    plot->victim = below(plot->job.ranks);
    plot->step = !needs_group && one_in(4) ? 0 : 1 + below(plot->length - 2);
    plot->requests = plot->step ? up_to_bits(plot->in_flight ? 3 : 7) : 1 + below(120);
    if (plot->mischief != REFUSE_HOST && (needs_group || !one_in(3)))
        plot->delay = scale != SMALL ? (up_to_bits(10) << 7) * BW_US
                                     : up_to_bits(plot->step ? 14 : 17) * BW_US;
    bool is_long = plot->mischief == SUSPEND || (plot->mischief == FLAP && one_in(4));
    plot->duration = is_long ? (bw_time)(3.5 * SHORT * BW_SECOND) : up_to_bits(11) * BW_MS;
    plot->outage = below(plot->rdma ? REJECTED : REJECTED + 1);
    if (strikes_network(plot->mischief))
        plot->amount = is_long ? 1 : 1 + below(plot->mischief == FLAP ? 3 : 8);
    else
        plot->amount =
            plot->mischief == NO_DESCRIPTORS ? up_to_bits(4) - 1 : ONE_OF(int, 1, 1, 1, 3, 1000000);
}

static void break_links(struct plot *plot, int gpus)
{
    int a = below(gpus);
    int b = (a + 1 + below(gpus - 1)) % gpus;
    if (plot->mischief == LATE_HANG) {
        /* The probe would move more than that. */
        ADD(plot->machine, " --fault late-hang:%d-%d --hang-after %d", a, b, up_to_bits(10) << 12);
        ADD(plot->environment, " BYWAY_PROBE=never");
    } else if (scale != MANY_RANKS && one_in(3)) {
        const char *kind = ONE_OF(const char *, "drop", "one-way", "no-read", "corrupt", "hang",
                                  "no-ipc", "no-enable", "no-peer");
        ADD(plot->machine, " --fault %s:%d-%d", kind, a, b);
        plot->options.timeouts.probe = strcmp(kind, "hang") ? LONG : SHORT;
    } else if (scale == MANY_RANKS || !one_in(3)) {
        ADD(plot->environment, " BYWAY_PROBE=never");
    }
}

static void draw_gpus(struct plot *plot)
{
    const char *vendor = ONE_OF(const char *, "nvidia", "nvidia", "amd", THIRD_VENDOR);
    bool hangs = plot->mischief == LATE_HANG;
    int gpus = !hangs && one_in(3) ? 1 + below(2) : (int)bw_min(plot->job.ranks, 8);
    if (plot->nccl)
        vendor = "nvidia";
    /* Threads that share a GPU need a hardware queue for each stream of each of their groups. */
    plot->shares_queues = plot->job.threads && gpus < plot->job.ranks;
    if (plot->shares_queues) {
        vendor = "nvidia";
        gpus = (plot->job.ranks + 1) / 2;
        ADD(plot->environment, " CUDA_DEVICE_MAX_CONNECTIONS=32");
    }
    plot->job.gpu = true;
    if (!plot->nccl && scale == MANY_RANKS && !one_in(3))
        plot->job.without_gpu = plot->job.ranks - 2 - below(6);
    else
        plot->job.without_gpu = !plot->nccl && !hangs && one_in(8);
    if (plot->mischief < REFUSE_DEVICE && !plot->nccl && !plot->shares_queues && gpus > 1 &&
        one_in(8))
        ADD(plot->machine, "--gpus nvidia:%d,%s:1", gpus - 1,
            ONE_OF(const char *, "amd", THIRD_VENDOR));
    else
        ADD(plot->machine, "--gpus %s:%d", vendor, gpus);
    ADD(plot->machine, " --link %s", ONE_OF(const char *, "pcie", "direct"));
    if (gpus > 1)
        break_links(plot, gpus);
    if (plot->mischief == REFUSE_DEVICE) {
        bool pinning = one_in(2);
        int owners = pinning && !strcmp(vendor, "intel") ? 1 : gpus; /* see docs/simulator.md */
        int gpu = plot->victim % owners;
        /* The ranks' own buffers come first. */
        int own = plot->job.threads ? (plot->job.ranks + owners - 1) / owners : 1;
        own += strcmp(vendor, "nvidia") != 0; /* and what opening a GPU takes */
        ADD(plot->machine, " --fault %s:%d-%d --grants %d", pinning ? "no-pinning" : "no-memory",
            gpu, gpu, own + up_to_bits(pinning ? 4 : 2) - 1);
    }
}

static void draw_job(struct plot *plot)
{
    bool rdma = plot->rdma;
    enum mischief mischief = plot->mischief;
    bool needs_gpus = mischief >= REFUSE_DEVICE || plot->nccl || scale != SMALL;
    bool needs_processes = mischief == PAUSE || mischief == SUSPEND || strikes_network(mischief) ||
                           (mischief >= KILL && mischief < ABORT);
    const char *paths = ONE_OF(const char *, "p2p,ipc,staged,tcp", "p2p,ipc,staged,tcp",
                               "p2p,ipc,staged,tcp", "staged", "tcp", "tcp", "p2p,ipc,tcp");
    if ((scale != SMALL && one_in(2)) || (strikes_network(mischief) && !strstr(paths, "tcp")))
        paths = "tcp";
    plot->job.threads = !rdma && !needs_processes && scale != MANY_RANKS && one_in(4);
    ADD(plot->environment, "BYWAY_PATHS=%s",
        rdma ? "rdma,tcp" : (mischief == LATE_HANG ? "p2p,staged,tcp" : paths));
    if (needs_gpus || (plot->job.ranks <= 4 && !one_in(4)))
        draw_gpus(plot);
    if (!rdma && !plot->job.threads && plot->job.ranks > 2 && strstr(paths, "tcp") &&
        one_in(scale == MANY_RANKS ? 2 : 5))
        plot->host_size = scale == MANY_RANKS ? 4 : 2;
    if (!rdma && strikes_network(mischief) && !plot->host_size)
        plot->host_size = scale == MANY_RANKS ? 4 : 1 + (plot->job.ranks > 2);
    plot->socket_folder = !plot->host_size && one_in(6);
    plot->hooks = !plot->nccl && one_in(3);
    plot->nan_check = one_in(6);
    if (plot->nan_check)
        ADD(plot->environment, " BYWAY_NAN_CHECK=1");
}

static void shorten_deadlines(struct plot *plot)
{
    enum mischief mischief = plot->mischief;
    double brief = scale == SMALL ? SHORT : 3 * SHORT;
    /* Nobody can know of a rank that ends before it has arrived. */
    if (mischief >= KILL)
        plot->options.timeouts.connect = (scale == MANY_RANKS ? 4 : 2) * brief;
    if (mischief == FLAP && !plot->rdma) /* an outage is no stall */
        plot->options.timeouts.stall = 3 * SHORT;
    if (mischief == SUSPEND)
        plot->options.timeouts.peer = plot->options.timeouts.stall = 3 * SHORT;
    if (mischief == STOP_THEN_KILL || mischief == STOP_THEN_CONTINUE)
        plot->options.timeouts.peer = brief;
    if (mischief == STOP_THEN_KILL || mischief == STOP_THEN_CONTINUE || mischief == LATE_HANG) {
        plot->options.timeouts.stall = brief;
        plot->options.timeouts.probe = brief;
    }
}

/* NCCL's calls take no deadlines. */
static void draw_for_nccl(struct plot *plot)
{
    const byway_group_options *options = &plot->options;
    ADD(plot->environment,
        " BYWAY_TIMEOUT_CONNECT=%g BYWAY_TIMEOUT_PROBE=%g BYWAY_TIMEOUT_STALL=%g "
        "BYWAY_TIMEOUT_PEER=%g BYWAY_TIMEOUT_OPERATION=%g BYWAY_TIMEOUT_UNNOTICED=%d",
        options->timeouts.connect, options->timeouts.probe, options->timeouts.stall,
        options->timeouts.peer, options->timeouts.operation, LONG);
    plot->ending = below(3);
    /* One thread's abort would release another's streams; and a failed join leaves its id open. */
    if (plot->ending == SHRINK_AT_ONCE ? plot->job.threads : plot->mischief >= REFUSE_DEVICE)
        plot->ending = ABORT_AND_SHRINK;
}

/* The first ranks lead a recovery, so they are struck more often. */
static int draw_second_victim(const struct plot *plot)
{
    return below(one_in(2) ? 2 : plot->job.ranks);
}

static void draw_recovery(struct plot *plot)
{
    if (plot->mischief >= REFUSE_DEVICE || one_in(4))
        return;
    plot->ending = RECOVER;
    if (plot->job.threads || plot->rdma)
        return;
    plot->second.mischief = ONE_OF(enum mischief, NOTHING, PAUSE, KILL, KILL, KILL, KILL,
                                   STOP_THEN_CONTINUE, REFUSE_HOST);
    if (plot->host_size && !one_in(3))
        plot->second.mischief = ONE_OF(enum mischief, PARTITION, PARTITION, FLAP, RESET);
    plot->second.victims[0] = draw_second_victim(plot);
    plot->second.victims[1] = one_in(2) ? draw_second_victim(plot) : -1;
    plot->second.delay = one_in(2) ? up_to_bits(10) * 100 * BW_US : 0;
    plot->second.requests = one_in(2) ? up_to_bits(9) : 1 + below(60 * plot->job.ranks);
    plot->second.amount = 1 + below(3);
    plot->second.duration = up_to_bits(11) * BW_MS;
    plot->second.peer_timeout = (scale == MANY_RANKS ? 6 : 3) * SHORT;
}

static byway_operation draw_collective(const struct plot *plot)
{
    for (;;) {
        byway_operation operation = BYWAY_ALL_REDUCE + below(10);
        if (!plot->nccl || (operation != BYWAY_ALL_TO_ALL_UNEVEN && operation != BYWAY_BARRIER))
            return operation;
    }
}

static struct step draw_step(const struct plot *plot, enum step_kind kind)
{
    struct step step = {.kind = kind, .derived = one_in(2)};
    step.on_device = plot->nccl || !one_in(4);
    step.acts = 1 + below(STEP_ACTS);
    step.beside = kind == GRAPH && step.acts > 1 && !one_in(3);
    step.lot = scramble(drawn++);
    for (int k = 0; k < step.acts; k++) {
        bool sends = one_in(3) && !(step.beside && k == step.acts - 1);
        step.operations[k] = sends ? BYWAY_SEND : draw_collective(plot);
        step.bytes[k] =
            one_in(10) && scale != MANY_RANKS ? BW_MIB + below(BW_MIB) : (size_t)up_to_bits(19) - 1;
    }
    return step;
}

static enum step_kind draw_step_kind(bool may_regroup)
{
    if (may_regroup && one_in(6))
        return ONE_OF(enum step_kind, SPLIT, SHRINK, SHRINK_AND_GROW);
    return ONE_OF(enum step_kind, PLAIN, PLAIN, PLAIN, BATCH, BATCH, GRAPH, GRAPH, REGISTER);
}

static byway_operation draw_long_collective(const struct plot *plot)
{
    byway_operation operation = draw_collective(plot);
    return operation == BYWAY_BARRIER ? BYWAY_ALL_REDUCE : operation;
}

static size_t long_bytes(size_t ring, int least_rings, int most_rings)
{
    return least_rings * ring + below((int)ring * (most_rings - least_rings));
}

/* The step in which every rank has operations in flight when the mischief strikes. */
static struct step draw_struck_step(const struct plot *plot)
{
    struct step step = draw_step(plot, ONE_OF(enum step_kind, PLAIN, BATCH, GRAPH));
    step.derived = false;
    if (scale == SMALL)
        return step;
    step.on_device |= !one_in(4);
    if (scale == LONG_MESSAGES) {
        step.operations[0] = one_in(2) ? BYWAY_SEND : draw_long_collective(plot);
        step.bytes[0] = long_bytes(LARGEST_RING, 3, plot->rdma ? 4 : 10);
        return step;
    }
    int send = step.beside ? 0 : below(2);
    step.acts = 2;
    step.operations[send] = BYWAY_SEND;
    step.operations[!send] = draw_long_collective(plot);
    for (int k = 0; k < step.acts; k++)
        step.bytes[k] = long_bytes(SMALLEST_RING, 18, 28);
    return step;
}

size_t act_room(byway_operation operation, size_t bytes)
{
    return bw_round_up(ARENA_FOR(operation <= BYWAY_RECV ? bytes / 2 : bytes), 256);
}

static void draw_steps(struct plot *plot)
{
    /* A rendezvous is not resumed. */
    bool may_regroup = !plot->shares_queues && !strikes_network(plot->mischief);
    for (int k = 1; k < (int)BW_COUNT(plot->steps); k++) {
        struct step *step = &plot->steps[k];
        if (k >= plot->length && k < PLOT_STEPS)
            continue;
        *step = plot->in_flight && k == plot->step
                    ? draw_struck_step(plot)
                    : draw_step(plot, draw_step_kind(k < PLOT_STEPS && may_regroup));
        size_t room = 0;
        for (int i = 0; i < step->acts; i++)
            room += (1 + (step->operations[i] == BYWAY_SEND)) *
                    act_room(step->operations[i], step->bytes[i]);
        plot->room = bw_max(plot->room, room);
    }
}

static enum scale scale_of(uint64_t seed, bool rdma)
{
    if (rdma) /* the guest is too slow for many ranks */
        return seed % 4 ? SMALL : LONG_MESSAGES;
    if (seed % 8)
        return SMALL;
    return seed % 16 ? LONG_MESSAGES : MANY_RANKS;
}

void plot_draw(struct plot *plot, uint64_t seed, bool rdma, bool nccl)
{
    drawn = seed << 16;
    scale = scale_of(seed, rdma);
    *plot = (struct plot){seed, rdma, nccl, .options.timeouts = {LONG, LONG, LONG, LONG, LONG}};
    plot->length = scale == SMALL ? PLOT_STEPS : 4;
    plot->mischief = draw_kind(plot);
    plot->job.ranks = draw_ranks(plot);
    plot->job.environment = plot->environment;
    draw_moment(plot);
    draw_job(plot);
    shorten_deadlines(plot);
    if (nccl)
        draw_for_nccl(plot);
    else
        draw_recovery(plot);
    draw_steps(plot);
}

void plot_print(const struct plot *plot)
{
    static const char *const kinds[] = {"plain", "batch",  "graph",          "register",
                                        "split", "shrink", "shrink and grow"};
    static const char *const endings[] = {"abort and shrink", "shrink at once", "abort and join",
                                          "recover"};
    static const char *const outages[] = {"drops packets", "takes the link down",
                                          "rejects packets"};
    const struct job_options *job = &plot->job;
    printf("seed %" PRIu64 ": %d %s, %d without a GPU, host size %d, %s%s%s\n", plot->seed,
           job->ranks, job->threads ? "threads" : "processes",
           job->gpu ? job->without_gpu : job->ranks, plot->host_size, plot->environment,
           plot->hooks ? ", hooks" : "", plot->socket_folder ? ", a socket folder" : "");
    printf("%s for rank %d in step %d%s, after %.6f s or %u requests, amount %u; then %s\n",
           mischief_name(plot->mischief), plot->victim, plot->step,
           plot->in_flight ? ", in flight" : "", bw_seconds(plot->delay), plot->requests,
           plot->amount, endings[plot->ending]);
    if (plot->mischief == FLAP)
        printf("each lasts %.3f s, and %s\n", bw_seconds(plot->duration), outages[plot->outage]);
    if (plot->second.mischief)
        printf("during that, %s for ranks %d and %d, after %.6f s or %u requests\n",
               mischief_name(plot->second.mischief), plot->second.victims[0],
               plot->second.victims[1], bw_seconds(plot->second.delay), plot->second.requests);
    if (plot->second.mischief == FLAP)
        printf("that lasts %.3f s, and %s\n", bw_seconds(plot->second.duration),
               outages[plot->outage]);
    for (int k = 1; k < (int)BW_COUNT(plot->steps); k++) {
        const struct step *step = &plot->steps[k];
        if (!step->acts)
            continue;
        printf("step %d: %s%s%s%s", k, kinds[step->kind], step->derived ? ", derived" : "",
               step->on_device ? "" : ", host memory", step->beside ? ", two streams" : "");
        for (int i = 0; step->kind <= GRAPH && i < step->acts; i++)
            printf(", %s %zu", byway_operation_name(step->operations[i]), step->bytes[i]);
        putchar('\n');
    }
}
