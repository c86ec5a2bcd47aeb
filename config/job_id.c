#include "config/job_id.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "config/values.h"

/* FNV-1a. */
static void add(struct bw_launcher *launcher, const void *bytes, size_t count, enum bw_scope scope)
{
    for (size_t i = 0; i < count; i++)
        launcher->job =
            (launcher->job ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    if (scope > launcher->scope)
        launcher->scope = scope;
}

static bool add_variable(struct bw_launcher *launcher, const char *variable, enum bw_scope scope)
{
    const char *value = getenv(variable);
    if (value && *value)
        add(launcher, value, strlen(value) + 1, scope);
    return value && *value;
}

/* The static rendezvous calls every run "none". Each agent keeps its workers' error files in a
 * folder with a random name. */
void bw_identify_torchrun(struct bw_launcher *launcher)
{
    const char *file = getenv("TORCHELASTIC_ERROR_FILE");
    const char *end = file ? strstr(file, "/attempt_") : NULL;
    /* A script that plays torchrun on several hosts may leave the port at torchrun's default. */
    if (!add_variable(launcher, "MASTER_PORT", BW_SCOPE_ROOT) && launcher->local_rank >= 0 &&
        launcher->hosts == BW_HOSTS_SEVERAL)
        add(launcher, "29500", sizeof "29500", BW_SCOPE_ROOT);
    add_variable(launcher, "TORCHELASTIC_RUN_ID", BW_SCOPE_NONE);
    if (end && launcher->hosts == BW_HOSTS_ONE)
        add(launcher, file, end - file, BW_SCOPE_ALL);
}

/* The namespace is made of mpirun's host name and pid, which containers repeat. The transport key
 * is random, and the server's address holds the port of this host's daemon. */
void bw_identify_open_mpi(struct bw_launcher *launcher)
{
    bool on_one_host = launcher->hosts == BW_HOSTS_ONE;
    add_variable(launcher, "PMIX_NAMESPACE", on_one_host ? BW_SCOPE_ROOT : BW_SCOPE_NONE);
    add_variable(launcher, "OMPI_MCA_ess_base_jobid", BW_SCOPE_NONE);
    add_variable(launcher, "OMPI_MCA_orte_precondition_transports", BW_SCOPE_ALL);
    if (on_one_host)
        add_variable(launcher, "PMIX_SERVER_URI2", BW_SCOPE_ALL);
    /* mpirun passes on only the variables that it is told to, so some hosts may lack this one. */
    const char *root = getenv("BYWAY_ROOT");
    if (launcher->scope == BW_SCOPE_NONE && !(root && *root))
        add_variable(launcher, "MASTER_PORT", BW_SCOPE_ROOT);
}

/* PMI_FD is one end of a socket pair that the host's proxy made, unless the program has closed it.
 * The pid is 0 if the proxy is outside this pid namespace. */
static bool add_proxy(struct bw_launcher *launcher)
{
    const char *number = getenv("PMI_FD");
    struct sockaddr_un name;
    socklen_t name_bytes = sizeof name;
    struct ucred proxy;
    struct stat space = {0};
    int fd;
    if (!number || bw_parse_integer(number, 0, INT_MAX, &fd) != BYWAY_OK ||
        getpeername(fd, (struct sockaddr *)&name, &name_bytes) ||
        name_bytes != sizeof name.sun_family ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &proxy, &(socklen_t){sizeof proxy}) || !proxy.pid ||
        proxy.pid == getpid() || stat("/proc/self/ns/pid", &space))
        return false;
    add(launcher, (uint64_t[]){proxy.pid, space.st_ino}, 2 * sizeof(uint64_t), BW_SCOPE_ALL);
    return true;
}

/* Hydra names no job. The two ids are at best those of an allocation, which can hold several. */
void bw_identify_hydra(struct bw_launcher *launcher)
{
    add_variable(launcher, "SLURM_JOB_ID", BW_SCOPE_NONE);
    add_variable(launcher, "PMI_JOBID", BW_SCOPE_NONE);
    if (launcher->hosts != BW_HOSTS_ONE || !add_proxy(launcher))
        add_variable(launcher, "MASTER_PORT", BW_SCOPE_ROOT);
}

void bw_identify_srun(struct bw_launcher *launcher)
{
    if (add_variable(launcher, "SLURM_JOB_ID", BW_SCOPE_NONE))
        add_variable(launcher, "SLURM_STEP_ID", BW_SCOPE_ALL);
}
