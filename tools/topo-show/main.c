/* topo-show: how the GPUs are wired, which path each pair takes, and what is wrong. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/words.h"
#include "tools/common/cli.h"
#include "tools/topo-show/print.h"
#include "tools/topo-show/views.h"
#include "topology/files/files.h"
#include "topology/live/live.h"

enum format {
    TABLE,
    JSON,
    DOT,
    SVG,
};

struct request {
    const char *input;
    const char *policy;
    const char *save;
    const char *expect;
    const char *explain[2];
    size_t host;
    enum format format;
    bool has_host;
    bool probe;
    bool check;
    bool nccl_env;
    bool settings;
};

static const struct bw_cli cli = {
    .name = "topo-show",
    .help =
        "Usage: topo-show [OPTION]...\n"
        "\n"
        "Shows how the GPUs are wired, which of them a job sees, which path each pair takes,\n"
        "and what is wrong.\n"
        "\n"
        "  --input FILE     not this machine, but hwloc XML, NCCL or RCCL topology XML, a copy\n"
        "                   of the KFD topology folder, or what --save wrote\n"
        "  --host N         of a file of several hosts, show or save this one, from 0\n"
        "  --policy FILE    apply this policy, with the system's and the user's\n"
        "  --probe          try every pair afresh with real data; exit 1 if one fails\n"
        "  --explain A B    one pair's route, and the verdict on every path; A and B are\n"
        "                   indices, bus ids, the starts of UUIDs, or ordinal:N\n"
        "  --format FORMAT  table (the default), json, dot or svg\n"
        "  --save FILE      write a snapshot with the probe's results, as for a bug report\n"
        "  --check          a node health check: probe, and exit 1 on a failed path, a\n"
        "                   degraded link or no usable GPU, on any host of a file\n"
        "  --expect FILE    with --check, also exit 1 if the wiring differs from this snapshot\n"
        "  --nccl-env       probe, and print the exports that keep NCCL off failed links\n"
        "  --settings       each setting's value and source, and NCCL's that are ignored\n"
        "  -h, --help       this text\n"
        "  --version\n"
        "\n"
        "Exits 0 on success, 1 if the work or a check failed, 2 for bad usage or a bad file.\n",
    .letters = ":h",
    .options =
        (const struct option[]){
            {"input", required_argument, NULL, 'i'},
            {"host", required_argument, NULL, 'o'},
            {"policy", required_argument, NULL, 'p'},
            {"probe", no_argument, NULL, 'r'},
            {"explain", required_argument, NULL, 'x'},
            {"format", required_argument, NULL, 'f'},
            {"save", required_argument, NULL, 's'},
            {"check", no_argument, NULL, 'c'},
            {"expect", required_argument, NULL, 'e'},
            {"nccl-env", no_argument, NULL, 'n'},
            {"settings", no_argument, NULL, 't'},
            BW_CLI_OPTIONS,
        },
};

/* Of two policies, the first would silently not apply. */
static void take_file(const char *option, const char **file)
{
    if (*file)
        bw_cli_refuse(&cli, "%s is given twice, and takes one file", option);
    if (!*optarg)
        bw_cli_refuse(&cli, "%s needs a file, but its value is empty", option);
    *file = optarg;
}

static void take_option(int option, int argc, char **argv, struct request *request)
{
    static const char *const formats[] = {"table", "json", "dot", "svg", NULL};
    int format;
    switch (option) {
    case 'i':
        take_file("--input", &request->input);
        break;
    case 'o':
        request->host = bw_cli_number(&cli, "--host", optarg, 0, BW_HOSTS_MAX - 1);
        request->has_host = true;
        break;
    case 'p':
        take_file("--policy", &request->policy);
        break;
    case 's':
        take_file("--save", &request->save);
        break;
    case 'e':
        take_file("--expect", &request->expect);
        break;
    case 'x':
        if (optind >= argc || strncmp(argv[optind], "--", 2) == 0)
            bw_cli_refuse(&cli, "--explain needs two GPUs, as in --explain 0 1");
        request->explain[0] = optarg;
        request->explain[1] = argv[optind++];
        break;
    case 'f':
        if (bw_word_parse(formats, "format", optarg, &format) != BYWAY_OK)
            bw_cli_refuse(&cli, "%s", byway_last_error());
        request->format = (enum format)format;
        break;
    default:
        request->probe |= option == 'r';
        request->check |= option == 'c';
        request->nccl_env |= option == 'n';
        request->settings |= option == 't';
    }
}

