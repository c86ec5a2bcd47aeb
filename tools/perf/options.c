#include "tools/perf/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/measure/collective.h"
#include "tools/measure/one_sided.h"
#include "tools/measure/threads.h"

#define DEFAULT_SIZES "8,1K,64K,1M,16M"
#define DEFAULT_TRANSFER_MAX (256 * BW_MIB)
#define DEFAULT_DURATION (100 * BW_MS)
#define ITERATIONS_MAX UINT64_C(1000000000000)
#define BYTES_MAX (1024 * BW_GIB)

#define FIRST_FIGURE 256
#define FIGURE(kind, name) [kind] = {name, required_argument, NULL, FIRST_FIGURE + (kind)}

static const struct option long_options[] = {
    FIGURE(BW_NIC_GBIT, "nic-gbit-per-s"),     FIGURE(BW_SWITCH_GB, "switch-gb-per-s"),
    FIGURE(BW_LINK_GB, "link-gb-per-s"),       FIGURE(BW_PCIE_GB, "pcie-gb-per-s"),
    FIGURE(BW_COPY_GB, "copy-gb-per-s"),       FIGURE(BW_NETWORK_US, "network-us"),
    FIGURE(BW_MESSAGE_US, "per-message-us"),   FIGURE(BW_LOCAL_US, "local-us"),
    FIGURE(BW_CHUNK_US, "chunk-us"),           FIGURE(BW_FETCH_US, "fetch-us"),
    FIGURE(BW_LAUNCH_US, "launch-us"),         {"predict", required_argument, NULL, 'p'},
    {"hosts", required_argument, NULL, 'o'},   {"memory", required_argument, NULL, 'm'},
    {"sizes", required_argument, NULL, 'z'},   {"pieces", required_argument, NULL, 'n'},
    {"iters", required_argument, NULL, 'i'},   {"seconds", required_argument, NULL, 's'},
    {"threads", required_argument, NULL, 't'}, {"registered", no_argument, NULL, 'r'},
    {"json", no_argument, NULL, 'j'},          BW_CLI_OPTIONS};

const struct bw_cli bw_perf_cli = {
    .name = "byway-perf",
    .letters = ":h",
    .options = long_options,
    .help = "Usage: byway-perf OP [OPTION]...\n"
            "\n"
            "Times Byway and checks every byte. Start it with 'byway-run -n N byway-perf ...',\n"
            "with torchrun, mpirun or srun, or give --threads N. OP is one of:\n"
            "\n"
            "  pingpong   ranks 0 and 1, 2 and 3, ... bounce a message; the time is one way\n"
            "  stream     the first of each such pair sends batches of up to 64 messages\n"
            "  sendrecv   every rank sends to the next and receives from the one before\n"
            "  put        the first of each pair writes scattered pieces to the second's memory\n"
            "  get        the second reads them from the first's\n"
            "\n"
            "or a collective, with rank 0 as the root and sums of floats as the reduction:\n"
            "\n"
            "  allreduce  reduce  broadcast  barrier\n"
            "  allgather  reducescatter  alltoall  gather  scatter   (a size is one rank's block)\n"
            "\n"
            "  --memory host|gpu   where the buffers are (host); local rank r takes visible\n"
            "                      GPU r, modulo their count\n"
            "  --sizes LIST        bytes in a message, with K, M or G (" DEFAULT_SIZES ")\n"
            "  --pieces N          pieces in a put or a get, each of a size in --sizes (1)\n"
            "  --iters N           time N iterations of each size\n"
            "  --seconds S         or time each size for about S seconds (0.1)\n"
            "  --threads N         run N ranks as threads of this process\n"
            "  --registered        register the buffers, so that large copies go in place\n"
            "  --json              print JSON, not a table\n"
            "  -h, --help          show this help\n"
            "  --version           show the version\n"
            "\n"
            "To predict a collective on hosts that you do not have, and run nothing:\n"
            "\n"
            "  --predict FILE      each host is wired as in FILE, which is anything that\n"
            "                      topo-show --input reads; --memory then defaults to gpu\n"
            "  --hosts N           how many hosts (1)\n"
            "\n"
            "It prints each speed and delay that it takes from the file or assumes. To set them:\n"
            "\n"
            "  --nic-gbit-per-s X   a NIC, each way\n"
            "  --switch-gb-per-s X  a GPU's links to an NVSwitch, each way; 0 for no switch\n"
            "  --link-gb-per-s X    the direct links between two GPUs, each way\n"
            "  --pcie-gb-per-s X    a PCIe link, each way\n"
            "  --copy-gb-per-s X    what one block of a kernel, or a CPU, reads and writes\n"
            "  --network-us X       latency between hosts\n"
            "  --per-message-us X   the least time for which a chunk occupies a NIC\n"
            "  --local-us X         latency within a host\n"
            "  --chunk-us X         the time that a block or a CPU spends at a chunk's flags\n"
            "  --fetch-us X         the time in which a block reads 8 KB of a long plan\n"
            "  --launch-us X        the time to start and end a call\n"
            "\n"
            "Exit status: 0 on success, 1 if a transfer failed or a byte was wrong, 2 for bad\n"
            "usage or a bad setting.\n",
};

