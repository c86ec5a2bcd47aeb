/* byway-bench: runs the chosen rows one after another, each in processes of its own. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/launch.h"
#include "bench/report.h"
#include "bench/worker.h"

#define SET_UP_TIME (15 * BW_SECOND)
#define CHECK_TIME (2 * BW_SECOND) /* to poison, fill and check a GiB */

static const struct option options[] = {
    {"json", no_argument, NULL, 'j'},         {"list", no_argument, NULL, 'l'},
    {"small", no_argument, NULL, 'm'},        {"sweep", required_argument, NULL, 'w'},
    {"rounds", required_argument, NULL, 'r'}, {"seconds", required_argument, NULL, 's'},
    {"limit", required_argument, NULL, 't'},  BW_CLI_OPTIONS};

static const struct bw_cli cli = {
    .name = "bench/run",
    .letters = ":h",
    .options = options,
    .help = "Usage: bench/run [--build DIR] [--no-build] [OPTION]... [SET|ROW]...\n"
            "\n"
            "Measures Byway beside raw floors and other libraries, on the same buffers and in\n"
            "alternating rounds, checks the data, and holds each ratio against its target.\n"
            "With no set or row named, it runs them all.\n"
            "\n"
            "  --build DIR   use the build in DIR, not build/\n"
            "  --no-build    run that build as it is\n"
            "  --list        list the sets and their rows\n"
            "  --json        print JSON\n"
            "  --rounds N    rounds for each row (5)\n"
            "  --seconds S   time for one contender in one round (0.1)\n"
            "  --limit S     give up on a row after S seconds (15, and more for long rounds\n"
            "                or large buffers)\n"
            "  --small       cut the sizes down, to try the benchmark itself; judges nothing\n"
            "  --sweep N     run each row at N sizes, from 8 B up by factors of 8; judges\n"
            "                nothing. bench/plot.py draws the JSON\n"
            "\n"
            "UCX is loaded at run time: choose another with LD_LIBRARY_PATH. The GPU rows\n"
            "include it if it has CUDA support. Without an RDMA device, the set rdma runs as\n"
            "`scripts/softroce-vm bench/run --no-build rdma`.\n"
            "\n"
            "Exit status: 0 whether or not the targets were met, 1 if a row failed or none\n"
            "could run, 2 for bad usage.\n",
};

struct request {
    struct bw_settings settings;
    bw_time limit; /* 0: each row's default */
    bool json;
    bool list;
    unsigned sweep;
};

static void parse_option(int option, struct request *request)
{
    struct bw_settings *settings = &request->settings;
    if (option == 'r')
        settings->rounds = (unsigned)bw_cli_number(&cli, "--rounds", optarg, 1, BW_ROUNDS_MAX);
    if (option == 's')
        settings->run_time = (bw_time)(bw_cli_seconds(&cli, "--seconds", optarg) * BW_SECOND);
    if (option == 't')
        request->limit = (bw_time)(bw_cli_seconds(&cli, "--limit", optarg) * BW_SECOND);
    if (option == 'w')
        request->sweep = (unsigned)bw_cli_number(&cli, "--sweep", optarg, 1, 10);
    settings->small |= option == 'm';
    request->json |= option == 'j';
    request->list |= option == 'l';
}

static void parse(int argc, char **argv, struct request *request)
{
    struct bw_settings *settings = &request->settings;
    *request = (struct request){.settings = {.rounds = 5, .run_time = 100 * BW_MS}};
    settings->simulated = getenv("BWSIM_GPUS") != NULL;
    for (int option; (option = bw_cli_next(&cli, argc, argv)) != -1;)
        parse_option(option, request);
    settings->run_time = (bw_time)bw_max(settings->run_time, BW_MS);
}

/* Each contender makes about three runs before its rounds. */
static bw_time default_limit(const struct bw_row *row, const struct bw_settings *settings)
{
    struct bw_load load = bw_row_load(row, settings);
    bw_time checks = bw_load_capacity(&load) / BW_GIB * CHECK_TIME * bw_row_contenders(row);
    return SET_UP_TIME + settings->rounds * settings->run_time * 12 +
           (settings->rounds + 3) * checks;
}

static bool names(const char *word, const struct bw_row *row)
{
    return strcmp(word, row->name) == 0 || strcmp(word, row->set) == 0;
}

static void check_words(char **words)
{
    for (; *words; words++) {
        bool known = false;
        for (unsigned i = 0; i < bw_row_count; i++)
            known = known || names(*words, &bw_rows[i]);
        if (!known)
            bw_cli_refuse(&cli, "there is no row or set '%s'; --list shows them", *words);
    }
}

static bool chosen(char **words, const struct bw_row *row)
{
    bool named = !*words;
    for (; *words; words++)
        named = named || names(*words, row);
    return named;
}

static enum bw_exit run_rows(struct request *request, char **words)
{
    struct bw_report report;
    bool failed = false, measured = false;
    bw_report_start(&report, &request->settings, request->json);
    for (unsigned i = 0; i < bw_row_count; i++) {
        if (!chosen(words, &bw_rows[i]))
            continue;
        for (unsigned size = 0; size < bw_max(request->sweep, 1); size++) {
            struct bw_outcome outcome;
            request->settings.bytes = request->sweep ? UINT64_C(8) << 3 * size : 0;
            request->settings.limit =
                request->limit ? request->limit : default_limit(&bw_rows[i], &request->settings);
            bw_launch_row(i, &request->settings, &outcome);
            bw_report_row(&report, &bw_rows[i], &outcome);
            failed = failed || outcome.error[0];
            measured = measured || !outcome.skipped[0];
        }
    }
    bw_report_finish(&report);
    return measured && !failed ? BW_EXIT_OK : BW_EXIT_FAILED;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], BW_WORKER_OPTION) == 0)
        return bw_worker_run(argv[2], (byway_group_options)BYWAY_GROUP_OPTIONS_INIT, NULL);
    struct request request;
    parse(argc, argv, &request);
    char **words = argv + optind;
    check_words(words);
    if (!request.list)
        return bw_cli_finish(&cli, run_rows(&request, words));
    for (unsigned i = 0; i < bw_row_count; i++)
        if (chosen(words, &bw_rows[i]))
            printf("%-6s %-31s %s\n", bw_rows[i].set, bw_rows[i].name, bw_rows[i].title);
    return bw_cli_finish(&cli, BW_EXIT_OK);
}
