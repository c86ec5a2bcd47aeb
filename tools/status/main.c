/* byway-status: asks running jobs whom they are waiting for. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tools/status/view.h"

#define WATCH_EVERY (2 * BW_SECOND)

static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                        {"prometheus", no_argument, NULL, 'p'},
                                        {"watch", no_argument, NULL, 'w'},
                                        BW_CLI_OPTIONS};

const struct bw_cli bw_status_cli = {
    .name = "byway-status",
    .letters = ":h",
    .options = options,
    .help = "Usage: byway-status [PID] [--json | --prometheus] [--watch]\n"
            "\n"
            "Shows your Byway jobs that have a rank on this host, with their ranks on all hosts:\n"
            "who is waited for and why, who has made the others wait most, and degraded pairs.\n"
            "With the PID of a rank or of its launcher, it shows only that job.\n"
            "\n"
            "      --json         print one line of JSON\n"
            "      --prometheus   print metrics, for the node exporter's text files\n"
            "      --watch        ask again every 2 seconds\n"
            "  -h, --help         show this help\n"
            "      --version      show the version\n"
            "\n"
            "Exit status: 0 if it could answer, also when there is no job or a job is stuck,\n"
            "1 if it could not, 2 for bad usage.\n",
};

static int show(pid_t pid, int format, const char *before)
{
    struct bw_view view = {0};
    byway_status status = bw_view_gather(&view, pid);
    if (status == BYWAY_OK) {
        bw_view_analyse(&view);
        bw_view_find_stragglers(&view);
        bw_view_diagnose(&view);
        fputs(before, stdout);
        (format == 'j'   ? bw_view_print_json
         : format == 'p' ? bw_view_print_prometheus
                         : bw_view_print_text)(&view);
    } else {
        bw_cli_say(&bw_status_cli, "%s", byway_last_error());
    }
    bw_view_free(&view);
    return bw_cli_finish(&bw_status_cli, status == BYWAY_OK ? BW_EXIT_OK : BW_EXIT_FAILED);
}

int main(int argc, char **argv)
{
    const struct bw_cli *cli = &bw_status_cli;
    int format = 0;
    bool watches = false;
    for (int option; (option = bw_cli_next(cli, argc, argv)) != -1;) {
        if (option == 'w')
            watches = true;
        else if (format && format != option)
            bw_cli_refuse(cli, "give --json or --prometheus, not both");
        else
            format = option;
    }
    if (argc > optind + 1)
        bw_cli_refuse(cli, "unexpected argument '%s': give one PID at most", argv[optind + 1]);
    pid_t pid = argc > optind ? (pid_t)bw_cli_number(cli, "PID", argv[optind], 1, INT_MAX) : 0;
    if (pid && kill(pid, 0) && errno == ESRCH) {
        bw_cli_say(cli, "there is no process %d", (int)pid);
        return BW_EXIT_FAILED;
    }

    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    bool clears = watches && !format && isatty(STDOUT_FILENO);
    for (const char *before = "";; before = format == 'j' ? "" : "\n") {
        bw_time next = bw_after(WATCH_EVERY);
        int code = show(pid, format, clears ? "\033[H\033[2J" : before);
        if (code != BW_EXIT_OK || !watches)
            return code;
        bw_wait_fds(NULL, 0, next);
    }
}
