/* When hooks run, on which thread, and what they may do. */
#include <pthread.h>
#include <string.h>

#include "tests/collectives/act.h"

static const byway_op_options on_host = {.size = sizeof on_host, .host_memory = true};

/* Each rank is a process of its own. */
static char story[256];
static atomic_int told;
static pthread_mutex_t story_lock = PTHREAD_MUTEX_INITIALIZER;

static void tell(char letter)
{
    pthread_mutex_lock(&story_lock);
    story[told++] = letter;
    pthread_mutex_unlock(&story_lock);
}

static bool story_is(const char *wanted)
{
    pthread_mutex_lock(&story_lock);
    story[told] = '\0';
    told = 0;
    bool same = !strcmp(story, wanted);
    pthread_mutex_unlock(&story_lock);
    return same;
}

static const char *tell_before(const byway_call *call, void *name)
{
    (void)call;
    tell(*(const char *)name);
    return strchr(name, '!') ? "the moon is full" : NULL;
}

/* It tells the name in capitals, and then a failure's status as a letter. */
static void tell_after(const byway_call *call, byway_status status, void *name)
{
    (void)call;
    tell((char)(*(const char *)name - 'a' + 'A'));
    if (status != BYWAY_OK)
        tell(status == BYWAY_ERR_VETOED && error_says("the moon") ? '!' : '?');
    byway_hook_remove(NULL); /* which changes the last error */
}

static byway_hook *add(struct rank *rank, const char *name)
{
    byway_hook *hook;
    CHECK_OK(byway_hook_add(rank->group,
                            &(byway_hook_options){sizeof(byway_hook_options), name, tell_before,
                                                  tell_after, (void *)name},
                            &hook));
    return hook;
}

static byway_request start_barrier(struct rank *rank)
{
    byway_request request;
    CHECK_OK(byway_barrier(rank->group, NULL, &request));
    return request;
}

static void run(step_fn *step, int ranks, bool gpu)
{
    struct job *job = job_join(&(struct job_options){.ranks = ranks, .gpu = gpu});
    job_run(job, EVERY_RANK, step);
    job_end(job);
}

#define TEST_OF(step, ranks, gpu)         \
    static void test_##step(void **state) \
    {                                     \
        (void)state;                      \
        run(step, ranks, gpu);            \
    }

static void hooks_run_in_order_until_removed(struct rank *rank)
{
    CHECK_OK(byway_wait(start_barrier(rank)));
    add(rank, "a");
    byway_hook *second = add(rank, "b");
    CHECK_OK(byway_hook_add(rank->group, &(byway_hook_options)BYWAY_HOOK_OPTIONS_INIT, NULL));
    add(rank, "c");
    CHECK_OK(byway_wait(start_barrier(rank)));
    CHECK(story_is("abcABC"));
    CHECK_OK(byway_hook_remove(second));
    byway_request request = start_barrier(rank);
    for (bool done = false; !done;)
        CHECK_OK(byway_test(request, &done));
    CHECK(story_is("acAC"));
}
TEST_OF(hooks_run_in_order_until_removed, 2, false)

static const char *tell_sequence(const byway_call *call, void *context)
{
    (void)context;
    tell((char)('0' + call->sequence));
    return NULL;
}

static void pass_bytes(struct rank *rank, int from, int count)
{
    for (char byte = 0; count--;) {
        byway_request request;
        CHECK_OK(rank->rank == from
                     ? byway_send(rank->group, &byte, 1, rank->peer, &on_host, &request)
                     : byway_recv(rank->group, &byte, 1, rank->peer, &on_host, &request));
        CHECK_OK(byway_wait(request));
    }
}

static void calls_that_no_hook_saw_are_counted(struct rank *rank)
{
    byway_hook_options options = {sizeof options, "sequence", tell_sequence};
    for (int round = 0; round < 2; round++) {
        byway_hook *hook;
        pass_bytes(rank, 0, 3);
        pass_bytes(rank, 1, 1);
        CHECK_FAILS(byway_send(rank->group, NULL, 1, rank->peer, NULL, NULL), BYWAY_ERR_ARGUMENT,
                    "is NULL");
        CHECK_OK(byway_hook_add(rank->group, &options, &hook));
        pass_bytes(rank, 0, 1);
        pass_bytes(rank, 1, 1);
        CHECK_OK(byway_wait(start_barrier(rank)));
        CHECK_OK(byway_hook_remove(hook));
    }
    CHECK(story_is("310731"));
}
TEST_OF(calls_that_no_hook_saw_are_counted, 2, false)

