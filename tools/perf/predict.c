#include "tools/perf/predict.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tools/predict/bound.h"
#include "tools/predict/predict.h"

static const char *const sources[] = {
    [BW_FROM_FILE] = "file", [BW_ASSUMED] = "assumed", [BW_FROM_OPTION] = "option"};

static const char *const meanings[BW_FIGURE_KINDS] = {
    [BW_NIC_GBIT] = "a NIC, each way",
    [BW_SWITCH_GB] = "a GPU's links to the switch, each way",
    [BW_LINK_GB] = "the links between two GPUs, each way",
    [BW_PCIE_GB] = "a PCIe link, each way",
    [BW_COPY_GB] = "what a worker reads and writes",
    [BW_NETWORK_US] = "latency between hosts",
    [BW_MESSAGE_US] = "the least for which a chunk occupies a NIC",
    [BW_LOCAL_US] = "latency within a host",
    [BW_CHUNK_US] = "a worker's time at a chunk's flags",
    [BW_FETCH_US] = "reading a further 8 KB of a long plan",
    [BW_LAUNCH_US] = "starting and ending a call",
};

static void print_heading(const struct bw_cli *cli, const struct bw_perf_question *question,
                          const struct bw_cluster *cluster)
{
    const struct bw_host *host = cluster->host;
    printf("%s: a prediction; nothing was run\n%d host%s of %d GPU%s, %s memory%s%s\n\n",
           question->name, cluster->hosts, cluster->hosts == 1 ? "" : "s", host->gpu_count,
           host->gpu_count == 1 ? "" : "s", host->on_device ? "GPU" : "host",
           cluster->hosts > 1 ? ", over " : "",
           cluster->hosts > 1 ? byway_path_name(host->network) : "");
    for (enum bw_figure_kind kind = 0; kind < BW_FIGURE_KINDS; kind++)
        if (host->figures[kind].source)
            printf("  --%-17s %8.4g  %-8s %s\n", cli->options[kind].name, host->figures[kind].value,
                   sources[host->figures[kind].source], meanings[kind]);
    if (host->assumes_switch)
        puts("  The file does not say what joins the GPUs, so a switch is assumed.");
    if (host->assumes_nics)
        printf("  The file has no NIC that is up, so each %s is assumed to have one.\n",
               host->network == BYWAY_PATH_TCP ? "host" : "GPU");
    printf("\n%14s %14s %9s %9s %16s %9s  %s\n", "bytes", "time (us)", "bus GB/s", "steps",
           "NIC bytes", "of bound", "algorithm");
}

static json_t *describe(const struct bw_cli *cli, const struct bw_cluster *cluster)
{
    const struct bw_host *host = cluster->host;
    json_t *figures = json_object();
    for (enum bw_figure_kind kind = 0; kind < BW_FIGURE_KINDS; kind++) {
        const struct bw_figure *figure = &host->figures[kind];
        if (figure->source && json_object_set_new(figures, cli->options[kind].name,
                                                  json_pack("{sf ss}", "value", figure->value,
                                                            "source", sources[figure->source]))) {
            json_decref(figures);
            return NULL;
        }
    }
    return json_pack("{s{si si ss ss? sb sb so} s[]}", "prediction", "hosts", cluster->hosts,
                     "gpus_per_host", host->gpu_count, "memory", host->on_device ? "gpu" : "host",
                     "network", cluster->hosts > 1 ? byway_path_name(host->network) : NULL,
                     "assumes_switch", host->assumes_switch, "assumes_nics", host->assumes_nics,
                     "assumptions", figures, "results");
}

/* The bytes of a whole cluster can be too many for an integer. */
static json_t *count_of(double count)
{
    return count < 0x1p63 ? json_integer(llround(count)) : json_real(count);
}

static byway_status predict_size(const struct bw_perf_question *question,
                                 const struct bw_cluster *cluster, size_t bytes, json_t *results)
{
    struct bw_prediction found;
    struct bw_predicted_call call = {question->operation, bytes};
    byway_status status = bw_predict(cluster, call, BW_PREDICT_EFFORT, &found);
    if (status != BYWAY_OK)
        return bw_fail(status, "cannot predict %s of %zu bytes: %s", question->name, bytes,
                       byway_last_error());

    char algorithm[128];
    const struct bw_census *census = &found.census;
    snprintf(algorithm, sizeof algorithm, "%s%s%s", census->algorithm, census->across ? ", " : "",
             census->across ? census->across : "");
    double us = found.end.us;
    double bus = us ? bw_bus_bytes(call, cluster->ranks) / us / 1000 : 0;
    double share = us ? found.bound_us / us : 1;
    if (!question->json) {
        printf("%14zu %14.1f %9.2f %9.0f %16.0f %9.3f  %s\n", bytes, us, bus, found.end.steps,
               census->nic_bytes, share, algorithm);
        fflush(stdout);
        return BYWAY_OK;
    }

    json_t *result = json_pack(
        "{ss sI s{ss sf sf so so so so sf sf}}", "op", question->name, "bytes", (json_int_t)bytes,
        "predicted", "algorithm", algorithm, "time_us", us, "bus_gb_per_s", bus, "dependent_steps",
        count_of(found.end.steps), "network_steps", count_of(found.end.network_steps), "nic_bytes",
        count_of(census->nic_bytes), "network_bytes", count_of(census->network_bytes),
        "link_bound_us", found.bound_us, "of_link_bound", share);
    return json_array_append_new(results, result) == 0 ? BYWAY_OK : bw_fail_memory();
}

static byway_status predict_sizes(const struct bw_cli *cli, const struct bw_perf_question *question,
                                  const struct bw_cluster *cluster)
{
    json_t *document = describe(cli, cluster);
    byway_status status = document ? BYWAY_OK : bw_fail_memory();
    if (document && !question->json)
        print_heading(cli, question, cluster);
    for (unsigned i = 0; status == BYWAY_OK && i < question->size_count; i++)
        status = predict_size(question, cluster, question->sizes[i],
                              json_object_get(document, "results"));
    if (status == BYWAY_OK && question->json) {
        json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
        putchar('\n');
    }
    json_decref(document);
    return status;
}

enum bw_exit bw_perf_predict(const struct bw_cli *cli, const struct bw_perf_question *question)
{
    struct bw_survey survey;
    struct bw_host host = {.on_device = question->on_gpu};
    struct bw_cluster cluster = {0};
    memcpy(host.figures, question->figures, sizeof host.figures);
    byway_status status = bw_survey_open(question->file, NULL, &survey);
    if (status == BYWAY_OK)
        status = bw_host_build(&host, &survey, question->hosts > 1);
    if (status == BYWAY_OK)
        status = bw_cluster_build(&cluster, &host, question->hosts);
    if (status == BYWAY_OK)
        status = predict_sizes(cli, question, &cluster);
    bw_cluster_free(&cluster);
    bw_host_free(&host);
    bw_survey_clear(&survey);

    if (status == BYWAY_OK)
        return BW_EXIT_OK;
    bw_cli_say(cli, "%s", byway_last_error());
    return status == BYWAY_ERR_CONFIG ? BW_EXIT_USAGE : BW_EXIT_FAILED;
}
