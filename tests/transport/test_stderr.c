/* A closed stderr is never one of Byway's descriptors, and a full one stops nothing. */
#include <fcntl.h>
#include <pty.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "tests/support/buffer.h"

static enum kind {
    PIPE,
    SOCKET,
    TERMINAL,
    KINDS
} kind;
static int saved_stderr = -1;
static FILE *reader;

static void close_standard(struct rank *rank)
{
    (void)rank;
    if (saved_stderr < 0)
        saved_stderr = dup(STDERR_FILENO);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
}

static void expect_standard_unused(struct rank *rank)
{
    (void)rank;
    struct stat null;
    struct stat found;
    bool unused = !stat("/dev/null", &null);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        unused &= fstat(fd, &found) || found.st_rdev == null.st_rdev;
    dup2(saved_stderr, STDERR_FILENO);
    CHECK(unused);
}

static void exchange_registered(struct rank *rank)
{
    struct buffer out = buffer_make(rank, best_memory(rank), 4 * BW_MIB, 0);
    struct buffer in = buffer_make(rank, best_memory(rank), 4 * BW_MIB, 0);
    close_standard(rank);
    rank_barrier(rank);
    byway_memory *memory = buffer_register(&in);
    exchange(&out, &in, 1);
    CHECK_OK(byway_barrier(rank->group, NULL, NULL));
    CHECK_OK(byway_group_wait(rank->group));
    expect_standard_unused(rank);
    buffer_deregister(&in, memory);
    buffer_free(&out);
    buffer_free(&in);
}

static void split(struct rank *rank)
{
    byway_group *part;
    close_standard(rank);
    rank_barrier(rank);
    CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &part));
    expect_standard_unused(rank);
    CHECK_OK(byway_group_destroy(part));
}

static void closed_descriptors_are_not_taken(void **state)
{
    struct job *job = job_start(*state);
    job_run(job, EVERY_RANK, close_standard);
    job_run(job, EVERY_RANK, rank_join);
    job_run(job, EVERY_RANK, expect_standard_unused);
    job_run(job, EVERY_RANK, exchange_registered);
    job_run(job, EVERY_RANK, split);
    job_end(job);
}

static void log_beside_own_files(struct rank *rank)
{
    close_standard(rank);
    dup2(saved_stderr, STDIN_FILENO);
    dup2(saved_stderr, STDOUT_FILENO);
    int file = memfd_create("data", MFD_CLOEXEC);
    CHECK_OK(byway_log("after close()"));
    CHECK(file == STDERR_FILENO && lseek(file, 0, SEEK_END) == 0);
    fclose(stderr);
    file = memfd_create("data", 0);
    CHECK_OK(byway_log("after fclose()"));
    CHECK(file == STDERR_FILENO && lseek(file, 0, SEEK_END) == 0);
}

static void no_line_lands_in_the_program_s_file(void **state)
{
    (void)state;
    struct job *job = job_start(&(struct job_options){.ranks = 1});
    job_run(job, 0, log_beside_own_files);
    job_end(job);
}

static void a_program_that_starts_without_stderr_gets_no_file_there(void **state)
{
    (void)state;
    int status = -1;
    pid_t pid = fork();
    if (!pid) {
        close(STDERR_FILENO);
        execl("/proc/self/exe", "test_stderr", "open", NULL);
        _exit(2);
    }
    waitpid(pid, &status, 0);
    assert_int_equal(status, 0);
}

/* Nobody reads it until the test does. */
static void fill_stderr(struct rank *rank)
{
    (void)rank;
    int ends[2];
    CHECK(!(kind == PIPE     ? pipe(ends)
            : kind == SOCKET ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends)
                             : openpty(&ends[0], &ends[1], NULL, NULL, NULL)));
    reader = fdopen(ends[0], "r");
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    do
        while (write(ends[1], "\n", 1) == 1)
            continue;
    while (bw_wait_fds(&(struct pollfd){ends[1], POLLOUT}, 1, bw_after(50 * BW_MS)));
    fcntl(ends[1], F_SETFL, 0);
    saved_stderr = dup(STDERR_FILENO);
    dup2(ends[1], STDERR_FILENO);
}