static void parse(int argc, char **argv, struct request *request)
{
    for (int option; (option = bw_cli_next(&cli, argc, argv)) >= 0;)
        take_option(option, argc, argv, request);
    bool explain = request->explain[0];
    if (optind < argc)
        bw_cli_refuse(&cli, "unexpected '%s'; a file goes after --input or --policy", argv[optind]);
    if (explain + request->check + request->nccl_env + request->settings > 1)
        bw_cli_refuse(&cli, "give only one of --explain, --check, --nccl-env and --settings");
    if (request->expect && !request->check)
        bw_cli_refuse(&cli, "--expect needs --check");
    if (request->has_host && !request->input)
        bw_cli_refuse(&cli, "--host needs --input");
    if (request->probe && request->input)
        bw_cli_refuse(&cli, "--probe tries this machine, and cannot go with --input");
    if (request->settings && (request->probe || request->save))
        bw_cli_refuse(&cli, "--settings cannot go with --probe or --save");
    if (request->nccl_env && request->format != TABLE)
        bw_cli_refuse(&cli, "--nccl-env prints shell lines, and takes no --format");
    if ((explain || request->settings) && request->format > JSON)
        bw_cli_refuse(&cli, "--explain and --settings print a table or json, and no picture");
}

static int complain(byway_status status)
{
    bw_cli_say(&cli, "%s", byway_last_error());
    return status == BYWAY_ERR_CONFIG ? BW_EXIT_USAGE : BW_EXIT_FAILED;
}

static int show_settings(const struct request *request)
{
    struct bw_config *config;
    byway_status status = bw_config_load(request->policy, &config);
    if (status != BYWAY_OK)
        return complain(status);
    struct bw_ignored *ignored;
    size_t count;
    status = bw_config_list_ignored(&ignored, &count);
    if (status == BYWAY_OK && request->format == JSON)
        status = bw_show_settings_json(config, ignored, count);
    else if (status == BYWAY_OK)
        bw_show_settings(config, ignored, count);
    free(ignored);
    bw_config_free(config);
    return status == BYWAY_OK ? BW_EXIT_OK : complain(status);
}

static void show_progress(size_t done, size_t count)
{
    if (done < count)
        fprintf(stderr, "\rProbing: %zu of %zu trials done", done, count);
    else
        fputs("\r\033[K", stderr);
}

static size_t count_faults(const struct bw_survey *survey)
{
    size_t faults = 0;
    for (size_t i = 0; i < survey->findings.count; i++)
        faults += bw_finding_fails_check(&survey->findings.items[i]);
    return faults;
}

/* A trial that could not be made is work that failed, too. */
static bool probe_failed(const struct bw_survey *survey)
{
    static const char *const codes[] = {"path-failed", "probe-not-run", "probe-unsupported", NULL};
    for (size_t i = 0; i < survey->findings.count; i++)
        if (survey->findings.items[i].severity > BW_NOTE &&
            bw_word_find(codes, survey->findings.items[i].code) >= 0)
            return true;
    return false;
}

/* The verdict comes first, since a scheduler keeps only the start of the output. */
static void show_check(const struct bw_survey *survey)
{
    size_t faults = count_faults(survey), passed = bw_survey_trials_passed(survey);
    bw_print(faults ? BW_BAD : BW_GOOD, "%s", faults ? "FAILED" : "OK");
    printf(": %zu fault%s", faults, bw_plural(faults));
    if (survey->hosts.count > 1)
        printf(" in %zu hosts\n", survey->hosts.count);
    else
        printf("; %zu of %zu GPUs visible; %zu of %zu %strials passed\n", survey->visible_count,
               survey->machine.gpu_count, passed, survey->machine.probed_count,
               survey->live ? "" : "saved ");
    bw_show_findings(survey, BW_WARNING);
    /* "OK" says nothing about links that were not tried. */
    for (size_t i = 0; i < survey->findings.count; i++)
        if (strcmp(survey->findings.items[i].code, "probe-skipped") == 0)
            bw_show_finding(&survey->findings.items[i]);
}

static void show_everything(const struct bw_survey *survey, const char *input)
{
    bw_show_overview(survey, input);
    bw_show_matrices(survey);
    bw_show_trials(survey);
    putchar('\n');
    bw_print(BW_BOLD, "Findings");
    puts(survey->findings.count ? "" : ": none");
    bw_show_findings(survey, BW_NOTE);
}