static const struct bw_cli *const cli = &bw_perf_cli;

static const struct bw_traffic *parse_operation(const char *name)
{
    const struct bw_traffic *operations[5 + BW_OPERATION_COUNT] = {
        &bw_traffic_pingpong, &bw_traffic_stream, &bw_traffic_put, &bw_traffic_get,
        &bw_traffic_sendrecv};
    size_t count = 5;
    for (size_t i = 0; i < BW_OPERATION_COUNT; i++)
        if (bw_traffic_collectives[i].name)
            operations[count++] = &bw_traffic_collectives[i];
    char known[256] = "";
    for (size_t i = 0; i < count; i++) {
        if (name && strcmp(name, operations[i]->name) == 0)
            return operations[i];
        bw_text_append(known, sizeof known, "%s%s", i ? ", " : "", operations[i]->name);
    }
    if (!name)
        bw_cli_refuse(cli, "name an operation: %s", known);
    bw_cli_refuse(cli, "unknown operation '%s'; choose from %s", name, known);
}

/* Reads the size in the first `length` characters of `text`. */
static size_t parse_size(const char *text, size_t length)
{
    static const char units[] = "KMG";
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;
    if (!isdigit((unsigned char)text[0]) || end + (unit != NULL) != text + length)
        bw_cli_refuse(cli, "--sizes takes a list such as 8,1K,64M; '%.*s' is not a size",
                      (int)length, text);
    if (errno || value > BYTES_MAX >> shift)
        bw_cli_refuse(cli, "the size '%.*s' is more than %" PRIu64 "G", (int)length, text,
                      BYTES_MAX / BW_GIB);
    return value << shift;
}

static void parse_sizes(const char *list, struct bw_perf_options *options)
{
    options->size_count = 0;
    do {
        if (options->size_count == BW_PERF_SIZES_MAX)
            bw_cli_refuse(cli, "--sizes takes at most %d sizes", BW_PERF_SIZES_MAX);
        size_t length = strcspn(list, ",");
        options->sizes[options->size_count++] = parse_size(list, length);
        list += length;
    } while (*list++);
}

static struct bw_figure parse_figure(enum bw_figure_kind kind, const char *text)
{
    char *end;
    double value = strtod(text, &end);
    double least = kind < BW_NETWORK_US ? BW_SLOWEST : 0;
    bool fits = (value >= least && value <= BW_FIGURE_MAX) || (kind == BW_SWITCH_GB && value == 0);
    if (end == text || *end || !fits)
        bw_cli_refuse(cli, "--%s takes a number from %g to %.0f, not '%s'", long_options[kind].name,
                      least, BW_FIGURE_MAX, text);
    return (struct bw_figure){value, BW_FROM_OPTION};
}

static void parse_option(int option, struct bw_perf_options *options)
{
    switch (option) {
    case 'm':
        options->on_gpu = strcmp(optarg, "gpu") == 0;
        if (!options->on_gpu && strcmp(optarg, "host") != 0)
            bw_cli_refuse(cli, "--memory takes host or gpu, not '%s'", optarg);
        break;
    case 'z':
        parse_sizes(optarg, options);
        break;
    case 'n':
        options->pieces = (unsigned)bw_cli_number(cli, "--pieces", optarg, 1, BYWAY_PIECES_MAX);
        break;
    case 'i':
        options->iterations = bw_cli_number(cli, "--iters", optarg, 1, ITERATIONS_MAX);
        break;
    case 's':
        options->duration = (bw_time)(bw_cli_seconds(cli, "--seconds", optarg) * BW_SECOND);
        options->duration = (bw_time)bw_max(options->duration, 1);
        break;
    case 't':
        options->threads = (int)bw_cli_number(cli, "--threads", optarg, 1, BW_THREADS_MAX);
        break;
    case 'r':
        options->registered = true;
        break;
    case 'j':
        options->json = true;
        break;
    case 'p':
        if (!*optarg)
            bw_cli_refuse(cli, "--predict needs a file, but its value is empty");
        options->question.file = optarg;
        break;
    case 'o':
        options->question.hosts = (int)bw_cli_number(cli, "--hosts", optarg, 1, INT_MAX);
        break;
    default:
        options->question.figures[option - FIRST_FIGURE] =
            parse_figure(option - FIRST_FIGURE, optarg);
    }
}