static void changes_do_not_reach_what_is_in_flight(struct rank *rank)
{
    byway_request request = {0};
    if (rank->rank == 0) {
        byway_hook *first = add(rank, "a");
        add(rank, "b");
        request = start_barrier(rank);
        CHECK_OK(byway_hook_remove(first));
        add(rank, "c");
    }
    rank_barrier(rank);
    CHECK_OK(byway_wait(rank->rank ? start_barrier(rank) : request));
    CHECK(story_is(rank->rank ? "" : "abB"));
}
TEST_OF(changes_do_not_reach_what_is_in_flight, 2, false)

static atomic_bool on_hooks_thread;

static void note_thread(const byway_call *call, byway_status status, void *context)
{
    (void)call, (void)context;
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    on_hooks_thread = !strcmp(name, "byway-hooks");
    tell(status == BYWAY_OK ? 'A' : '?');
}

static bool has_told(void *count)
{
    return told == *(int *)count;
}

static void await_telling(int count)
{
    CHECK(bw_wait_until(has_told, &count, bw_after(100 * BW_SECOND)));
}

/* The first receive's send comes only after the hooks of the later operations have run. */
static void after_runs_without_a_wait(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, best_memory(rank), 2 * BW_MIB, 0);
    byway_hook_options options = {sizeof options, .after = note_thread};
    char message = 0;
    CHECK_OK(byway_hook_add(rank->group, &options, NULL));
    CHECK_OK(byway_recv(rank->group, &message, 1, rank->peer, &on_host, NULL));
    for (int round = 1; round <= 3; round++) {
        CHECK_OK(byway_all_reduce(rank->group, buffer.data, buffer.data, buffer.bytes, BYWAY_UINT8,
                                  BYWAY_MAX, &rank->on_stream, NULL));
        await_telling(round);
    }
    CHECK(on_hooks_thread);
    rank_barrier(rank);
    CHECK_OK(byway_send(rank->group, "x", 1, rank->peer, &on_host, NULL));
    await_telling(5);
    CHECK(message == 'x' && story_is("AAAAA"));
    buffer_free(&buffer);
}
TEST_OF(after_runs_without_a_wait, 2, true)

static atomic_bool inside;
static atomic_bool may_leave;

static bool is_set(void *flag)
{
    return *(atomic_bool *)flag;
}

static void dawdle(const byway_call *call, byway_status status, void *context)
{
    (void)call, (void)status, (void)context;
    inside = true;
    CHECK(bw_wait_until(is_set, &may_leave, bw_after(100 * BW_SECOND)));
    bw_wait_fds(NULL, 0, bw_after(50 * BW_MS));
    inside = false;
}

static void a_running_hook_holds_up_reports_and_its_removal(struct rank *rank)
{
    byway_hook *hook;
    CHECK_OK(byway_hook_add(
        rank->group, &(byway_hook_options){sizeof(byway_hook_options), .after = dawdle}, &hook));
    for (int round = 0; round < 2; round++) {
        may_leave = false;
        byway_request request = start_barrier(rank);
        CHECK(bw_wait_until(is_set, &inside, bw_after(100 * BW_SECOND)));
        bool done = true;
        CHECK_OK(byway_test(request, &done));
        CHECK(!done);
        may_leave = true;
        CHECK_OK(round ? byway_hook_remove(hook) : byway_wait(request));
        CHECK(!inside);
    }
}
TEST_OF(a_running_hook_holds_up_reports_and_its_removal, 2, false)

static byway_hook *own_handle;

static const char *misbehave(const byway_call *call, void *context)
{
    (void)context;
    CHECK_OK(byway_group_status(call->group));
    CHECK_FAILS(byway_barrier(call->group, NULL, NULL), BYWAY_ERR_ARGUMENT, "a hook may not post");
    CHECK_FAILS(byway_group_wait(call->group), BYWAY_ERR_ARGUMENT, "a hook may not wait");
    CHECK_OK(byway_hook_remove(own_handle));
    tell('m');
    return NULL;
}

static void a_hook_may_remove_itself_but_not_post(struct rank *rank)
{
    byway_hook_options options = {sizeof options, "m", misbehave, tell_after, "m"};
    CHECK_OK(byway_hook_add(rank->group, &options, &own_handle));
    CHECK_OK(byway_wait(start_barrier(rank)));
    CHECK_OK(byway_wait(start_barrier(rank)));
    CHECK(story_is("m"));
}
TEST_OF(a_hook_may_remove_itself_but_not_post, 2, false)

