#include "config/launcher.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/job_id.h"
#include "config/values.h"

struct variables {
    const char *name;
    const char *rank;
    const char *size;
    const char *local_rank;
    const char *local_size; /* of these two, it has one */
    const char *host_count;
    const char *host_list; /* rank 0 is on the first; MASTER_ADDR overrides it */
    void (*identify)(struct bw_launcher *launcher);
};

enum {
    TORCHRUN,
    MPIRUN,
    MPIEXEC,
    RANK_ALONE,
    SRUN,
    LAUNCHERS
};

/* The innermost first. srun often starts the others, and a pod may have one RANK for all of its
 * processes, mpirun among them. */
static const struct variables launchers[LAUNCHERS] = {
    [TORCHRUN] = {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
                  .identify = bw_identify_torchrun},
    [MPIRUN] = {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
                .identify = bw_identify_open_mpi},
    [MPIEXEC] = {"mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
                 .identify = bw_identify_hydra},
    [RANK_ALONE] = {"torchrun", "RANK", "WORLD_SIZE", NULL, "LOCAL_WORLD_SIZE",
                    .identify = bw_identify_torchrun},
    /* A batch script has SLURM_PROCID and SLURM_NTASKS too, but only a step has these. */
    [SRUN] = {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
              .host_count = "SLURM_STEP_NUM_NODES", "SLURM_STEP_NODELIST", bw_identify_srun},
};

static const char *value_of(const char *variable)
{
    const char *value = variable ? getenv(variable) : NULL;
    return value && *value ? value : NULL;
}

static int number_in(struct bw_launcher *launcher, const char *variable, int least)
{
    const char *value = value_of(variable);
    int number = -1;
    if (value && bw_parse_integer(value, least, INT_MAX, &number) != BYWAY_OK &&
        !*launcher->problem)
        bw_text_append(launcher->problem, sizeof launcher->problem, "%s=%.64s: %s", variable, value,
                       byway_last_error());
    return number;
}

/* "gpu[07-09,12]-ib,login1" gives "gpu07-ib". */
static void first_host(const char *list, char *host, size_t size)
{
    bool in_numbers = false;
    bool past_first = false;
    for (; *list && (in_numbers || *list != ','); list++) {
        if (*list == '[' || *list == ']') {
            in_numbers = *list == '[';
            past_first = false;
        } else if (in_numbers && (*list == '-' || *list == ',')) {
            past_first = true;
        } else if (!past_first) {
            bw_text_append(host, size, "%c", *list);
        }
    }
}

static bool is_in_use(int which)
{
    const struct variables *variables = &launchers[which];
    /* srun's own PMI sets PMI_RANK too, and says less than its other variables do. */
    bool needs_local_rank = which == TORCHRUN || (which == MPIEXEC && value_of("SLURM_PROCID"));
    return value_of(variables->rank) && value_of(variables->size) &&
           (!needs_local_rank || value_of(variables->local_rank));
}

/* A group of one forms without complaint. So where a RANK that is not torchrun's own leaves it open
 * which launcher is the innermost, a process must not guess that it is alone. */
static void check_alone(struct bw_launcher *launcher, int chosen)
{
    for (int other = chosen + 1; other < LAUNCHERS && !value_of("TORCHELASTIC_RUN_ID"); other++) {
        const char *size = value_of(launchers[other].size);
        if ((chosen == TORCHRUN || chosen == RANK_ALONE || other == RANK_ALONE) &&
            is_in_use(other) && strcmp(size, "1") != 0 && !*launcher->problem)
            bw_text_append(
                launcher->problem, sizeof launcher->problem,
                "%s is 1 and %s is %.32s, so it is not clear whether this process is alone: unset "
                "the one that is not this job's, or set BYWAY_RANK and BYWAY_SIZE",
                launchers[chosen].size, launchers[other].size, size);
    }
}

static void describe(struct bw_launcher *launcher, const struct variables *variables, int size)
{
    int local_size = number_in(launcher, variables->local_size, 1);
    int host_count = number_in(launcher, variables->host_count, 1);
    launcher->name = variables->name;
    launcher->local_rank = number_in(launcher, variables->local_rank, 0);
    if (local_size > 0 || host_count > 0)
        launcher->hosts = local_size == size || host_count == 1 ? BW_HOSTS_ONE : BW_HOSTS_SEVERAL;
    if (value_of("MASTER_ADDR"))
        bw_text_copy(launcher->root, sizeof launcher->root, value_of("MASTER_ADDR"));
    else if (value_of(variables->host_list))
        first_host(value_of(variables->host_list), launcher->root, sizeof launcher->root);
    variables->identify(launcher);
}

void bw_launcher_detect(struct bw_launcher *launcher, int *rank, int *size)
{
    *launcher = (struct bw_launcher){
        .rank_variable = "BYWAY_RANK", .size_variable = "BYWAY_SIZE", .local_rank = -1};
    for (int i = 0; i < LAUNCHERS && *rank < 0 && !launcher->name; i++) {
        const struct variables *variables = &launchers[i];
        if (!is_in_use(i))
            continue;
        launcher->rank_variable = variables->rank;
        *rank = number_in(launcher, variables->rank, 0);
        if (*size < 0) {
            launcher->size_variable = variables->size;
            *size = number_in(launcher, variables->size, 1);
            if (*size == 1)
                check_alone(launcher, i);
        }
        describe(launcher, variables, *size);
    }
}

byway_status bw_launcher_check(const struct bw_launcher *launcher)
{
    return *launcher->problem ? bw_fail(BYWAY_ERR_CONFIG, "%s", launcher->problem) : BYWAY_OK;
}
