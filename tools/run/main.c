/* byway-run: starts the ranks of a job on this host. */
#include <errno.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/run/job.h"
#include "tools/run/nccl.h"

static const struct option options[] = {
    {"ranks", required_argument, NULL, 'n'}, {"nccl", no_argument, NULL, 'c'}, BW_CLI_OPTIONS};

static const struct bw_cli cli = {
    .name = "byway-run",
    .letters = "+:hn:",
    .options = options,
    .help = "Usage: byway-run -n N [--nccl] [--] COMMAND [ARGUMENT]...\n"
            "       byway-run --nccl [--] COMMAND [ARGUMENT]...\n"
            "\n"
            "Starts N copies of COMMAND on this host, as the ranks of one Byway job. Each gets\n"
            "BYWAY_RANK, BYWAY_SIZE, BYWAY_ROOT and a fresh BYWAY_SECRET. Only rank 0 reads\n"
            "standard input. When a rank fails, the others have 3 seconds to finish, and then\n"
            "get SIGTERM and, 2 seconds later, SIGKILL. So does whatever they leave running.\n"
            "\n"
            "  -n, --ranks N   how many ranks to start\n"
            "      --nccl      put Byway in the place of NCCL or RCCL, in COMMAND and all that it\n"
            "                  starts. Without -n, COMMAND runs once, and gives the exit status\n"
            "  -h, --help      show this help\n"
            "      --version   show the version\n"
            "\n"
            "Exit status: 0 if every rank succeeded, 1 if one failed, 2 for bad usage or a\n"
            "command that cannot be run.\n",
};

int main(int argc, char **argv)
{
    static struct bw_job job = {.cli = &cli};
    bool nccl = false;
    for (int option; (option = bw_cli_next(&cli, argc, argv)) != -1;) {
        if (option == 'n')
            job.size = (int)bw_cli_number(&cli, "-n", optarg, 1, BW_JOB_RANKS_MAX);
        else
            nccl = true;
    }
    if (job.size == 0 && !nccl)
        bw_cli_refuse(&cli, "say how many ranks to start, with -n N");
    if (optind == argc)
        bw_cli_refuse(&cli, "no command to run");

    if (nccl && bw_preload_nccl() != BYWAY_OK) {
        bw_cli_say(&cli, "%s", byway_last_error());
        return BW_EXIT_FAILED;
    }
    if (job.size == 0) {
        execvp(argv[optind], argv + optind);
        (void)bw_fail_to_run(argv[optind], errno);
        bw_cli_say(&cli, "%s", byway_last_error());
        return BW_EXIT_USAGE;
    }

    byway_status status = bw_job_prepare(&job);
    for (int rank = 0; rank < job.size && status == BYWAY_OK; rank++)
        status = bw_job_start(&job, rank, argv + optind);
    if (status != BYWAY_OK)
        bw_log_as(cli.name, "%s", byway_last_error());
    if (bw_job_supervise(&job, status != BYWAY_OK))
        return BW_EXIT_OK;
    return status == BYWAY_ERR_ARGUMENT ? BW_EXIT_USAGE : BW_EXIT_FAILED;
}