static void try_to_destroy(const byway_call *call, byway_status status, void *context)
{
    (void)context;
    CHECK_OK(status);
    CHECK_FAILS(byway_group_destroy(call->group), BYWAY_ERR_ARGUMENT, "a hook may not destroy");
    CHECK_FAILS(byway_group_discard(call->group), BYWAY_ERR_ARGUMENT, "a hook may not destroy");
    tell('d');
}

static void a_hook_may_not_destroy_its_group(struct rank *rank)
{
    byway_hook_options options = {sizeof options, "d", NULL, try_to_destroy};
    CHECK_OK(byway_hook_add(rank->group, &options, NULL));
    CHECK_OK(byway_wait(start_barrier(rank)));
    CHECK_OK(byway_wait(start_barrier(rank)));
    CHECK(story_is("dd"));
}
TEST_OF(a_hook_may_not_destroy_its_group, 2, false)

static void test_with_little_patience(step_fn *step)
{
    struct job *job =
        job_join(&(struct job_options){.ranks = 1, .environment = "BYWAY_TIMEOUT_OPERATION=0.2"});
    job_run(job, 0, step);
    job_end(job);
}

/* Two groups, whose `after` hooks meet on two threads, and then each reach for the other's. */
static struct side {
    byway_group *group;
    byway_hook *hook;
    byway_request request;
    byway_status status;
    struct side *other;
} sides[2];
static atomic_int met;

static bool have_met(void *count)
{
    return met >= (int)(intptr_t)count;
}

static void meet(intptr_t count)
{
    met++;
    CHECK(bw_wait_until(have_met, (void *)count, bw_after(100 * BW_SECOND)));
}

static void wait_for_the_other(const byway_call *call, byway_status status, void *context)
{
    (void)call, (void)status;
    struct side *side = context;
    meet(3);
    side->status = byway_wait(side->other->request);
    CHECK(side->status == BYWAY_OK || error_says("has not returned"));
    met++;
}

static void remove_the_other(const byway_call *call, byway_status status, void *context)
{
    (void)call, (void)status;
    struct side *side = context;
    meet(3);
    side->status = byway_hook_remove(side->other->hook);
    met++;
}

static void tie_a_knot(struct rank *rank, void (*after)(const byway_call *, byway_status, void *))
{
    for (int k = 0; k < 2; k++) {
        struct side *side = &sides[k];
        byway_hook_options options = {sizeof options, "knot", NULL, after, side};
        side->other = &sides[!k];
        CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &side->group));
        CHECK_OK(byway_hook_add(side->group, &options, &side->hook));
        CHECK_OK(byway_barrier(side->group, NULL, &side->request));
    }
    meet(5);
    CHECK(sides[0].status == BYWAY_ERR_TIMEOUT || sides[1].status == BYWAY_ERR_TIMEOUT);
    for (int k = 0; k < 2; k++)
        byway_group_destroy(sides[k].group);
}

static void hooks_wait_for_each_other(struct rank *rank)
{
    tie_a_knot(rank, wait_for_the_other);
}

static void hooks_remove_each_other(struct rank *rank)
{
    tie_a_knot(rank, remove_the_other);
}

static void leave_a_hook_behind(struct rank *rank)
{
    byway_hook_options options = {sizeof options, "slow", NULL, dawdle};
    CHECK_OK(byway_hook_add(rank->group, &options, NULL));
    start_barrier(rank);
    CHECK(bw_wait_until(is_set, &inside, bw_after(100 * BW_SECOND)));
    CHECK_FAILS(byway_group_destroy(rank->group), BYWAY_ERR_TIMEOUT, "hook `slow` has not");
    rank->group = NULL;
}

static void test_every_wait_for_a_hook_ends(void **state)
{
    (void)state;
    test_with_little_patience(hooks_wait_for_each_other);
    test_with_little_patience(hooks_remove_each_other);
    test_with_little_patience(leave_a_hook_behind);
}

