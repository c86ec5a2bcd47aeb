#include "tests/support/hosts.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/job.h"

static int host_size;
static int spaces[JOB_RANKS];

static bool write_to(const char *path, const char *format, unsigned number)
{
    FILE *file = fopen(path, "w");
    if (file)
        fprintf(file, format, number);
    return file && fclose(file) == 0;
}

bool become_root(void)
{
    unsigned user = getuid();
    unsigned group = getgid();
    return unshare(CLONE_NEWUSER) == 0 && write_to("/proc/self/setgroups", "deny", 0) &&
           write_to("/proc/self/uid_map", "0 %u 1", user) &&
           write_to("/proc/self/gid_map", "0 %u 1", group);
}

/* Enters a new one, and returns its descriptor. */
static int make_space(void)
{
    return unshare(CLONE_NEWNET) == 0 ? open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC) : -1;
}

static BW_PRINTF(1, 2) bool ip(const char *format, ...)
{
    FILE *commands = popen("PATH=$PATH:/usr/sbin:/sbin ip -batch -", "w");
    if (!commands)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(commands, format, arguments);
    va_end(arguments);
    errno = ENOTSUP;
    return pclose(commands) == 0;
}

static bool add_host(int host, int hub)
{
    return (spaces[host] = make_space()) >= 0 &&
           ip("link set lo up\n"
              "link add eth1 type veth peer name port%d netns /proc/%d/fd/%d\n"
              "address add 10.88.0.%d/24 dev eth1\n"
              "link set eth1 up\n",
              host, (int)getpid(), hub, host + 1) &&
           setns(hub, CLONE_NEWNET) == 0 && ip("link set port%d up master eth1\n", host);
}

/* From a new user namespace the simulator's supervisor is out of reach, so the probe's helpers are
 * sent to this process for the GPUs' memory. */
static void stand_in_for_simulator(void)
{
    const char *memory = getenv("BWSIM_MEMORY");
    const char *rest = memory ? strchr(memory, ':') : NULL;
    char own[96];
    if (rest) {
        snprintf(own, sizeof own, "%d%s", (int)getpid(), rest);
        setenv("BWSIM_MEMORY", own, 1);
    }
}

bool hosts_make(int size)
{
    host_size = size;
    stand_in_for_simulator();
    int hub = become_root() ? make_space() : -1;
    bool made = hub >= 0 && ip("link set lo up\n"
                               "link add name eth1 up type bridge\n"
                               "link add name spare up type bridge\n"
                               "address add 10.88.0.254/24 dev eth1\n");
    for (int host = 0; made && host * size < JOB_RANKS; host++)
        made = add_host(host, hub);
    if (made)
        setenv("BYWAY_IFNAME", "eth1", 1);
    else
        printf("skipped: it needs user namespaces, ip(8) and a bridge: %s\n", strerror(errno));
    return made;
}

bool hosts_plug(int host, enum hosts_place place)
{
    return ip("link set port%d master %s\n"
              "link set port%d type bridge_slave isolated %s\n",
              host, place == HOSTS_SPARE ? "spare" : "eth1", host,
              place == HOSTS_ISOLATED ? "on" : "off");
}

void hosts_enter(int rank)
{
    CHECK(setns(spaces[rank / host_size], CLONE_NEWNET) == 0);
}

bool hosts_run(int rank, const char *command)
{
    int status = 1;
    pid_t pid = fork();
    if (!pid) {
        if (!setns(spaces[rank / host_size], CLONE_NEWNET))
            execlp("sh", "sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; eval \"$0\"", command, NULL);
        _exit(1);
    }
    return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

/* The socket is on the switch, and connects to itself. */
bool hosts_can_reset(void)
{
    struct sockaddr_in own = {AF_INET, htons(20000), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool can = !bind(fd, (struct sockaddr *)&own, sizeof own) &&
               !connect(fd, (struct sockaddr *)&own, sizeof own) &&
               !system("PATH=$PATH:/usr/sbin:/sbin " HOSTS_RESET) &&
               bw_wait_fds(&(struct pollfd){.fd = fd}, 1, 0);
    close(fd);
    if (!can)
        printf("skipped: it needs ss(8), and a kernel with CONFIG_INET_DIAG_DESTROY\n");
    return can;
}
