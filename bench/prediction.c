/*
 * Holds predicted times against real runs over links that are slowed to known speeds: by a plug-in
 * that paces each GPU's NIC, and by the kernel's token bucket on each host's interface for tcp.
 *
 *   scripts/simulate --gpus nvidia:10 -- build/bench/byway-bench-prediction [paced | tcp]
 */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/predict/cluster.h"
#include "tests/predict/run.h"

#define TOLERANCE 0.25
#define RUNS 2 /* the fastest counts, since a busy machine only adds time */

struct setting {
    int hosts;
    int gpus;
    bool over_tcp;
    int mbit;
    int latency_ms;
    struct bw_predicted_call calls[9];
};

#define SMALL                    \
    {BYWAY_ALL_REDUCE, BW_KIB},  \
    {                            \
        BYWAY_ALL_GATHER, BW_KIB \
    }
#define LARGE                                                                \
    {BYWAY_ALL_REDUCE, 2 * BW_MIB}, {BYWAY_ALL_GATHER, 256 * BW_KIB},        \
        {BYWAY_REDUCE_SCATTER, 256 * BW_KIB}, {BYWAY_BROADCAST, 2 * BW_MIB}, \
    {                                                                        \
        BYWAY_ALL_TO_ALL, 128 * BW_KIB                                       \
    }

static const struct setting settings[] = {
    {2, 4, false, 8, 250, {SMALL, {BYWAY_ALL_REDUCE, 256 * BW_KIB}, LARGE}},
    {4, 2, false, 8, 250, {SMALL, {BYWAY_ALL_REDUCE, 256 * BW_KIB}, LARGE}},
    {10, 1, false, 8, 150, {SMALL, {BYWAY_ALL_REDUCE, 256 * BW_KIB}, LARGE}},
    {2, 2, true, 8, 0, {LARGE}},
    {3, 1, true, 8, 0, {LARGE}},
};

static const struct setting *setting;
static const char *only;

static void run_shell(const char *command)
{
    if (system(command) != 0)
        exit(1);
}

/* Packets below 128 bytes go first. On so slow a link an acknowledgement would otherwise wait for a
 * long queue of data, and hold up its sender. */
static void limit_interface(const char *name)
{
    char command[640];
    snprintf(command, sizeof command,
             "set -e; PATH=$PATH:/usr/sbin:/sbin; on='dev %s'; most=%dmbit\n"
             "ip link set $on gso_max_segs 1 txqueuelen 10000\n"
             "tc qdisc replace $on root pfifo\n"
             "tc qdisc replace $on root handle 1: htb default 3\n"
             "tc class add $on parent 1: classid 1:1 htb rate $most\n"
             "tc class add $on parent 1:1 classid 1:2 htb rate 1mbit ceil $most prio 0\n"
             "tc class add $on parent 1:1 classid 1:3 htb rate 1mbit ceil $most prio 1\n"
             "tc filter add $on parent 1: protocol ip u32 match u16 0 0xff80 at 2 flowid 1:2",
             name, setting->mbit);
    run_shell(command);
}

/* Some congestion controls send below the link's speed for a good part of a short run. */
static void limit_way_out(int rank)
{
    run_shell("echo reno > /proc/sys/net/ipv4/tcp_congestion_control");
    if (rank % setting->gpus == 0)
        limit_interface("eth1");
}

static struct job *start(void)
{
    char text[32];
    for (int host = 0; setting->over_tcp && host < setting->hosts; host++) {
        snprintf(text, sizeof text, "port%d", host);
        limit_interface(text);
    }
    snprintf(text, sizeof text, "%d", setting->mbit);
    setenv("PACED_MBIT", text, 1);
    snprintf(text, sizeof text, "%d", 1000 * setting->latency_ms);
    setenv("PACED_LATENCY_US", text, 1);
    return run_start(&(struct run_options){setting->hosts, setting->gpus, 4 * BW_MIB,
                                           setting->over_tcp,
                                           setting->over_tcp ? limit_way_out : NULL});
}

/* Gives the predicted time over the measured one. */
static double compare(struct job *job, const struct made_cluster *made,
                      struct bw_predicted_call call)
{
    struct bw_prediction predicted = predict(made, call, BW_PREDICT_EFFORT);
    bw_time least = INT64_MAX;
    run_call(job, call, 0); /* which connects */
    for (int run = 0; run < RUNS; run++)
        least = bw_earlier(least, run_call(job, call, 0).elapsed);
    double ms = 1000 * bw_seconds(least);
    double ratio = predicted.end.us / 1000 / ms;
    printf("%-15s %9" PRIu64 " %12.0f %12.0f %6.2f  %s\n", byway_operation_name(call.operation),
           call.bytes, predicted.end.us / 1000, ms, ratio, predicted.census.algorithm);
    fflush(stdout);
    return ratio;
}

static void times_are_as_predicted(void **state)
{
    (void)state;
    int misses = 0;
    for (setting = settings; setting < settings + BW_COUNT(settings); setting++) {
        if (only && strcmp(only, setting->over_tcp ? "tcp" : "paced") != 0)
            continue;
        struct made_cluster made;
        struct job *job = start();
        cluster_make(&made, setting->hosts, setting->gpus, setting->mbit);
        if (setting->latency_ms)
            made.host.figures[BW_NETWORK_US].value = 1000.0 * setting->latency_ms;
        printf("\n%d hosts of %d, %s of %d Mbit/s and %d ms\n%-15s %9s %12s %12s %6s\n",
               setting->hosts, setting->gpus, setting->over_tcp ? "tcp over links" : "paced NICs",
               setting->mbit, setting->latency_ms, "", "bytes", "predicted ms", "measured ms",
               "ratio");
        for (const struct bw_predicted_call *call = setting->calls; call->operation; call++)
            misses += fabs(compare(job, &made, *call) - 1) > TOLERANCE;
        run_end(job);
        job_forget(job);
        cluster_free(&made);
    }
    printf("\n%d of the predictions are off by more than %.0f%%\n", misses, 100 * TOLERANCE);
    assert_int_equal(misses, 0);
}

/* As a cmocka test, so that a rank that fails is explained. */
int main(int argc, char **argv)
{
    only = argv[1];
    if (argc > 2 || (only && strcmp(only, "tcp") != 0 && strcmp(only, "paced") != 0)) {
        fputs("Usage: byway-bench-prediction [paced | tcp]\n", stderr);
        return 2;
    }
    const struct CMUnitTest tests[] = {JOB_TEST(times_are_as_predicted)};
    return run_prepare() ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
