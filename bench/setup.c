/*
 * byway-bench-setup [RANKS]...: what forming a group over `tcp` costs each rank, as the group
 * grows. Every rank is a process of this machine. Each then sends round a ring, to show that it
 * works. Then every eighth rank is killed, rank 0 among them, and the rest recover.
 */
#include <byway/byway.h>
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/deadline.h"
#include "base/util.h"
#include "config/values.h"

#define ROUNDS 5

/* The target for memory. */
#define TARGET_RANKS 1024
#define TARGET_KIB 4096

/* The target for a recovery. */
#define RECOVERY_RANKS 64
#define RECOVERY_TARGET_MS 2000

enum figure {
    CPU_MS,
    MEMORY_KIB,
    DESCRIPTORS,
    RECOVERY_MS,
    FIGURES,
};

struct cost {
    double of[FIGURES];
};

static void check(byway_status status)
{
    if (status != BYWAY_OK) {
        fprintf(stderr, "byway-bench-setup: %s\n", byway_last_error());
        _exit(1);
    }
}

/* Pages of libraries are left out: all ranks share them. */
static double resident_kib(void)
{
    FILE *file = fopen("/proc/self/status", "re");
    double kib = 0;
    for (char line[128]; file && fgets(line, sizeof line, file);)
        if (!strncmp(line, "RssAnon:", 8) || !strncmp(line, "RssShmem:", 9))
            kib += strtod(strchr(line, ':') + 1, NULL);
    if (file)
        fclose(file);
    return kib;
}

static struct cost so_far(void)
{
    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    struct cost cost = {{(double)cpu.tv_sec * 1e3 + (double)cpu.tv_nsec / 1e6, resident_kib()}};
    DIR *folder = opendir("/proc/self/fd");
    while (folder && readdir(folder))
        cost.of[DESCRIPTORS]++;
    if (folder)
        closedir(folder);
    return cost;
}

static bool is_killed(int rank)
{
    return rank % 8 == 0;
}

static byway_status barrier(byway_group *group)
{
    byway_request request;
    byway_status status = byway_barrier(group, NULL, &request);
    return status == BYWAY_OK ? byway_wait(request) : status;
}

/* From the failure to the new group. */
static double time_recovery(byway_group **group)
{
    byway_group *failed = *group;
    barrier(failed);
    if (is_killed(byway_group_rank(failed)))
        raise(SIGKILL);
    barrier(failed);
    bw_time begun = bw_now();
    check(byway_group_recover(failed, NULL, group));
    double ms = bw_seconds(bw_now() - begun) * 1e3;
    check(barrier(*group));
    byway_group_destroy(failed);
    return ms;
}

static _Noreturn void be_rank(const byway_id *id, int rank, int ranks, struct cost *cost)
{
    byway_group_options options = {sizeof options, id, rank, ranks, BYWAY_GPU_NONE};
    byway_group *group;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct cost before = so_far();
    check(byway_group_create(&options, &group));
    struct cost after = so_far();
    for (int figure = 0; figure < FIGURES; figure++)
        cost->of[figure] = after.of[figure] - before.of[figure];
    int previous = (rank + ranks - 1) % ranks;
    int heard = -1;
    byway_request request;
    check(byway_send(group, &rank, sizeof rank, (rank + 1) % ranks, NULL, NULL));
    check(byway_recv(group, &heard, sizeof heard, previous, NULL, &request));
    check(byway_wait(request));
    cost->of[RECOVERY_MS] = time_recovery(&group);
    check(byway_group_destroy(group));
    _exit(heard != previous);
}

