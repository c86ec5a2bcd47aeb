/* What torchrun, mpirun and srun tell a process about its job. */
#ifndef BW_CONFIG_LAUNCHER_H
#define BW_CONFIG_LAUNCHER_H

#include "base/status.h"

enum bw_hosts {
    BW_HOSTS_UNKNOWN,
    BW_HOSTS_ONE,
    BW_HOSTS_SEVERAL,
};

/* Among which jobs the launcher's `job` is unique. */
enum bw_scope {
    BW_SCOPE_NONE,
    BW_SCOPE_ROOT, /* those whose rank 0 is in one network namespace, as a port's number is */
    BW_SCOPE_ALL,
};

struct bw_launcher {
    const char *name;          /* NULL if none was found, or BYWAY_RANK is set */
    const char *rank_variable; /* those in force, Byway's own included */
    const char *size_variable;
    int local_rank; /* or -1 */
    enum bw_hosts hosts;
    char root[256]; /* the host of rank 0, if the launcher names it */
    uint64_t job;   /* a digest that is equal for the ranks of one job */
    enum bw_scope scope;
    char problem[512]; /* a bad value matters only to a group that is made from the environment */
};

/* Sets *rank and *size where they are -1. */
void bw_launcher_detect(struct bw_launcher *launcher, int *rank, int *size);

byway_status bw_launcher_check(const struct bw_launcher *launcher);

#endif
