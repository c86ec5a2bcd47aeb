/* The status socket: who gets an answer, whom the tool believes, and askers that misbehave. All of
 * it happens in a network namespace of the test's own. */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/status/ask.h"
#include "tests/support/hosts.h"
#include "tests/support/regroup.h"
#include "transport/monitor/status.h"
#include "transport/monitor/status_format.h"
#include "transport/monitor/status_socket.h"

#define OWNER 61001
#define STRANGER 61002
#define PATIENCE (120 * BW_SECOND)

static bool has_users;

static void become(uid_t user)
{
    CHECK(!setresuid(user, user, user) && !prctl(PR_SET_DUMPABLE, 1));
}

static void become_owner(void)
{
    become(OWNER);
}

static void become_stranger(void)
{
    become(STRANGER);
}

static void as_owner(int rank)
{
    (void)rank;
    become_owner();
}

static int teardown(void **state)
{
    before_asking = NULL;
    return job_teardown(state);
}

static void need_users(void)
{
    if (!has_users) {
        print_message("it needs root, to act as other users\n");
        skip();
    }
}

/* To the first process that is listed. */
static struct bw_control_socket dial(void)
{
    char line[512];
    char *name = NULL;
    FILE *sockets = fopen("/proc/net/unix", "re");
    while (sockets && !name && fgets(line, sizeof line, sockets))
        name = strstr(line, " @" BW_STATUS_PREFIX);
    CHECK(sockets && name && !fclose(sockets));
    name[strcspn(name, "\n")] = 0;
    struct bw_address address = bw_status_address(name + 2);
    int fd = bw_socket_connect(&address);
    CHECK(fd >= 0);
    return BW_CONTROL_SOCKET(fd);
}

static byway_status put(struct bw_control_socket *sock, const void *body, size_t bytes)
{
    return bw_control_socket_send(sock, &(struct bw_control_message){BW_STEP_STATUS, body, bytes},
                                  0);
}

/* BYWAY_ERR_PEER if the process hangs up. */
static byway_status outcome_of(const void *question, size_t bytes)
{
    struct bw_control_socket sock = dial();
    struct bw_message *answer = NULL;
    put(&sock, question, bytes);
    byway_status status = bw_control_socket_receive(&sock, bw_after(PATIENCE), &answer);
    bw_message_free(answer);
    bw_control_socket_close(&sock);
    return status;
}

