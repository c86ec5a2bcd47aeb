/* Peers come and go one at a time, and one's fate is no other's. It needs simulated GPUs. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "tests/agent/trial.h"
#include "transport/bootstrap/id.h"

static const struct job_options ways[] = {
    {3, false, true, ""},
    {3, false, true, "BYWAY_PATHS=tcp"},
};

/* Rank 0 stays. The others join it at once, use their own part of its memory, and leave in turn by
 * each way that there is. */
static void come_and_go(struct rank *rank)
{
    const size_t part = 300007;
    const int rounds = 4;
    struct buffer buffer = buffer_make(rank, best_memory(rank), part * rank->ranks, 0);
    byway_region *own = region_of(&buffer, READ_WRITE);
    board->keys[rank->rank] = key_of(own);
    rank_barrier(rank);
    for (int round = 0; rank->rank && round < rounds; round++) {
        byway_peer *peer = connect_to(rank, 0);
        byway_piece remote = {.offset = part * rank->rank, .bytes = part};
        uint64_t seed = round * JOB_RANKS + rank->rank;
        CHECK_OK(byway_region_import(peer, &board->keys[0], &remote.region));
        buffer_fill(&buffer, seed);
        for (enum verb verb = PUT, i = 0; i < 2; i++, verb = GET) {
            byway_transfer_options options = notifying(verb == GET ? "done" : NULL, 0);
            byway_piece local = {own, verb == GET ? part : 0, part};
            byway_transfer *transfer;
            CHECK_OK((verb == PUT ? byway_put : byway_get)(
                peer, &(byway_list){&local}, &(byway_list){&remote}, 1, &options, &transfer));
            CHECK_OK(finish(transfer));
        }
        buffer_check_part(&buffer, part, part, seed);
        int way = (round + rank->rank) % 3;
        if (way == 0)
            CHECK_OK(byway_peer_disconnect(peer));
        if (way == 1) {
            agent_end(rank);
            agent_start(rank);
            own = region_of(&buffer, 0);
        }
    }
    int heard[JOB_RANKS] = {0};
    for (int i = 0; !rank->rank && i < rounds * (rank->ranks - 1); i++) {
        byway_notification *notification;
        CHECK_OK(byway_notification_take(agents[0], 200, &notification));
        CHECK(notification && !strncmp(notification->sender, "agent ", strlen("agent ")));
        int sender = notification->sender[strlen("agent ")] - '0';
        byway_notification_free(notification);
        if (++heard[sender] == rounds)
            buffer_check_part(&buffer, part * sender, part, (rounds - 1) * JOB_RANKS + sender);
        CHECK(heard[sender] <= rounds);
    }
    CHECK_OK(byway_region_withdraw(own, 0));
    buffer_free(&buffer);
}

