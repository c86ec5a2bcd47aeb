/*
 * A job for a test: ranks in child processes, which run the steps that the test hands them. The
 * test's own process never touches a GPU, so it can go on forking, and it outlives whatever the
 * ranks do.
 */
#ifndef BW_TESTS_SUPPORT_JOB_H
#define BW_TESTS_SUPPORT_JOB_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

#include <byway/byway.h>

#include "base/util.h"
#include "device/device.h"

#define JOB_RANKS 20
#define EVERY_RANK (-1)

/* Settings for a job's environment, whichever vendor's GPUs it has. */
#define ONE_GPU "CUDA_VISIBLE_DEVICES=0 HIP_VISIBLE_DEVICES=0 ZE_AFFINITY_MASK=0"
#define ONE_QUEUE "CUDA_DEVICE_MAX_CONNECTIONS=1 GPU_MAX_HW_QUEUES=1 BWSIM_INTEL=one-engine"

struct rank {
    int rank;
    int ranks;
    int peer; /* the other of its pair: 0 with 1, 2 with 3; or itself */
    bool threads;
    byway_group_options options;
    byway_group *group;
    struct bw_device *device; /* entered; NULL in a job without GPUs */
    void *stream;
    byway_op_options on_stream; /* with that stream, or none */
    byway_batch *batch;
    struct job *job;
    void *kept; /* from one step to the next */
};

typedef void step_fn(struct rank *rank);

struct job_options {
    int ranks;
    bool threads;             /* all in one child process */
    bool gpu;                 /* rank r takes GPU r modulo their count, or of TEST_GPUS=2,3 */
    const char *environment;  /* "NAME=value NAME=value" */
    void (*before)(int rank); /* in the rank's process, before anything else */
    int without_gpu;          /* this many of the first ranks have none, even with `gpu` */
};

/* Ends with the test, if not before. The ranks have not joined yet. */
struct job *job_start(const struct job_options *options);

/* The same, with every rank in the group. */
struct job *job_join(const struct job_options *options);

/* A step on one rank or on all. The test fails if a rank fails a CHECK, dies or does not finish. */
void job_run(struct job *job, int rank, step_fn *step);
void job_begin(struct job *job, int rank, step_fn *step);
void job_finish(struct job *job, int rank);

/* A killed rank is left out of later steps, and so is a stopped one until it is continued. */
void job_signal(struct job *job, int rank, int signal);
pid_t job_pid(const struct job *job, int rank);

/* How often the ranks have written `text` to stderr. */
int job_said(struct job *job, const char *text);

/* Waits until they have written it `count` times. */
void job_await(struct job *job, const char *text, int count);

/* Waits until a rank's process exits by itself, and gives its status. */
int job_await_exit(struct job *job, int rank);

/* The ranks destroy their groups and exit, and must do that cleanly. */
void job_end(struct job *job);
void job_let_go(struct job *job, int rank);

/* After job_end() on the latest job: frees it, so that a later failure shows only its own output.
 */
void job_forget(struct job *job);

/* A cmocka teardown: kills what is left of any job, and shows its output. */
int job_teardown(void **state);
#define JOB_TEST(name) cmocka_unit_test_teardown(name, job_teardown)

/* A test whose *state is a struct job_options, with these members. */
#define JOB_TEST_WITH(name, run, ...) \
    ((struct CMUnitTest){name, run, NULL, job_teardown, &(struct job_options){__VA_ARGS__}})

/* Asks in a child process, and if there is none says why the test is SKIPPED. */
bool machine_has_gpu(void);
#define SKIPPED 77

/* A whole test program: runs a step on two ranks over each path that the machine's GPUs offer, as
 * processes and, if `threads_too`, as threads. They must give no warning. Returns the exit status.
 */
int run_on_gpus(step_fn *step, bool threads_too);

/* For the ranks. */
void rank_join(struct rank *rank);
void rank_barrier(struct rank *rank);

_Noreturn void rank_fail(const char *file, int line, const char *what);

#define CHECK(condition) ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, #condition))
#define CHECK_OK(call) CHECK((call) == BYWAY_OK)
/* The call fails with this status, and a message that has `text` in it. */
#define CHECK_FAILS(call, status, text) CHECK((call) == (status) && error_says(text))
bool error_says(const char *text);

#endif
