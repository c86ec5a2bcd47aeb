#include "tests/support/job.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/application/application.h"

/* Only so that a broken build fails and does not hang. No passing test comes near it. */
/* Many ranks in the emulated guest of scripts/softroce-vm can take minutes over one step. */
#define PATIENCE ((getenv("SOFTROCE_VM_RESET") ? 1200 : 240) * BW_SECOND)

struct slot {
    step_fn *step; /* NULL to leave */
    _Atomic uint32_t begun;
    _Atomic uint32_t finished;
    pid_t pid;
    bool absent;
};

/* Shared with the ranks. */
struct job {
    struct job_options options;
    byway_id id;
    pid_t id_holder;
    _Atomic uint32_t has_id;
    int output;
    bool broken;
    pthread_barrier_t barrier;
    struct slot slots[JOB_RANKS];
    struct job *next;
};

static struct job *jobs;

void rank_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: failed: %s\n  last error: %s\n", file, line, what, byway_last_error());
    _exit(1);
}

bool error_says(const char *text)
{
    return strstr(byway_last_error(), text) != NULL;
}

void rank_barrier(struct rank *rank)
{
    pthread_barrier_wait(&rank->job->barrier);
}

void rank_join(struct rank *rank)
{
    CHECK_OK(byway_group_create(&rank->options, &rank->group));
}

static int gpu_for(int rank)
{
    int chosen[JOB_RANKS];
    int count = 0;
    for (char *rest = getenv("TEST_GPUS"); rest && *rest && count < JOB_RANKS; rest += *rest != 0)
        chosen[count++] = (int)strtol(rest, &rest, 10);
    if (count)
        return chosen[rank % count];
    CHECK_OK(bw_gpu_count(&count));
    return rank % count;
}

static void take_gpu(struct rank *rank)
{
    rank->options.gpu = gpu_for(rank->rank);
    CHECK_OK(bw_gpu_open(rank->options.gpu, &rank->device));
    CHECK_OK(rank->device->ops->enter(rank->device));
    CHECK_OK(application_stream(rank->device, &rank->stream));
    rank->on_stream.stream = (byway_stream){rank->device->id.vendor, rank->stream};
}

static void *serve(void *argument)
{
    struct rank *rank = argument;
    struct slot *slot = &rank->job->slots[rank->rank];
    if (rank->job->options.gpu && rank->rank >= rank->job->options.without_gpu)
        take_gpu(rank);
    CHECK_OK(byway_batch_create(&rank->batch));
    for (uint32_t served = 0;; served++) {
        while (slot->begun == served)
            bw_wait_word(&slot->begun, served, bw_after(PATIENCE));
        if (!slot->step)
            break;
        slot->step(rank);
        bw_wake_word(&slot->finished);
    }
    byway_batch_destroy(rank->batch);
    byway_group_destroy(rank->group);
    if (rank->device)
        rank->device->ops->close(rank->device);
    return NULL;
}

static void set_environment(const char *settings)
{
    static char copy[1024];
    snprintf(copy, sizeof copy, "%s", settings ? settings : "");
    for (char *rest = copy, *setting; (setting = strtok_r(rest, " ", &rest));)
        putenv(setting);
}

static _Noreturn void be_ranks(struct job *job, int first, int count)
{
    static struct rank ranks[JOB_RANKS];
    pthread_t threads[JOB_RANKS];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* cmocka's handlers would carry on with the next test, here in the child. */
    for (int number = SIGILL; number <= SIGSEGV; number++)
        signal(number, SIG_DFL);
    dup2(job->output, STDERR_FILENO);
    /* As docs/amd.md asks, where threads may share an AMD GPU. */
    if (job->options.threads)
        setenv("GPU_MAX_HW_QUEUES", "16", 0);
    set_environment(job->options.environment);
    if (job->options.before)
        job->options.before(first);
    for (int i = first; i < first + count; i++) {
        ranks[i] = (struct rank){
            .rank = i,
            .ranks = job->options.ranks,
            .peer = (i ^ 1) < job->options.ranks ? i ^ 1 : i,
            .threads = job->options.threads,
            .options = {sizeof(byway_group_options), &job->id, i, job->options.ranks,
                        BYWAY_GPU_NONE},
            .on_stream = BYWAY_OP_OPTIONS_INIT,
            .job = job,
        };
        CHECK(!pthread_create(&threads[i], NULL, serve, &ranks[i]));
    }
    for (int i = first; i < first + count; i++)
        pthread_join(threads[i], NULL);
    exit(0);
}