/* One shares the GPU of rank 0. */
static void several_peers_join_and_leave(void **state)
{
    (void)state;
    struct job *job = agents_start(&(struct job_options){5, false, true, "TEST_GPUS=0,1,0,2,1"});
    job_run(job, EVERY_RANK, come_and_go);
    agents_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static struct trial with_1;
static struct trial with_2;
static byway_transfer *transfer_to_2;

/* Ranks 0 and 1 also form a group. The rank that a pair leaves out connects to itself. */
static void connect_to_both(struct rank *rank)
{
    rank->peer = 2 - rank->rank;
    agent_connect(rank);
    with_2 = trial_make(rank, "d", "h", BW_MIB); /* one long kernel would fill a simulated GPU */
    rank->peer = rank->rank < 2 ? !rank->rank : 2;
    agent_connect(rank);
    with_1 = trial_make(rank, "dh", "dh", 300007);
    trial_scatter(&with_1, 1, 10007, true);
    trial_fill(&with_1, rank->rank ? REMOTE : LOCAL, 1);
    rank->options.ranks = 2;
    if (rank->rank < 2)
        rank_join(rank);
}

static void keep_busy(struct rank *rank)
{
    with_2.repeats = 30000;
    with_2.forms[LOCAL] = with_2.forms[REMOTE] = INDICES;
    if (rank->rank != 1)
        CHECK_OK(trial_post(&with_2, PUT, NULL, &transfer_to_2));
    pass_time(20 * BW_MS);
}

static void use_the_other_peer(struct rank *rank)
{
    (void)rank;
    trial_fill(&with_1, LOCAL, 1);
    CHECK_OK(trial_try(&with_1, GET, NULL));
    trial_check(&with_1, LOCAL, 1, ARRIVED);
    CHECK_OK(byway_peer_status(with_1.peer));
}

static void lose_rank_2(struct rank *rank)
{
    CHECK_FAILS(byway_transfer_wait(transfer_to_2), BYWAY_ERR_PEER, "agent 2");
    CHECK(error_says("exited or was killed"));
    CHECK_OK(byway_transfer_free(transfer_to_2));
    CHECK_FAILS(byway_peer_status(with_2.peer), BYWAY_ERR_PEER, "agent 2");
    CHECK_FAILS(trial_try(&with_2, GET, NULL), BYWAY_ERR_PEER, "agent 2");
    byway_region *region;
    CHECK_FAILS(byway_region_import(with_2.peer, &board->keys[2], &region), BYWAY_ERR_PEER,
                "agent 2");
    use_the_other_peer(rank);
    CHECK_OK(byway_peer_disconnect(with_2.peer));
    CHECK_OK(byway_region_withdraw(with_2.areas[REMOTE][0].region, 0));
}

static void use_the_group(struct rank *rank)
{
    byway_request request;
    int sum = rank->rank + 1;
    CHECK_OK(byway_all_reduce(rank->group, &sum, &sum, 1, BYWAY_INT32, BYWAY_SUM, NULL, &request));
    CHECK_OK(byway_wait(request));
    CHECK(sum == 3);
}

static void abort_the_group(struct rank *rank)
{
    CHECK_OK(byway_group_abort(rank->group));
}

/* Rank 2 is first stopped and then killed, with a transfer in flight each way. */
static void a_death_touches_no_other_peer_and_no_group(void **state)
{
    (void)state;
    for (size_t i = 0; i < BW_COUNT(ways); i++) {
        struct job *job = agents_start(&ways[i]);
        job_run(job, EVERY_RANK, connect_to_both);
        job_run(job, EVERY_RANK, keep_busy);
        job_signal(job, 2, SIGSTOP);
        job_run(job, 0, use_the_other_peer);
        job_run(job, EVERY_RANK, use_the_group);
        job_signal(job, 2, SIGKILL);
        job_run(job, 0, lose_rank_2);
        job_run(job, EVERY_RANK, use_the_group);
        job_run(job, EVERY_RANK, abort_the_group);
        job_run(job, 0, use_the_other_peer);
        agents_end(job);
    }
}

static byway_address stale;
static byway_agent *witness;

static byway_status try_address(const struct rank *rank, const byway_address *address)
{
    byway_peer *peer = NULL;
    byway_status status = byway_peer_connect(agents[rank->rank], address, &peer);
    CHECK(!peer);
    return status;
}

/* Only the secret is changed, so the address still leads to the test's own agent. */
static void try_a_wrong_secret(struct rank *rank)
{
    struct bw_id_contents contents;
    byway_address address;
    byway_id id;
    stale = board->addresses[1];
    memcpy(&id, &stale, sizeof id);
    CHECK_OK(bw_id_read(&id, &contents));
    contents.secret[sizeof contents.secret - 1] ^= 1;
    bw_id_write(&contents, &id);
    memcpy(&address, &id, sizeof id);
    CHECK_FAILS(try_address(rank, &address), BYWAY_ERR_PEER, "found nobody at the address");
}

/* The witness keeps the process listening at the same sockets. */
static void replace_the_agent(struct rank *rank)
{
    witness = agent_make(rank, "witness");
    agent_end(rank);
    agent_start(rank);
}

static void try_the_stale_address(struct rank *rank)
{
    CHECK_FAILS(try_address(rank, &stale), BYWAY_ERR_PEER, "has ended");
}

static void a_wrong_secret_and_a_stale_address_are_refused(void **state)
{
    (void)state;
    struct job *job = agents_start(&(struct job_options){2});
    job_run(job, 0, try_a_wrong_secret);
    job_run(job, 1, replace_the_agent);
    job_run(job, 0, try_the_stale_address);
    job_run(job, EVERY_RANK, agent_connect);
    job_run(job, EVERY_RANK, move_some);
    job_signal(job, 1, SIGKILL);
    job_run(job, 0, try_the_stale_address);
    agents_end(job);
}

static void connect_hastily(struct rank *rank)
{
    byway_agent_options options = BYWAY_AGENT_OPTIONS_INIT;
    options.name = "agent 0";
    options.timeouts.connect = 2;
    options.timeouts.operation = 0.05;
    agent_end(rank);
    CHECK_OK(byway_agent_create(&options, &agents[0]));
    CHECK_OK(byway_agent_address(agents[0], &board->addresses[0]));
}

static void *connect_in_vain(void *rank)
{
    CHECK_FAILS(try_address(rank, &board->addresses[1]), BYWAY_ERR_TIMEOUT, "`connect` deadline");
    return NULL;
}

static void wait_in_vain(struct rank *rank)
{
    byway_region *region;
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, connect_in_vain, rank));
    CHECK_FAILS(trial_try(&with_1, GET, NULL), BYWAY_ERR_TIMEOUT, "deadline of 0.05 s");
    CHECK_FAILS(byway_region_import(peers[0], &board->keys[1], &region), BYWAY_ERR_TIMEOUT,
                "deadline of 2 s");
    pthread_join(thread, NULL);
}