static void refuse_question(const struct bw_perf_question *question)
{
    for (enum bw_figure_kind kind = 0; kind < BW_FIGURE_KINDS; kind++)
        if (question->figures[kind].source)
            bw_cli_refuse(cli, "--%s needs --predict", long_options[kind].name);
    if (question->hosts)
        bw_cli_refuse(cli, "--hosts needs --predict; a launcher starts the ranks of a real job");
}

static void complete_question(struct bw_perf_options *options, bool names_memory)
{
    struct bw_perf_question *question = &options->question;
    if (!options->traffic->collective)
        bw_cli_refuse(cli, "--predict takes a collective, and %s is none", options->traffic->name);
    if (options->iterations || options->duration || options->threads || options->registered)
        bw_cli_refuse(cli, "--predict runs nothing, so it takes no --iters, --seconds, --threads "
                           "or --registered");
    question->hosts += !question->hosts;
    question->name = options->traffic->name;
    question->operation = options->traffic->collective;
    question->sizes = options->sizes;
    question->size_count = options->size_count;
    question->on_gpu = options->on_gpu || !names_memory;
    question->json = options->json;
}

static void complete_pieces(struct bw_perf_options *options, bool names_sizes)
{
    if (options->registered)
        bw_cli_refuse(cli, "%s always registers its buffers, so it takes no --registered",
                      options->traffic->name);
    options->pieces += !options->pieces;
    while (!names_sizes &&
           options->sizes[options->size_count - 1] > DEFAULT_TRANSFER_MAX / options->pieces)
        options->size_count--;
    for (unsigned i = 0; i < options->size_count; i++)
        if (options->sizes[i] > BYTES_MAX / options->pieces)
            bw_cli_refuse(cli, "%u pieces of %zu bytes are more than %" PRIu64 "G", options->pieces,
                          options->sizes[i], BYTES_MAX / BW_GIB);
}

void bw_perf_options_parse(int argc, char **argv, struct bw_perf_options *options)
{
    *options = (struct bw_perf_options){0};
    parse_sizes(DEFAULT_SIZES, options);
    bool names_memory = false, names_sizes = false;
    for (int option; (option = bw_cli_next(cli, argc, argv)) != -1;) {
        parse_option(option, options);
        names_memory |= option == 'm';
        names_sizes |= option == 'z';
    }
    options->traffic = parse_operation(argv[optind]);
    if (options->traffic->collective == BYWAY_BARRIER)
        parse_sizes("0", options);
    if (optind + 1 < argc)
        bw_cli_refuse(cli, "unexpected argument '%s'", argv[optind + 1]);
    if (options->question.file)
        complete_question(options, names_memory);
    else
        refuse_question(&options->question);
    if (options->traffic->one_sided)
        complete_pieces(options, names_sizes);
    else if (options->pieces)
        bw_cli_refuse(cli, "--pieces is for put and get, not %s", options->traffic->name);
    if (options->iterations && options->duration)
        bw_cli_refuse(cli, "give --iters or --seconds, not both");
    if (!options->iterations && !options->duration)
        options->duration = DEFAULT_DURATION;
}

void bw_perf_options_describe(const struct bw_perf_options *options, char *text, size_t size)
{
    snprintf(text, size, "%s --memory %s --sizes ", options->traffic->name,
             options->on_gpu ? "gpu" : "host");
    for (unsigned i = 0; i < options->size_count; i++)
        bw_text_append(text, size, "%s%zu", i ? "," : "", options->sizes[i]);
    if (options->pieces)
        bw_text_append(text, size, " --pieces %u", options->pieces);
    if (options->iterations)
        bw_text_append(text, size, " --iters %" PRIu64, options->iterations);
    else
        bw_text_append(text, size, " --seconds %.9g", bw_seconds(options->duration));
    if (options->registered)
        bw_text_append(text, size, " --registered");
}
