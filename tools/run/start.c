/* Starting ranks: their environment, their input and their tie to the launcher. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "tools/run/job.h"

static byway_status export(const char *name, const char *prefix, int number)
{
    char value[32];
    snprintf(value, sizeof value, "%s%d", prefix, number);
    return setenv(name, value, 1) == 0 ? BYWAY_OK : bw_fail_memory();
}

/* The socket stays bound, and never listens, until the launcher exits. That keeps the kernel from
 * handing the port to anyone else, while rank 0 can still bind it with SO_REUSEADDR. */
static byway_status reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int yes = 1;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
        bind(fd, (struct sockaddr *)&address, length) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &length) != 0)
        return bw_fail_errno("cannot reserve a port on 127.0.0.1");
    return export("BYWAY_ROOT", "127.0.0.1:", ntohs(address.sin_port));
}

static byway_status make_secret(void)
{
    unsigned char secret[32];
    char text[2 * sizeof secret + 1];
    if (sodium_init() < 0)
        return bw_fail(BYWAY_ERR_SYSTEM, "libsodium cannot start, so there is no secret");
    randombytes_buf(secret, sizeof secret);
    sodium_bin2hex(text, sizeof text, secret, sizeof secret);
    unsetenv("BYWAY_SECRET_FILE");
    return setenv("BYWAY_SECRET", text, 1) == 0 ? BYWAY_OK : bw_fail_memory();
}

static byway_status catch_signals(struct bw_job *job)
{
    static const int caught[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < BW_COUNT(caught); i++)
        sigaddset(&set, caught[i]);
    /* An inherited SIG_IGN would have the kernel discard the ranks' exit statuses. */
    signal(SIGCHLD, SIG_DFL);
    job->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (job->signals < 0)
        return bw_fail_errno("cannot catch signals");
    sigprocmask(SIG_BLOCK, &set, &job->original_mask);
    return BYWAY_OK;
}

byway_status bw_job_prepare(struct bw_job *job)
{
    bw_fd_reserve_standard();
    BW_TRY(export("BYWAY_SIZE", "", job->size));
    BW_TRY(reserve_port());
    BW_TRY(make_secret());
    bw_job_adopt_strays(job);
    return catch_signals(job);
}

static bool drop_input(void)
{
    close(STDIN_FILENO);
    return open("/dev/null", O_RDONLY) == STDIN_FILENO;
}

/* Writes errno to `report` if the command does not start. */
static _Noreturn void become_rank(const struct bw_job *job, int rank, char **command,
                                  pid_t launcher, int report)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher)
        _exit(BW_EXIT_FAILED);
    sigprocmask(SIG_SETMASK, &job->original_mask, NULL);
    if (rank == 0 || drop_input())
        execvp(command[0], command);
    int error = errno;
    _exit(write(report, &error, sizeof error) == sizeof error ? BW_EXIT_USAGE : BW_EXIT_FAILED);
}

byway_status bw_fail_to_run(const char *command, int error)
{
    const char *why = strerror(error);
    if (error == ENOENT && access(command, F_OK) == 0)
        why = strchr(command, '/')
                  ? "its interpreter is missing; check its first line, and for CRLF line ends"
                  : "it is not on PATH; put ./ before the name of a file in this folder";
    return bw_fail(BYWAY_ERR_ARGUMENT, "cannot run '%s': %s", command, why);
}

byway_status bw_job_start(struct bw_job *job, int rank, char **command)
{
    BW_TRY(export("BYWAY_RANK", "", rank));
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return bw_fail_errno("cannot start rank %d", rank);
    pid_t launcher = getpid();
    pid_t pid = fork();
    if (pid == 0)
        become_rank(job, rank, command, launcher, report[1]);
    byway_status status = pid < 0 ? bw_fail_errno("cannot start rank %d", rank) : BYWAY_OK;
    close(report[1]);
    int error;
    if (pid > 0 && read(report[0], &error, sizeof error) == sizeof error) {
        waitpid(pid, NULL, 0);
        status = bw_fail_to_run(command[0], error);
    }
    close(report[0]);
    BW_TRY(status);
    job->pids[rank] = pid;
    job->running++;
    return BYWAY_OK;
}