static byway_status outcome_for(uid_t user)
{
    int status;
    fflush(NULL);
    pid_t pid = fork();
    if (!pid) {
        become(user);
        _exit(outcome_of(&(struct bw_status_route){0}, sizeof(struct bw_status_route)));
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return WEXITSTATUS(status);
}

static void only_the_owner_and_root_are_answered(void **state)
{
    (void)state;
    char pid[16];
    need_users();
    struct job *job = job_join(&(struct job_options){2, false, false, PATIENT, as_owner});
    snprintf(pid, sizeof pid, "%d", (int)job_pid(job, 0));
    assert_int_equal(outcome_for(OWNER), BYWAY_OK);
    assert_int_equal(outcome_for(STRANGER), BYWAY_ERR_PEER);
    expect_match("No Byway job*", ask_for_text(0, ""));
    expect_match("*2 ranks*", ask_for_text(0, pid));
    before_asking = become_stranger;
    expect_match("No Byway job*", ask_for_text(0, pid));
    before_asking = become_owner;
    await_answer("*", "idle idle []");
}

static int listen_as(uid_t user, const char *name)
{
    struct bw_address address = bw_status_address(name);
    assert_int_equal(seteuid(user), 0);
    int listener = bw_socket_listen(&address);
    assert_int_equal(seteuid(0), 0);
    assert_true(listener >= 0);
    return listener;
}

static void another_user_s_socket_is_not_asked(void **state)
{
    (void)state;
    need_users();
    int listener = listen_as(STRANGER, BW_STATUS_PREFIX "1-1-1");
    for (int as_root = 0; as_root < 2; as_root++) {
        before_asking = as_root ? NULL : become_owner;
        expect_match("No Byway job*", ask_for_text(0, ""));
        int fd = bw_socket_accept(listener);
        assert_int_equal(read(fd, &(char){0}, 1), 0);
        bw_socket_close(&fd);
    }
    bw_socket_close(&listener);
}

static void another_release_is_named(void **state)
{
    (void)state;
    int listener = listen_as(0, BW_STATUS_PREFIX "ff-1-1");
    expect_match("*runs another release*", ask_for_text(0, ""));
    bw_socket_close(&listener);
}

/* A rank's report and its group's members, each with one word made too large in turn. */
static void damaged_answers_are_survived(void **state)
{
    (void)state;
    int listener = listen_as(0, BW_STATUS_PREFIX "1-1-1");
    struct answers {
        struct {
            struct bw_status_route route;
            struct bw_status_rank rank;
            struct bw_status_peer peer;
        } report;
        struct {
            struct bw_status_route route;
            struct bw_status_member members[1];
        } group;
    };
    for (size_t at = 0; at <= sizeof(struct answers); at += sizeof(uint32_t)) {
        const struct bw_status_call call = {1, BW_BEGUN, BW_SECOND};
        struct answers answers = {
            {{.process = 1}, {7, 0, 1, .peer_count = 1, .collective = call}, {.messages = {call}}},
            {{.process = 1, .members_of = 7}, {{1, .host = "here"}}}};
        FILE *output;
        int status;
        if (at < sizeof answers)
            memset((char *)&answers + at, 0xfe, sizeof(uint32_t));
        pid_t tool = ask_begin("--json", &output);
        assert_true(bw_wait_fds(&(struct pollfd){listener, POLLIN}, 1, bw_after(PATIENCE)));
        struct bw_control_socket sock = BW_CONTROL_SOCKET(bw_socket_accept(listener));
        put(&sock, &answers.report, sizeof answers.report);
        put(&sock, &answers.group, sizeof answers.group);
        shutdown(sock.fd, SHUT_WR);
        json_t *answer = json_loadf(output, 0, NULL);
        assert_int_equal(waitpid(tool, &status, 0), tool);
        assert_int_equal(status, 0);
        expect_json(answer, "format", "1");
        json_decref(answer);
        fclose(output);
        bw_control_socket_close(&sock);
    }
    bw_socket_close(&listener);
}

static void sum(struct rank *rank)
{
    int32_t count = 1;
    byway_request request;
    CHECK_OK(
        byway_all_reduce(rank->group, &count, &count, 1, BYWAY_INT32, BYWAY_SUM, NULL, &request));
    CHECK_OK(byway_wait(request));
    CHECK(count == rank->ranks);
}

static void stuck_and_garbled_askers_do_no_harm(void **state)
{
    (void)state;
    struct bw_control_socket stuck[2 * BW_STATUS_FDS];
    const struct bw_status_route question = {0};
    struct job *job = job_join(&(struct job_options){2, true, false, PATIENT});
    uint64_t id = strtoull(
        json_string_value(json_at(await_answer("*", "idle idle []"), "groups/0/id")), NULL, 16);
    for (size_t i = 0; i < BW_COUNT(stuck); i++) {
        stuck[i] = dial();
        if (i % 3 == 1)
            assert_int_equal(write(stuck[i].fd, "x", 1), 1);
        /* It asks until the process takes no more, and reads nothing. */
        for (int pause = 0; i % 3 == 2 && pause < 4;
             pause++, bw_wait_fds(NULL, 0, bw_after(5 * BW_MS)))
            while (put(&stuck[i], &question, sizeof question) == BYWAY_OK)
                ;
    }
    await_answer("*", "idle idle []");
    assert_int_equal(outcome_of("", 0), BYWAY_ERR_PEER);
    assert_int_equal(outcome_of(&question, sizeof question - 1), BYWAY_ERR_PEER);
    assert_int_equal(outcome_of(&(struct bw_status_route){.hop_count = ~0U}, sizeof question),
                     BYWAY_ERR_PEER);
    assert_int_equal(outcome_of(&(struct bw_status_route){.travelled = 1}, sizeof question),
                     BYWAY_ERR_PEER);

    /* Routes that lead nowhere are dropped, so the first answer is to the last question. */
    struct {
        struct bw_status_route route;
        struct bw_status_hop hop;
    } routes[] = {{{.hop_count = 1}, {id, {0, ~0U}}},
                  {{.hop_count = 1}, {id, {2, 0}}},
                  {{.hop_count = 1}, {id, {0, 0}}},
                  {{.hop_count = 1}, {id + 1, {0, 1}}},
                  {{.process = 5, .hop_count = 1}, {id, {0, 1}}}};
    struct bw_control_socket sock = dial();
    struct bw_message *answer;
    for (size_t i = 0; i < BW_COUNT(routes); i++)
        assert_int_equal(put(&sock, &routes[i], sizeof *routes), BYWAY_OK);
    assert_int_equal(bw_control_socket_receive(&sock, bw_after(PATIENCE), &answer), BYWAY_OK);
    assert_int_equal(((struct bw_status_route *)answer->body)->process, 5);
    bw_message_free(answer);
    bw_control_socket_close(&sock);

    job_run(job, EVERY_RANK, sum);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
    for (size_t i = 0; i < BW_COUNT(stuck); i++)
        bw_control_socket_close(&stuck[i]);
}

static void use_up_descriptors(struct rank *rank)
{
    (void)rank;
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    while (open("/dev/null", O_RDONLY) >= 0)
        ;
}

static void a_process_without_descriptors_answers_through_another(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){2, false, false, PATIENT});
    job_run(job, 0, use_up_descriptors);
    await_answer("*", "idle idle []");
    job_run(job, EVERY_RANK, sum);
}

#define TEST(name) cmocka_unit_test_teardown(name, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_the_owner_and_root_are_answered),
        TEST(another_user_s_socket_is_not_asked),
        TEST(another_release_is_named),
        TEST(damaged_answers_are_survived),
        TEST(stuck_and_garbled_askers_do_no_harm),
        TEST(a_process_without_descriptors_answers_through_another),
    };
    has_users = !geteuid() && !seteuid(OWNER) && !seteuid(0) && !prctl(PR_SET_DUMPABLE, 1) &&
                !unshare(CLONE_NEWNET);
    if ((!has_users && (!become_root() || unshare(CLONE_NEWNET))) ||
        system("PATH=$PATH:/usr/sbin:/sbin ip link set lo up")) {
        printf("skipped: it needs a network namespace and ip(8)\n");
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