/* Gives the mean over the ranks, and the most that any one paid. */
static void form_group(int ranks, struct cost *mean, struct cost *most)
{
    byway_id id;
    size_t bytes = ranks * sizeof(struct cost);
    struct cost *costs =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(costs == MAP_FAILED ? BYWAY_ERR_NO_MEMORY : byway_id_create(&id));
    int finished = 0;
    for (int rank = 0; rank < ranks; rank++)
        if (fork() == 0)
            be_rank(&id, rank, ranks, &costs[rank]);
    for (int status; wait(&status) > 0;)
        finished += status == 0 || status == SIGKILL;
    if (finished != ranks) {
        fprintf(stderr, "byway-bench-setup: only %d of %d ranks finished\n", finished, ranks);
        exit(1);
    }
    *mean = *most = (struct cost){0};
    for (const struct cost *cost = costs; cost < costs + ranks; cost++) {
        for (int figure = 0; figure < FIGURES; figure++) {
            mean->of[figure] += cost->of[figure] / ranks;
            most->of[figure] =
                cost->of[figure] > most->of[figure] ? cost->of[figure] : most->of[figure];
        }
    }
    munmap(costs, bytes);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(const struct cost rounds[ROUNDS], enum figure figure)
{
    double values[ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        values[round] = rounds[round].of[figure];
    qsort(values, ROUNDS, sizeof *values, compare);
    return values[ROUNDS / 2];
}

static bool report_growth(const char *name, double growth, double limit)
{
    printf("%s per rank grew %.2f x, in a group %.3g x as large: %s\n", name, growth, limit,
           growth <= limit ? "met" : "missed");
    return growth <= limit;
}

int main(int argc, char **argv)
{
    static struct cost means[8][ROUNDS], mosts[8][ROUNDS];
    int sizes[BW_COUNT(means)] = {32, 64, 128, 256};
    int count = argc > 1 ? argc - 1 : 4;
    for (int i = 0; i < argc - 1; i++) {
        if (count > (int)BW_COUNT(sizes) ||
            bw_parse_integer(argv[i + 1], 2, 4096, &sizes[i]) != BYWAY_OK) {
            fputs("Usage: byway-bench-setup [RANKS]...  (up to 8 sizes, each 2 to 4096)\n", stderr);
            return 2;
        }
    }
    setenv("BYWAY_PATHS", "tcp", 1);
    setenv("BYWAY_IFNAME", "lo", 1);
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++)
            form_group(sizes[i], &means[i][round], &mosts[i][round]);
    printf("Set-up over tcp, per rank: mean (most). Medians of %d rounds.\n\n", ROUNDS);
    printf("%5s %18s %18s %14s %20s\n", "ranks", "CPU, ms", "memory, KiB", "descriptors",
           "slowest recovery, ms");
    for (int i = 0; i < count; i++)
        printf("%5d %9.2f (%6.2f) %9.0f (%6.0f) %8.1f (%3.0f) %20.0f\n", sizes[i],
               median(means[i], CPU_MS), median(mosts[i], CPU_MS), median(means[i], MEMORY_KIB),
               median(mosts[i], MEMORY_KIB), median(means[i], DESCRIPTORS),
               median(mosts[i], DESCRIPTORS), median(mosts[i], RECOVERY_MS));
    const struct cost *last = means[count - 1];
    double limit = (double)sizes[count - 1] / sizes[0];
    putchar('\n');
    bool met = report_growth("CPU time", median(last, CPU_MS) / median(means[0], CPU_MS), limit);
    met &= report_growth("Memory", median(last, MEMORY_KIB) / median(means[0], MEMORY_KIB), limit);
    for (int i = 0; i < count; i++) {
        double most = median(mosts[i], MEMORY_KIB);
        double recovery = median(mosts[i], RECOVERY_MS);
        if (sizes[i] == RECOVERY_RANKS) {
            printf("%d ranks recovered in %.0f ms, of %d allowed: %s\n", RECOVERY_RANKS, recovery,
                   RECOVERY_TARGET_MS, recovery < RECOVERY_TARGET_MS ? "met" : "missed");
            met &= recovery < RECOVERY_TARGET_MS;
        }
        if (sizes[i] != TARGET_RANKS)
            continue;
        printf("A rank of %d took at most %.0f KiB, of %d allowed: %s\n", TARGET_RANKS, most,
               TARGET_KIB, most < TARGET_KIB ? "met" : "missed");
        met &= most < TARGET_KIB;
    }
    return !met;
}