static void make_a_trial(struct rank *rank)
{
    with_1 = trial_make(rank, "h", "h", 1000);
}

/* The import that came too late must not keep the region from its owner. */
static void go_on(struct rank *rank)
{
    byway_transfer_options patient = notifying(NULL, 200);
    uint64_t seed = trial_begin(&with_1);
    CHECK_OK(trial_try(&with_1, GET, &patient));
    trial_end(&with_1, GET, seed, ARRIVED);
    trial_free(&with_1);
    CHECK_OK(byway_peer_status(peers[rank->rank]));
}

static void the_deadlines_in_an_agents_options_end_each_wait(void **state)
{
    (void)state;
    struct job *job = agents_start(&(struct job_options){2});
    job_run(job, 0, connect_hastily);
    job_run(job, EVERY_RANK, agent_connect);
    job_run(job, EVERY_RANK, make_a_trial);
    job_signal(job, 1, SIGSTOP);
    job_run(job, 0, wait_in_vain);
    job_signal(job, 1, SIGCONT);
    job_run(job, EVERY_RANK, go_on);
    agents_end(job);
}

static void notify_until_refused(struct rank *rank)
{
    static char data[BYWAY_NOTIFICATION_MAX];
    byway_transfer_options options = {sizeof options, 0, data, sizeof data};
    byway_notification *notification;
    byway_transfer *transfer;
    byway_status status = BYWAY_OK;
    int count = 0;
    for (; status == BYWAY_OK && count <= 256; count += status == BYWAY_OK) {
        CHECK_OK(byway_put(peers[rank->rank], NULL, NULL, 0, &options, &transfer));
        status = finish(transfer);
    }
    CHECK_FAILS(status, BYWAY_ERR_NO_MEMORY, "256 MiB of notifications that nobody has taken");
    CHECK(count == 255);
    CHECK_OK(byway_notification_take(agents[rank->rank], 0, &notification));
    byway_notification_free(notification);
    CHECK_OK(byway_put(peers[rank->rank], NULL, NULL, 0, &options, &transfer));
    CHECK_OK(finish(transfer));
}

static void notifications_that_nobody_takes_have_a_limit(void **state)
{
    (void)state;
    struct job *job = agents_join(&(struct job_options){1});
    job_run(job, 0, notify_until_refused);
    agents_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(several_peers_join_and_leave),
        JOB_TEST(a_death_touches_no_other_peer_and_no_group),
        JOB_TEST(a_wrong_secret_and_a_stale_address_are_refused),
        JOB_TEST(the_deadlines_in_an_agents_options_end_each_wait),
        JOB_TEST(notifications_that_nobody_takes_have_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
