/* byway-perf: times transfers and checks their data. This file makes the ranks. */
#include <stdlib.h>

#include "config/launcher.h"
#include "tools/measure/threads.h"
#include "tools/perf/rank.h"

static byway_status create_groups(const struct bw_perf_options *options, byway_group **groups)
{
    byway_group_options settings = BYWAY_GROUP_OPTIONS_INIT;
    settings.gpu = options->on_gpu ? BYWAY_GPU_AUTO : BYWAY_GPU_NONE;
    if (options->threads)
        return byway_group_create_all(&settings, options->threads, NULL, groups);
    return byway_group_create(&settings, groups);
}

static bool has_launcher(void)
{
    struct bw_launcher launcher;
    int rank = -1, size = -1;
    bw_launcher_detect(&launcher, &rank, &size);
    return launcher.name || getenv("BYWAY_RANK") || getenv("BYWAY_SIZE");
}

int main(int argc, char **argv)
{
    struct bw_perf_options options;
    bw_perf_options_parse(argc, argv, &options);
    if (options.question.file)
        return bw_cli_finish(&bw_perf_cli, bw_perf_predict(&bw_perf_cli, &options.question));
    if (!options.threads && !has_launcher())
        bw_cli_refuse(&bw_perf_cli,
                      "no ranks: start it as 'byway-run -n 2 byway-perf %s', or add --threads 2",
                      options.traffic->name);

    /* Threads that share a GPU deadlock if their streams share a hardware queue. */
    if (options.threads)
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

    byway_group *groups[BW_THREADS_MAX];
    byway_status status = create_groups(&options, groups);
    if (status != BYWAY_OK) {
        bw_cli_say(&bw_perf_cli, "%s", byway_last_error());
        return status == BYWAY_ERR_CONFIG ? BW_EXIT_USAGE : BW_EXIT_FAILED;
    }
    int count = options.threads ? options.threads : 1;
    enum bw_exit code = bw_threads_run(&bw_perf_cli, groups, count, bw_perf_run_rank, &options);
    return bw_cli_finish(&bw_perf_cli, bw_threads_leave(&bw_perf_cli, groups, count, code));
}
