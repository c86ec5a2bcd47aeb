/*
 * Usage: chaos [--rdma] [--nccl] [--jobs N] FIRST [LAST]
 *
 * Runs the plot of each seed, several at a time, and shows the output of those that fail, or of a
 * single seed. A seed fixes the plot but not the timing. --rdma needs scripts/softroce-vm,
 * and --nccl a build with the option `nccl`.
 */
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/chaos/plot.h"
#include "tests/support/folder.h"

#define MOST_JOBS 64

/* A seed of many ranks takes several jobs' room, or a few such would starve the others. */
#define RANKS_PER_JOB 3

static struct run {
    uint64_t seed;
    pid_t pid;
    int output;
    char folder[32];
    int ranks;
} runs[MOST_JOBS];

static char folder[PATH_MAX]; /* of this program */
static bool rdma;
static bool nccl;
static bool show_all;
static unsigned right, named, skipped, failed;

static _Noreturn void become_seed(const struct run *run)
{
    static struct plot plot;
    char build[PATH_MAX];
    char program[PATH_MAX];
    char *words[32] = {SIMULATE, "--build", build, "--cache", (char *)run->folder};
    char seed[24];
    size_t count = 5;
    plot_draw(&plot, run->seed, rdma, nccl);
    for (char *rest = plot.machine, *word; (word = strtok_r(rest, " ", &rest));)
        words[count++] = word;
    char **command = plot.job.gpu ? words : words + count;
    snprintf(seed, sizeof seed, "%" PRIu64, run->seed);
    snprintf(build, sizeof build, "%s/../..", folder);
    snprintf(program, sizeof program, "%s/one_seed%s", folder, nccl ? "_nccl" : "");
    words[count++] = program;
    words[count++] = seed;
    words[count] = rdma ? "rdma" : NULL;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(run->output, STDOUT_FILENO);
    dup2(run->output, STDERR_FILENO);
    setenv("BYWAY_CACHE_DIR", run->folder, 1);
    execv(command[0], command);
    perror(command[0]);
    _exit(1);
}

static void start(struct run *run, uint64_t seed, int ranks)
{
    *run = (struct run){seed, 0, memfd_create("output", MFD_CLOEXEC), "/tmp/byway-chaos.XXXXXX",
                        ranks};
    fflush(NULL);
    if (fcntl(run->output, F_SETFL, O_APPEND) || !mkdtemp(run->folder) || (run->pid = fork()) < 0) {
        perror("chaos: cannot start a seed");
        exit(1);
    }
    if (!run->pid)
        become_seed(run);
}

static void finish(struct run *run, int status)
{
    static char text[1 << 18];
    ssize_t length = pread(run->output, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    bool skips = status == W_EXITCODE(SKIPPED, 0);
    bool fails = status && !skips;
    bool has_errors = strstr(text, "outcome: named errors");
    skipped += skips;
    failed += fails;
    named += !status && has_errors;
    right += !status && !has_errors;
    if (status || show_all)
        fputs(text, stdout);
    if (fails)
        printf("FAILED: seed %" PRIu64 ". To run it again: chaos %s%s%" PRIu64 "\n\n", run->seed,
               rdma ? "--rdma " : "", nccl ? "--nccl " : "", run->seed);
    close(run->output);
    remove_folder(run->folder, 0);
    run->pid = 0;
}

static void run_seeds(uint64_t next, uint64_t last, unsigned long jobs)
{
    static struct plot plot;
    for (int ranks = 0;;) {
        for (struct run *run = runs; run < runs + jobs && next <= last; run++) {
            plot_draw(&plot, next, rdma, nccl);
            if (run->pid || (ranks && ranks + plot.job.ranks > RANKS_PER_JOB * (int)jobs))
                continue;
            start(run, next++, plot.job.ranks);
            ranks += run->ranks;
        }
        int status;
        pid_t pid = wait(&status);
        if (pid < 0)
            return;
        for (struct run *run = runs; run < runs + jobs; run++) {
            if (run->pid != pid)
                continue;
            ranks -= run->ranks;
            finish(run, status);
        }
    }
}

static int bad_usage(void)
{
    fputs("usage: chaos [--rdma] [--nccl] [--jobs N] FIRST [LAST]\n", stderr);
    return 2;
}

static bool read_number(const char *text, unsigned long *number)
{
    char *end = NULL;
    *number = strtoul(text, &end, 10);
    return end != text && !*end && *number < UINT32_MAX;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"rdma", 0, NULL, 'r'}, {"nccl", 0, NULL, 'n'}, {"jobs", 1, NULL, 'j'}, {0}};
    unsigned long jobs = 8;
    unsigned long first = 0;
    unsigned long last = 0;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        rdma |= option == 'r';
        nccl |= option == 'n';
        if (option != 'r' && option != 'n' && (option != 'j' || !read_number(optarg, &jobs)))
            return bad_usage();
    }
    if (optind == argc || argc - optind > 2 || !read_number(argv[optind], &first) ||
        !read_number(argv[argc - 1], &last) || first > last || !jobs || jobs > MOST_JOBS)
        return bad_usage();
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0)
        return 1;
    dirname(folder);
    show_all = first == last;
    bw_time begun = bw_now();
    run_seeds(first, last, rdma ? 1 : jobs); /* the rails are shared */
    printf("%u seeds ended in right data, %u in named errors, %u were skipped and %u failed\n",
           right, named, skipped, failed);
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    printf("They took %.0f s, and %ld s of CPU\n", bw_seconds(bw_now() - begun),
           usage.ru_utime.tv_sec + usage.ru_stime.tv_sec);
    return failed != 0;
}