static void a_veto_fails_every_rank(struct rank *rank)
{
    const char *cause = "rank 1's all-reduce #2 was vetoed by its hook `b!`: the moon is full";
    struct buffer buffer = buffer_make(rank, best_memory(rank), 100000, 0);
    byway_request request = {0};
    CHECK_OK(byway_wait(start_barrier(rank)));
    add(rank, "a");
    add(rank, rank->rank == 1 ? "b!" : "b");
    add(rank, "c");
    if (rank->rank == 1)
        rank_barrier(rank);
    byway_status status = byway_all_reduce(rank->group, buffer.data, buffer.data, 25000,
                                           BYWAY_INT32, BYWAY_SUM, &rank->on_stream, &request);
    if (rank->rank != 1) {
        rank_barrier(rank);
        CHECK_OK(status);
        status = byway_wait(request);
    }
    CHECK_FAILS(status, BYWAY_ERR_VETOED, cause);
    CHECK_FAILS(byway_barrier(rank->group, NULL, NULL), BYWAY_ERR_VETOED, cause);
    CHECK(story_is(rank->rank == 1 ? "abA!B!" : "abcA!B!C!"));
    stream_drain(rank, rank->stream);
    CHECK_OK(byway_group_abort(rank->group));
    buffer_free(&buffer);
}
TEST_OF(a_veto_fails_every_rank, 3, true)

static void destroying_runs_what_is_left(struct rank *rank)
{
    add(rank, "a");
    start_barrier(rank);
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
    CHECK(story_is("aA"));
}
TEST_OF(destroying_runs_what_is_left, 2, false)

static void a_batch_meets_the_hooks_when_it_is_posted(struct rank *rank)
{
    byway_op_options options = in_batch(rank);
    CHECK_OK(byway_barrier(rank->group, &options, NULL));
    add(rank, "a");
    CHECK_OK(byway_barrier(rank->group, &options, NULL));
    CHECK(story_is(""));
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_batch_wait(rank->batch));
    CHECK(story_is("aaAA"));
    CHECK_OK(byway_barrier(rank->group, &options, NULL)); /* and this is never posted */
}
TEST_OF(a_batch_meets_the_hooks_when_it_is_posted, 2, false)

enum {
    THREADS = 3,
    MESSAGES = 2000
};

static atomic_int counts[2];

static const char *count_before(const byway_call *call, void *context)
{
    (void)call, (void)context;
    counts[0]++;
    return NULL;
}

static void count_after(const byway_call *call, byway_status status, void *context)
{
    (void)context;
    CHECK_OK(status);
    ++*(atomic_int *)(call->input ? call->input : call->output);
    counts[1]++;
}

/* A message's buffer is where its hook leaves a mark, which the wait must find. */
static void *pass_messages(void *argument)
{
    struct rank *rank = argument;
    byway_hook_options passing = {sizeof passing, .after = NULL};
    for (int k = 0; k < MESSAGES; k++) {
        atomic_int mark = 0;
        byway_request request;
        byway_hook *hook;
        CHECK_OK(byway_hook_add(rank->group, &passing, &hook));
        CHECK_OK(rank->rank ? byway_recv(rank->group, &mark, sizeof mark, 0, NULL, &request)
                            : byway_send(rank->group, &mark, sizeof mark, 1, NULL, &request));
        CHECK_OK(byway_hook_remove(hook));
        CHECK_OK(byway_wait(request));
        CHECK(mark == 1);
    }
    return NULL;
}

static void threads_that_share_a_rank_each_see_their_hooks(struct rank *rank)
{
    pthread_t threads[THREADS];
    byway_hook_options options = {sizeof options, "count", count_before, count_after};
    CHECK_OK(byway_hook_add(rank->group, &options, NULL));
    for (int k = 0; k < THREADS; k++)
        CHECK(!pthread_create(&threads[k], NULL, pass_messages, rank));
    for (int k = 0; k < THREADS; k++)
        pthread_join(threads[k], NULL);
    CHECK(counts[0] == THREADS * MESSAGES && counts[1] == THREADS * MESSAGES);
}
TEST_OF(threads_that_share_a_rank_each_see_their_hooks, 2, false)

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(test_hooks_run_in_order_until_removed),
        JOB_TEST(test_calls_that_no_hook_saw_are_counted),
        JOB_TEST(test_changes_do_not_reach_what_is_in_flight),
        JOB_TEST(test_after_runs_without_a_wait),
        JOB_TEST(test_a_running_hook_holds_up_reports_and_its_removal),
        JOB_TEST(test_a_hook_may_remove_itself_but_not_post),
        JOB_TEST(test_a_hook_may_not_destroy_its_group),
        JOB_TEST(test_every_wait_for_a_hook_ends),
        JOB_TEST(test_a_veto_fails_every_rank),
        JOB_TEST(test_destroying_runs_what_is_left),
        JOB_TEST(test_a_batch_meets_the_hooks_when_it_is_posted),
        JOB_TEST(test_threads_that_share_a_rank_each_see_their_hooks),
    };
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