/* An id has a thread, and a sanitized process that has threads cannot fork safely. */
static void make_id(struct job *job)
{
    fflush(NULL);
    pid_t pid = fork();
    if (!pid) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        CHECK_OK(byway_id_create(&job->id));
        bw_wake_word(&job->has_id);
        for (;;)
            pause();
    }
    assert_true(pid > 0);
    job->id_holder = pid;
    while (!job->has_id) {
        assert_int_equal(waitpid(pid, NULL, WNOHANG), 0);
        bw_wait_word(&job->has_id, 0, bw_after(20 * BW_MS));
    }
}

struct job *job_start(const struct job_options *options)
{
    struct job *job =
        mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(job != MAP_FAILED);
    *job = (struct job){.options = *options, .output = memfd_create("stderr", 0), .next = jobs};
    jobs = job;
    fcntl(job->output, F_SETFL, O_APPEND);
    setenv("BYWAY_IFNAME", "lo", 0);
    make_id(job);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&job->barrier, &shared, options->ranks);
    fflush(NULL);
    for (int rank = 0; rank < options->ranks; rank++) {
        pid_t pid = options->threads && rank ? job->slots[0].pid : fork();
        if (!pid)
            be_ranks(job, rank, options->threads ? options->ranks : 1);
        assert_true(pid > 0);
        job->slots[rank].pid = pid;
    }
    return job;
}

struct job *job_join(const struct job_options *options)
{
    struct job *job = job_start(options);
    job_run(job, EVERY_RANK, rank_join);
    return job;
}

static bool is_meant(const struct job *job, int meant, int rank)
{
    return (meant == EVERY_RANK || meant == rank) && !job->slots[rank].absent;
}

void job_begin(struct job *job, int meant, step_fn *step)
{
    for (int rank = 0; rank < job->options.ranks; rank++) {
        if (!is_meant(job, meant, rank))
            continue;
        job->slots[rank].step = step;
        bw_wake_word(&job->slots[rank].begun);
    }
}

static void forget_process(struct job *job, pid_t pid)
{
    for (struct slot *slot = job->slots; slot < job->slots + job->options.ranks; slot++)
        if (slot->pid == pid)
            *slot = (struct slot){.absent = true};
}

static void expect_alive(struct job *job)
{
    for (int rank = 0; rank < job->options.ranks; rank++) {
        pid_t pid = job->slots[rank].pid;
        int status;
        if (pid && waitpid(pid, &status, WNOHANG) == pid) {
            forget_process(job, pid);
            job->broken = true;
            fail_msg("rank %d ended with wait status 0x%x", rank, status);
        }
    }
}

void job_finish(struct job *job, int meant)
{
    bw_time deadline = bw_after(PATIENCE);
    if (job->broken)
        fail_msg("a rank has ended in an earlier test");
    for (int rank = 0; rank < job->options.ranks; rank++) {
        struct slot *slot = &job->slots[rank];
        for (uint32_t seen; is_meant(job, meant, rank) && (seen = slot->finished) != slot->begun;) {
            expect_alive(job);
            job->broken = bw_now() > deadline;
            if (job->broken)
                fail_msg("rank %d hangs", rank);
            bw_wait_word(&slot->finished, seen, bw_after(20 * BW_MS));
        }
    }
}

void job_run(struct job *job, int rank, step_fn *step)
{
    job_begin(job, rank, step);
    job_finish(job, rank);
}

