/*
 * Transfers are cancelled, time out and lose their keys, while their processes are stopped and
 * killed and their networks fail.
 *
 *     chaos hosts|loopback|rails FIRST [LAST]
 *
 * A seed fixes the plot but not the timing. With `hosts`, ranks 2 and 3 are on a second host, and
 * connections may be reset; `rails` needs scripts/softroce-vm. A simulated machine must have two
 * GPUs of each of its vendors. If TEST_PLUGIN names the test plug-in, some seeds use it.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tests/agent/flow.h"
#include "tests/rdma/rails.h"
#include "tests/support/hosts.h"
#include "tests/support/regroup.h"

#define SHORT_PEER (has_rails ? 10 : 2) /* seconds */
#define ADD(...) bw_text_append(settings, sizeof settings, __VA_ARGS__)

static const char *const trouble_names[] = {"no trouble", "pauses", "a long stop",
                                            "a kill",     "resets", "flaps"};
static bool has_hosts, has_rails, can_reset;
static char settings[1024];
static uint64_t state;
static unsigned whole, midway, lost;

static int below(int limit)
{
    return (int)draw(&state, limit);
}

/* Mostly one vendor's, so that pairs share a GPU or map each other's. */
static void draw_gpus(int ranks)
{
    const char *machine = getenv("BWSIM_GPUS");
    int vendors = 1;
    if (!machine)
        return;
    for (; *machine; machine++)
        vendors += *machine == ',';
    int vendor = below(vendors);
    ADD(" TEST_GPUS=");
    for (int rank = 0; rank < ranks; rank++) {
        int own = below(8) ? vendor : below(vendors);
        ADD("%d,", 2 * own + below(2));
    }
}

static void draw_network(void)
{
    const char *plugin = getenv("TEST_PLUGIN");
    int way = below(8);
    if (has_rails) {
        ADD(" BYWAY_PATHS=%s", way < 4 ? "rdma" : "rdma,tcp");
        return;
    }
    ADD(" NCCL_IB_DISABLE=1");
    bool is_plugged = way == 0 && plugin && plot->trouble != RESETS;
    ADD(" NCCL_NET_PLUGIN=%s", is_plugged ? plugin : "none");
    if (is_plugged)
        ADD(" BYWAY_PATHS=rdma NCCL_NET=test");
    else if (way == 1 || plot->trouble == RESETS)
        ADD(" BYWAY_PATHS=tcp");
    else if (way == 2)
        ADD(" BYWAY_PATHS=staged,tcp");
}

static void draw_flow(struct flow *flow, int ranks)
{
    static const char *const mixes[] = {"d", "d", "d", "d", "dd", "dd", "h", "dh"};
    flow->ranks[LOCAL] = below(ranks);
    flow->ranks[REMOTE] = (flow->ranks[LOCAL] + 1 + below(ranks - 1)) % ranks;
    for (enum side side = LOCAL; side <= REMOTE; side++)
        snprintf(flow->memory[side], sizeof flow->memory[side], "%s", mixes[below(8)]);
}

static struct job_options draw_plot(uint64_t seed)
{
    static const enum trouble troubles[] = {PAUSES, KILL,   NO_TROUBLE, PAUSES,
                                            RESETS, PAUSES, KILL,       LONG_STOP};
    state = seed;
    settings[0] = '\0';
    *plot = (struct plot){seed, .trouble = troubles[seed % BW_COUNT(troubles)]};
    if (has_rails && (plot->trouble == RESETS || plot->trouble == NO_TROUBLE))
        plot->trouble = FLAPS;
    else if (plot->trouble == RESETS && !can_reset)
        plot->trouble = PAUSES;
    struct job_options options = {.environment = settings};
    options.ranks = has_rails || below(2) ? 2 : 3 + below(2);
    options.gpu = below(6);
    options.without_gpu = !below(8);
    options.before = has_rails ? take_rail_ends : has_hosts ? hosts_enter : NULL;
    plot->bytes = has_rails || below(2) ? 200003 : 1200007;
    plot->flow_count = has_rails ? 2 : options.ranks;
    for (size_t i = 0; i < plot->flow_count; i++)
        draw_flow(&plot->flows[i], options.ranks);
    plot->victim = plot->flows[0].ranks[below(2)];
    draw_gpus(options.ranks);
    draw_network();
    if (plot->trouble == LONG_STOP)
        ADD(" BYWAY_TIMEOUT_PEER=%d", SHORT_PEER);
    if (has_rails)
        ADD(" BYWAY_TIMEOUT_STALL=300");
    return options;
}