static void restore_stderr(struct rank *rank)
{
    (void)rank;
    int flags = fcntl(STDERR_FILENO, F_GETFL);
    dup2(saved_stderr, STDERR_FILENO);
    CHECK(!(flags & O_NONBLOCK));
}

static void wait_in_vain(struct rank *rank)
{
    char byte;
    byway_request request;
    CHECK_OK(byway_recv(rank->group, &byte, 1, 1, NULL, &request));
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_TIMEOUT, "`operation` deadline");
}

/* The monitor warns of the late rank first, and must live on to end the wait. */
static void a_full_stderr_stops_no_thread(void **state)
{
    (void)state;
    for (kind = 0; kind < KINDS; kind++) {
        struct job *job = job_start(&(struct job_options){
            .ranks = 2, .environment = "BYWAY_LOG=debug BYWAY_TIMEOUT_OPERATION=1"});
        job_run(job, 0, fill_stderr);
        job_run(job, EVERY_RANK, rank_join);
        job_run(job, 0, wait_in_vain);
        job_run(job, 0, restore_stderr);
        job_end(job);
    }
}

static const char *next_line(void)
{
    static char line[128];
    do
        CHECK(fgets(line, sizeof line, reader));
    while (*line == '\n');
    return line;
}

static void overflow_and_read(struct rank *rank)
{
    enum {
        LINES = 5000
    };
    char text[128];
    fill_stderr(rank);
    for (int i = 0; i < LINES; i++)
        bw_log(BW_LOG_WARN, "%060d", i);
    CHECK_OK(byway_log("the cause"));
    bw_log_flush(10 * BW_MS);
    int kept = 0;
    for (const char *line; strcmp(line = next_line(), "byway: the cause\n") != 0; kept++)
        CHECK(strtol(line + strlen("byway: "), NULL, 10) == kept);
    snprintf(text, sizeof text, "byway: stderr was full; lines dropped: %d\n", LINES - kept);
    CHECK(kept > 1000 && !strcmp(next_line(), text));
    restore_stderr(rank);
}

static void queued_lines_keep_their_order_and_dropped_ones_are_counted(void **state)
{
    (void)state;
    kind = PIPE;
    struct job *job = job_start(&(struct job_options){.ranks = 1});
    job_run(job, 0, overflow_and_read);
    job_end(job);
}

static void leave_a_line_queued(struct rank *rank)
{
    fill_stderr(rank);
    CHECK_OK(byway_log("last words"));
    restore_stderr(rank);
}

static void log_between_own_lines(struct rank *rank)
{
    (void)rank;
    for (int i = 0; i < 100; i++) {
        CHECK_OK(byway_log("first"));
        fputs("second\n", stderr);
    }
}

static void lines_are_prompt_and_outlast_an_exit(void **state)
{
    (void)state;
    kind = PIPE;
    struct job *job = job_start(&(struct job_options){.ranks = 1});
    job_run(job, 0, log_between_own_lines);
    job_run(job, 0, leave_a_line_queued);
    job_end(job);
    assert_int_equal(job_said(job, "byway: first\nsecond\n"), 100);
    assert_int_equal(job_said(job, "byway: last words\n"), 1);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return memfd_create(argv[1], 0) == STDERR_FILENO;
#define CLOSED(name, ...) \
    JOB_TEST_WITH("closed, " name, closed_descriptors_are_not_taken, .ranks = 2, __VA_ARGS__)
    const struct CMUnitTest tests[] = {
        CLOSED("shared memory", .environment = "BYWAY_LOG=debug"),
        CLOSED("tcp", .environment = "BYWAY_LOG=debug BYWAY_PATHS=tcp"),
        CLOSED("GPUs", .gpu = true, .environment = "BYWAY_LOG=debug BYWAY_PROBE=always"),
        CLOSED("quiet tcp", .environment = "BYWAY_PATHS=tcp"),
        CLOSED("quiet GPUs", .gpu = true),
        JOB_TEST(no_line_lands_in_the_program_s_file),
        JOB_TEST(a_program_that_starts_without_stderr_gets_no_file_there),
        JOB_TEST(a_full_stderr_stops_no_thread),
        JOB_TEST(queued_lines_keep_their_order_and_dropped_ones_are_counted),
        JOB_TEST(lines_are_prompt_and_outlast_an_exit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