void job_signal(struct job *job, int rank, int signal)
{
    pid_t pid = job->slots[rank].pid;
    assert_true(pid > 0);
    assert_int_equal(kill(pid, signal), 0);
    job->slots[rank].absent = signal != SIGCONT;
    if (signal != SIGCONT)
        assert_int_equal(waitpid(pid, NULL, WUNTRACED), pid);
    if (signal == SIGKILL)
        forget_process(job, pid);
}

pid_t job_pid(const struct job *job, int rank)
{
    return job->slots[rank].pid;
}

static const char *output_of(const struct job *job)
{
    static char text[1 << 18];
    ssize_t length = pread(job->output, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

int job_said(struct job *job, const char *text)
{
    int count = 0;
    for (const char *at = output_of(job); (at = strstr(at, text)); at++)
        count++;
    return count;
}

void job_await(struct job *job, const char *text, int count)
{
    for (bw_time deadline = bw_after(PATIENCE); job_said(job, text) < count;) {
        expect_alive(job);
        assert_true(bw_now() < deadline);
        bw_wait_fds(NULL, 0, bw_after(5 * BW_MS));
    }
}

struct ending {
    pid_t pid;
    int status;
};

static bool has_ended(void *argument)
{
    struct ending *ending = argument;
    return waitpid(ending->pid, &ending->status, WNOHANG) != 0;
}

int job_await_exit(struct job *job, int rank)
{
    struct ending ending = {job->slots[rank].pid};
    assert_true(bw_wait_until(has_ended, &ending, bw_after(PATIENCE)));
    forget_process(job, ending.pid);
    assert_true(WIFEXITED(ending.status));
    return WEXITSTATUS(ending.status);
}

void job_let_go(struct job *job, int meant)
{
    job_begin(job, meant, NULL);
    for (int rank = 0; rank < job->options.ranks; rank++)
        if (is_meant(job, meant, rank))
            assert_int_equal(job_await_exit(job, rank), 0);
}

void job_end(struct job *job)
{
    job_let_go(job, EVERY_RANK);
}

void job_forget(struct job *job)
{
    if (job->has_id && !kill(job->id_holder, SIGKILL))
        waitpid(job->id_holder, NULL, 0);
    close(job->output);
    jobs = job->next;
    munmap(job, sizeof *job);
}

int job_teardown(void **state)
{
    (void)state;
    while (jobs) {
        struct job *job = jobs;
        for (int rank = 0; rank < job->options.ranks; rank++)
            if (job->slots[rank].pid)
                job_signal(job, rank, SIGKILL);
        fputs(output_of(job), stderr);
        job_forget(job);
    }
    return 0;
}

bool machine_has_gpu(void)
{
    int status = 1;
    fflush(NULL);
    pid_t pid = fork();
    if (!pid) {
        int count;
        if (bw_gpu_count(&count) == BYWAY_OK)
            _exit(0);
        dprintf(STDOUT_FILENO, "skipped: it needs a real GPU, and %s\n", byway_last_error());
        _exit(1);
    }
    return waitpid(pid, &status, 0) == pid && status == 0;
}

static step_fn *gpu_step;

static void run_gpu_step(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, gpu_step);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

int run_on_gpus(step_fn *step, bool threads_too)
{
#define WAY(name, as_threads, settings) \
    JOB_TEST_WITH(name, run_gpu_step, 2, as_threads, true, settings)
    const struct CMUnitTest tests[] = {
        WAY("processes", false, ""),
        WAY("processes on one GPU", false, ONE_GPU),
        WAY("processes over staged", false, "BYWAY_PATHS=staged"),
        WAY("threads", true, ""),
        WAY("threads on one GPU", true, ONE_GPU),
    };
    gpu_step = step;
    if (!machine_has_gpu())
        return SKIPPED;
    return _cmocka_run_group_tests("paths", tests, threads_too ? 5 : 3, NULL, NULL) != 0;
}