/* Until just after a post. False if the ranks have made their last. */
static bool await_posts(struct job *job, unsigned more)
{
    unsigned all = LEASES * (unsigned)plot->flow_count;
    unsigned goal = plot->posts + more;
    if (goal >= all)
        return false;
    for (bw_time deadline = bw_after(600 * BW_SECOND); plot->posts < goal;) {
        assert_true(bw_now() < deadline && !job_said(job, ": failed: "));
        pass_time(300 * BW_US);
    }
    pass_time(below(1000) * BW_US);
    return true;
}

static void strike(struct job *job)
{
    if (plot->trouble == NO_TROUBLE || !await_posts(job, below(LEASES)))
        return;
    plot->struck = true;
    if (plot->trouble == KILL) {
        job_signal(job, plot->victim, SIGKILL);
        return;
    }
    do {
        if (plot->trouble == RESETS) {
            hosts_run(plot->victim, HOSTS_RESET);
        } else if (plot->trouble == FLAPS) {
            int rail = below(2);
            enum cut cut = below(2);
            rail_cut(rail, cut);
            pass_time(below(2000) * BW_MS);
            rail_mend(rail, cut);
        } else {
            bool is_long = plot->trouble == LONG_STOP;
            int rank = is_long ? plot->victim : plot->flows[0].ranks[below(2)];
            job_signal(job, rank, SIGSTOP);
            pass_time(is_long ? SHORT_PEER * BW_SECOND * 5 / 4 : below(50) * BW_MS);
            job_signal(job, rank, SIGCONT);
        }
    } while (plot->trouble != LONG_STOP && await_posts(job, 1 + below(6)));
}

static void run_seed(void **seed)
{
    struct job_options options = draw_plot((uintptr_t)*seed);
    char paths[64] = "";
    print_message("%d ranks, %s, %s for rank %d;%s\n", options.ranks,
                  options.gpu ? "GPUs" : "no GPUs", trouble_names[plot->trouble], plot->victim,
                  settings);
    struct job *job = agents_start(&options);
    job_run(job, EVERY_RANK, flows_prepare);
    job_begin(job, EVERY_RANK, flows_play);
    strike(job);
    job_finish(job, EVERY_RANK);
    pass_time(20 * BW_MS);
    job_run(job, EVERY_RANK, flows_check);
    agents_end(job);
    job_forget(job);
    for (byway_path path = 0; path <= BYWAY_PATH_TCP; path++)
        if (plot->paths >> path & 1)
            bw_text_append(paths, sizeof paths, " %s", byway_path_name(path));
    print_message("%u transfers succeeded, %u stopped midway and %u lost their peer, over%s\n",
                  plot->whole, plot->midway, plot->lost, paths);
    whole += plot->whole;
    midway += plot->midway;
    lost += plot->lost;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    uintptr_t first = strtoul(argv[2], NULL, 10);
    uintptr_t last = strtoul(argv[argc - 1], NULL, 10);
    has_hosts = !strcmp(argv[1], "hosts");
    has_rails = !strcmp(argv[1], "rails");
    if (first > last || last - first >= 10000)
        return 2;
    if (!machine_has_gpu() || (has_hosts && !hosts_make(2)))
        return SKIPPED;
    can_reset = has_hosts && hosts_can_reset();
    plot = shared_memory(sizeof *plot);
    static struct CMUnitTest tests[10000];
    static char names[BW_COUNT(tests)][32];
    size_t count = 0;
    for (uintptr_t seed = first; seed <= last; seed++, count++) {
        snprintf(names[count], sizeof names[count], "seed %" PRIuPTR, seed);
        tests[count] =
            (struct CMUnitTest){names[count], run_seed, NULL, rails_teardown, (void *)seed};
    }
    int failed = _cmocka_run_group_tests("chaos", tests, count, NULL, NULL);
    printf("In all, %u transfers succeeded, %u stopped midway and %u lost their peer\n", whole,
           midway, lost);
    return failed != 0;
}
