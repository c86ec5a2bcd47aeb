/* The status socket: who gets an answer, whom the tool believes, and askers that misbehave. All of
 * it happens in a network namespace of the test's own. */
#include <fcntl.h>
#include <malloc.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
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

/* Finds the listening sockets whose names begin so, and gives how many. */
static size_t find_listeners(const char *prefix, struct bw_address *found, size_t most)
{
    size_t count = 0;
    FILE *sockets = fopen("/proc/net/unix", "re");
    for (char line[512]; sockets && count < most && fgets(line, sizeof line, sockets);) {
        const char *name = strstr(line, " @");
        line[strcspn(line, "\n")] = 0;
        if (name && !strncmp(name + 2, prefix, strlen(prefix)) && strstr(line, " 00010000 "))
            found[count++] = bw_status_address(name + 2);
    }
    CHECK(sockets && !fclose(sockets));
    return count;
}

/* To the first process that is listed. */
static struct bw_control_socket dial(void)
{
    struct bw_address address;
    CHECK(find_listeners(BW_STATUS_PREFIX, &address, 1));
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

/* Gives its group's id. */
static uint64_t await_idle_pair(void)
{
    return strtoull(json_string_value(json_at(await_answer("*", "idle idle []"), "groups/0/id")),
                    NULL, 16);
}

static void stuck_and_garbled_askers_do_no_harm(void **state)
{
    (void)state;
    struct bw_control_socket stuck[2 * BW_STATUS_FDS];
    const struct bw_status_route question = {0};
    struct job *job = job_join(&(struct job_options){2, true, false, PATIENT});
    uint64_t id = await_idle_pair();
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

static void hold_little_memory(struct rank *rank)
{
    (void)rank;
    CHECK(mallinfo2().uordblks < 32 * BW_MIB);
}

/* Each question would take over 5 KiB while it waits for the stopped rank to relay it. */
static void questions_do_not_pile_up_for_a_stopped_relay(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){2, false, false, PATIENT});
    struct {
        struct bw_status_route route;
        struct bw_status_hop hops[BW_STATUS_HOPS_MAX];
    } question = {{.hop_count = BW_STATUS_HOPS_MAX}, {{await_idle_pair()}}};
    struct bw_control_socket sock = dial();
    struct ucred owner;
    assert_true(bw_socket_peer(sock.fd, &owner));
    int asked = owner.pid == job_pid(job, 1);
    question.hops[0].ranks[0] = asked;
    question.hops[0].ranks[1] = !asked;
    job_signal(job, !asked, SIGSTOP);
    for (int i = 0; i < 10000; i++)
        assert_int_equal(bw_control_socket_send(&sock, &BW_CONTROL_MESSAGE(STATUS, &question),
                                                bw_after(PATIENCE)),
                         BYWAY_OK);
    job_run(job, asked, hold_little_memory);
    bw_control_socket_close(&sock);
    job_signal(job, !asked, SIGCONT);
    await_idle_pair();
    job_run(job, EVERY_RANK, sum);
    job_end(job);
}

static void answers_do_not_pile_up_for_a_stuck_asker(void **state)
{
    (void)state;
    static const char answer[BW_MIB];
    int fds[2];
    unsigned queued = 0;
    assert_int_equal(bw_socket_pair(fds), BYWAY_OK);
    struct bw_status_socket socket = {BW_CONTROL_SOCKET(fds[0])};
    for (int i = 0; i < 64; i++)
        bw_status_send(&socket, answer, sizeof answer);
    for (const struct bw_message *message = socket.unsent.first; message; message = message->next)
        queued++;
    assert_in_range(queued, 1, 17);
    bw_status_close(&socket);
    bw_socket_close(&fds[1]);
}

/* It accepts nothing. Closing it resets its connections. */
static int listen_on_loopback(void)
{
    struct bw_address address = {sizeof(struct sockaddr_in)};
    *(struct sockaddr_in *)&address.storage =
        (struct sockaddr_in){AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = bw_socket_listen(&address);
    assert_true(listener >= 0);
    return listener;
}

/* Sends a byte with a descriptor whose last close blocks for as long as `sink` is open. Nobody may
 * be reading, or that close could be the one here. */
static void queue_lingering(int fd, int sink, int flags)
{
    static char bytes[64 * BW_KIB];
    struct sockaddr_in address;
    socklen_t length = sizeof address;
    int lingering = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(!setsockopt(lingering, SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)) &&
          !setsockopt(sink, SOL_SOCKET, SO_RCVBUF, &(int){1}, sizeof(int)) &&
          !setsockopt(lingering, SOL_SOCKET, SO_LINGER, &(struct linger){1, 1000},
                      sizeof(struct linger)) &&
          !getsockname(sink, (struct sockaddr *)&address, &length) &&
          !connect(lingering, (struct sockaddr *)&address, length));
    while (send(lingering, bytes, sizeof bytes, MSG_DONTWAIT) > 0)
        ;
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(control.bytes + CMSG_LEN(0), &lingering, sizeof lingering);
    struct msghdr packet = {NULL, 0, &(struct iovec){bytes, 1}, 1, &control, sizeof control};
    if (sendmsg(fd, &packet, flags) != 1) /* not every kernel has MSG_OOB for local sockets */
        CHECK(errno == EOPNOTSUPP && sendmsg(fd, &packet, 0) == 1);
    close(lingering);
}

