#include "tools/perf/report.h"

#include <inttypes.h>
#include <stdio.h>

byway_status bw_perf_report_start(struct bw_perf_report *report,
                                  const struct bw_perf_options *options, const struct bw_rig *rig)
{
    *report = (struct bw_perf_report){options->json, json_array(), json_array()};
    if (!report->results || !report->paths)
        return bw_fail_memory();
    if (report->json)
        return BYWAY_OK;
    printf("%s: %d %s%s, %s%s%s", options->traffic->name, rig->ranks,
           options->threads ? "thread" : "rank", rig->ranks == 1 ? "" : "s",
           rig->on_gpu ? "GPU memory on " : "", rig->device->id.name,
           options->registered ? ", registered" : "");
    if (options->pieces)
        printf(", %u piece%s", options->pieces, options->pieces == 1 ? "" : "s");
    printf("\n\n%12s %12s %14s %10s %10s", "bytes", "iterations", "time (us)", "GB/s", "wrong");
    if (options->pieces)
        printf(" %14s %12s", "transfer (us)", "post (us)");
    putchar('\n');
    return BYWAY_OK;
}

byway_status bw_perf_report_add(struct bw_perf_report *report, const struct bw_load *load,
                                const struct bw_tally *tally)
{
    double us = bw_tally_us(tally, load);
    double gb_per_s = bw_tally_gb_per_s(tally, load);
    double transfer_us = us * load->window, post_us = bw_tally_post_us(tally);
    if (!report->json) {
        printf("%12zu %12" PRIu64 " %14.3f %10.3f %10" PRIu64, load->bytes, tally->iterations, us,
               gb_per_s, tally->wrong);
        if (load->traffic->one_sided)
            printf(" %14.3f %12.3f", transfer_us, post_us);
        putchar('\n');
        fflush(stdout);
        return BYWAY_OK;
    }
    json_t *result = json_pack("{ss sI sf sf sI sI si}", "op", load->traffic->name, "bytes",
                               (json_int_t)load->bytes, "time_us", us, "gb_per_s", gb_per_s,
                               "wrong", (json_int_t)tally->wrong, "iters",
                               (json_int_t)tally->iterations, "window", (int)load->window);
    int failed = 0;
    if (load->traffic->one_sided)
        failed = json_object_update_new(
            result, json_pack("{sf sf}", "transfer_us", transfer_us, "post_us", post_us));
    failed |= json_array_append_new(report->results, result);
    return failed ? bw_fail_memory() : BYWAY_OK;
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void print_pair(const json_t *pair)
{
    printf("rank %lld <-> rank %lld: %s\n", json_integer_value(json_object_get(pair, "a")),
           json_integer_value(json_object_get(pair, "b")), text_of(pair, "path"));
    const json_t *passed_over = json_object_get(pair, "passed_over");
    for (size_t i = 0; i < json_array_size(passed_over); i++) {
        const json_t *other = json_array_get(passed_over, i);
        printf("    not %s (%s): %s\n", text_of(other, "path"), text_of(other, "verdict"),
               text_of(other, "why"));
    }
}

byway_status bw_perf_report_finish(const struct bw_perf_report *report)
{
    if (!report->json) {
        for (size_t i = 0; i < json_array_size(report->paths); i++) {
            if (i == 0)
                putchar('\n');
            print_pair(json_array_get(report->paths, i));
        }
        return BYWAY_OK;
    }
    json_t *document = json_pack("{sO sO}", "results", report->results, "paths", report->paths);
    if (!document)
        return bw_fail_memory();
    /* A failed write is noticed when stdout is flushed. */
    json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(document);
    return BYWAY_OK;
}

void bw_perf_report_free(struct bw_perf_report *report)
{
    json_decref(report->results);
    json_decref(report->paths);
}