static byway_status show(const struct request *request, const struct bw_survey *survey,
                         const int *pair)
{
    if (request->nccl_env)
        return bw_show_nccl_env(survey);
    if (request->format == JSON)
        return bw_show_json(survey, pair);
    if (request->format != TABLE)
        return request->format == DOT ? bw_write_dot(survey, stdout) : bw_show_svg(survey);
    if (pair)
        bw_show_explanation(survey, pair[0], pair[1]);
    else if (request->check)
        show_check(survey);
    else
        show_everything(survey, request->input);
    return BYWAY_OK;
}

static byway_status keep_apart(const char *save, const char *other, const char *what)
{
    struct stat a, b;
    if (other && stat(save, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) &&
        a.st_dev == b.st_dev && a.st_ino == b.st_ino)
        return bw_fail(BYWAY_ERR_CONFIG, "--save would replace %s, %s; name another file", other,
                       what);
    return BYWAY_OK;
}

static byway_status check_save(const struct request *request, const struct bw_survey *survey)
{
    const struct bw_config *config = survey->config;
    /* A check of the snapshot would pass for a check of them all. */
    if (survey->hosts.count > 1 && !request->has_host)
        return bw_fail(BYWAY_ERR_CONFIG,
                       "a snapshot holds one host, and %s has %zu; choose with --host N",
                       request->input, survey->hosts.count);
    if (strcmp(survey->machine.source, "snapshot") != 0)
        BW_TRY(keep_apart(request->save, request->input, "the input"));
    for (size_t i = 0; i < config->file_count; i++)
        BW_TRY(keep_apart(request->save, config->files[i], "a policy"));
    BW_TRY(keep_apart(request->save, config->topology_file, "the wiring hints"));
    BW_TRY(keep_apart(request->save, config->nccl_topology_file, "the wiring hints"));
    return keep_apart(request->save, request->expect, "the expected wiring");
}

/* A failure is said at once, and the probe's results are still shown. */
static bool save(const struct bw_survey *survey, const char *path)
{
    /* Past `ulimit -f`, the signal would leave a part of the file behind. */
    signal(SIGXFSZ, SIG_IGN);
    bool saved = bw_snapshot_write(&survey->machine, path) == BYWAY_OK;
    if (!saved)
        bw_cli_say(&cli, "%s", byway_last_error());
    return saved;
}

/* All that the user named is read before the probe takes its time. */
static byway_status work(const struct request *request, struct bw_survey *survey,
                         struct bw_machine *expected, bool *unsaved)
{
    int pair[2] = {0};
    BW_TRY(bw_survey_open(request->input, request->policy, survey));
    if (bw_survey_choose_host(survey, request->host) != BYWAY_OK)
        return bw_fail(BYWAY_ERR_CONFIG, "--host: %s", byway_last_error());
    if (request->save)
        BW_TRY(check_save(request, survey));
    if (request->expect)
        BW_TRY(bw_machine_read(request->expect, expected));
    for (int end = 0; end < 2 && request->explain[end]; end++)
        if (bw_survey_find(survey, request->explain[end], &pair[end]) != BYWAY_OK)
            return bw_fail(BYWAY_ERR_CONFIG, "--explain: %s", byway_last_error());
    if (survey->live && (request->probe || request->check || request->nccl_env))
        BW_TRY(bw_survey_probe_all(survey, isatty(STDERR_FILENO) ? show_progress : NULL));
    else
        BW_TRY(bw_survey_recall(survey));
    BW_TRY(bw_survey_assess(survey, request->expect ? expected : NULL));
    *unsaved = request->save && !save(survey, request->save);
    return show(request, survey, request->explain[0] ? pair : NULL);
}

static int show_machine(const struct request *request)
{
    struct bw_survey survey;
    struct bw_machine expected = {0};
    /* The answer must not depend on an earlier answer that the user has exported. An empty variable
     * also hides a line of NCCL's files. */
    if (request->nccl_env) {
        setenv("NCCL_P2P_DISABLE", "", 1);
        setenv("NCCL_P2P_LEVEL", "", 1);
    }
    if (!request->input)
        bw_live_enable_sysman();
    bool unsaved = false;
    byway_status status = work(request, &survey, &expected, &unsaved);
    bool failed = unsaved || (request->check && count_faults(&survey) > 0) ||
                  (request->probe && !request->nccl_env && probe_failed(&survey));
    int code = status != BYWAY_OK ? complain(status) : failed ? BW_EXIT_FAILED : BW_EXIT_OK;
    bw_machine_clear(&expected);
    bw_survey_clear(&survey);
    return code;
}

int main(int argc, char **argv)
{
    static char buffer[64 * BW_KIB];
    struct request request = {0};
    parse(argc, argv, &request);
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    return bw_cli_finish(&cli, request.settings ? show_settings(&request) : show_machine(&request));
}