static void dial_with_lingering(const struct bw_address *address, int sink, int flags)
{
    assert_int_equal(seteuid(STRANGER), 0);
    int fd = bw_socket_connect(address);
    assert_int_equal(seteuid(0), 0);
    queue_lingering(fd, sink, flags);
    bw_socket_close(&fd);
}

static void split(struct rank *rank)
{
    byway_group *child;
    CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &child));
    CHECK_OK(byway_group_destroy(child));
}

static void another_user_s_descriptors_block_no_thread_of_a_job(void **state)
{
    (void)state;
    struct bw_address addresses[8];
    need_users();
    struct job *job = job_join(&(struct job_options){2, false, false, PATIENT});
    int sink = listen_on_loopback();
    size_t count = find_listeners("byway", addresses, BW_COUNT(addresses));
    assert_true(count >= 4); /* each rank's listener, and its monitor's */
    for (int rank = 0; rank < 2; rank++)
        job_signal(job, rank, SIGSTOP);
    for (size_t i = 0; i < 2 * count; i++)
        dial_with_lingering(&addresses[i / 2], sink, i % 2 ? MSG_OOB : 0);
    for (int rank = 0; rank < 2; rank++)
        job_signal(job, rank, SIGCONT);
    await_idle_pair();
    job_run(job, EVERY_RANK, split);
    job_end(job);
    bw_socket_close(&sink);
}

static bool accepts_again(void *listener)
{
    return bw_socket_accept(*(int *)listener) < 0 && errno == EAGAIN;
}

/* A call that blocked would meet the alarm. */
static void another_user_s_descriptors_block_no_close_or_read(void **state)
{
    (void)state;
    need_users();
    alarm(PATIENCE / BW_SECOND);
    int sink = listen_on_loopback();
    struct bw_address address = bw_status_address("test");
    int listener = listen_as(STRANGER, "test");
    struct bw_status_socket dialled = {BW_CONTROL_SOCKET(bw_socket_connect(&address))};
    int accepted = bw_socket_accept(listener);
    queue_lingering(accepted, sink, 0);
    assert_null(bw_status_receive(&dialled));
    assert_int_equal(dialled.sock.fd, -1);
    bw_socket_close(&accepted);
    bw_socket_close(&listener);

    /* Connections that were never accepted, and more of them than get a thread. */
    int idle = listen_as(0, "idle");
    listener = listen_as(0, "test");
    for (int i = 0; i < 100; i++)
        dial_with_lingering(&address, sink, 0);
    bw_socket_close(&listener);
    assert_int_equal(bw_socket_accept(idle), -1);
    assert_int_equal(errno, EBUSY);
    bw_socket_close(&sink);
    assert_true(bw_wait_until(accepts_again, &idle, bw_after(PATIENCE)));
    bw_socket_close(&idle);
    alarm(0);
}

/* As between the probe's helpers of two users' ranks. */
static void a_copy_of_another_user_s_socket_pair_outlives_a_close(void **state)
{
    (void)state;
    int fds[2];
    need_users();
    assert_int_equal(seteuid(STRANGER), 0);
    assert_int_equal(bw_socket_pair(fds), BYWAY_OK);
    assert_int_equal(seteuid(0), 0);
    int copy = dup(fds[0]);
    bw_socket_close(&fds[0]);
    assert_int_equal(send(copy, "x", 1, MSG_NOSIGNAL), 1);
    close(copy);
    bw_socket_close(&fds[1]);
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
        TEST(questions_do_not_pile_up_for_a_stopped_relay),
        TEST(answers_do_not_pile_up_for_a_stuck_asker),
        TEST(a_process_without_descriptors_answers_through_another),
        TEST(another_user_s_descriptors_block_no_thread_of_a_job),
        TEST(another_user_s_descriptors_block_no_close_or_read),
        TEST(a_copy_of_another_user_s_socket_pair_outlives_a_close),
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
