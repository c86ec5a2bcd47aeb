#include "bench/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"

static const char *const unit_names[] = {
    [BW_UNIT_US] = "us",
    [BW_UNIT_GB_PER_S] = "GB/s",
    [BW_UNIT_STEPS_PER_S] = "steps/s",
    [BW_UNIT_PERCENT] = "% of a core",
    [BW_UNIT_MIB] = "MiB",
    [BW_UNIT_SECONDS] = "s",
};

static const char *const bound_names[] = {[BW_AT_MOST] = "at most", [BW_AT_LEAST] = "at least"};

static void name_processor(const char *fallback, char *name, size_t size)
{
    char line[256], model[sizeof line];
    bw_text_copy(name, size, fallback);
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (!file)
        return;
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "model name : %255[^\n]", model) == 1) {
            bw_text_copy_printable(name, size, model);
            break;
        }
    }
    fclose(file);
}

void bw_report_start(struct bw_report *report, const struct bw_settings *settings, bool json)
{
    struct utsname system;
    char processor[128];
    int cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
    uname(&system);
    name_processor(system.machine, processor, sizeof processor);
    *report = (struct bw_report){.settings = settings};
    if (json) {
        report->document = json_pack(
            "{ss s{ss si ss} si sf sb s[]}", "version", byway_version(), "host", "processor",
            processor, "cpus", cpus, "kernel", system.release, "rounds", (int)settings->rounds,
            "seconds", bw_seconds(settings->run_time), "small", settings->small, "rows");
        return;
    }
    printf("Byway %s on %s, %d CPUs, Linux %s\n", byway_version(), processor, cpus, system.release);
    printf("Medians, with the lowest and highest, of %u alternating rounds of %g s%s\n",
           settings->rounds, bw_seconds(settings->run_time),
           settings->small ? ", with sizes cut down" : "");
    fflush(stdout);
}

static void print_series(const struct bw_row *row, unsigned index, const struct bw_series *series,
                         const struct bw_summary *summary)
{
    const char *name = row->contenders[index].name;
    int decimals = summary->median >= 1000 ? 0 : summary->median >= 10 ? 1 : 3;
    if (series->count)
        printf("  %-28s %10.*f %s  (%.*f to %.*f)%s%s\n", name, decimals, summary->median,
               unit_names[row->unit], decimals, summary->least, decimals, summary->most,
               series->note[0] ? "  " : "", series->note);
    else if (series->note[0])
        printf("  %-28s not measured: %s\n", name, series->note);
}

static void print_verdict(const struct bw_row *row, const struct bw_outcome *outcome,
                          const struct bw_judgement *judgement)
{
    if (outcome->error[0] || outcome->skipped[0]) {
        printf("  %s: %s\n", judgement->verdict,
               outcome->error[0] ? outcome->error : outcome->skipped);
        return;
    }
    if (row->bound == BW_UNBOUNDED) {
        if (judgement->reference >= 0)
            printf("  %.3f x %s\n", judgement->ratio, row->contenders[judgement->reference].name);
        return;
    }
    printf("  ");
    if (judgement->reference >= 0)
        printf("%.3f x %s; ", judgement->ratio, row->contenders[judgement->reference].name);
    printf("target %s %g %s: %s\n", bound_names[row->bound], row->target,
           judgement->relative ? "x" : unit_names[row->unit], judgement->verdict);
}

static void print_posting(const struct bw_row *row, const struct bw_judgement *judgement)
{
    const struct bw_summary *posting = &judgement->posting;
    printf("  Byway's post takes %.1f us (%.1f to %.1f)", posting->median, posting->least,
           posting->most);
    if (row->post_target)
        printf("; target at most %g us: %s", row->post_target, judgement->post_verdict);
    putchar('\n');
}

static void print_row(const struct bw_row *row, const struct bw_load *load,
                      const struct bw_outcome *outcome, const struct bw_judgement *judgement)
{
    printf("\n%s: %s", row->name, row->title);
    if (load->bytes != row->load.bytes)
        printf(", here of %" PRIu64 " B", load->bytes);
    if (load->window > 1)
        printf(", %u at a time", load->window);
    puts(judgement->simulated ? " (simulated)" : "");
    if (outcome->gpu.name[0])
        printf("  on %s, driver API %d\n", outcome->gpu.name, outcome->gpu.driver);
    for (unsigned i = 0; i < bw_row_contenders(row); i++)
        print_series(row, i, &outcome->series[i], &judgement->summaries[i]);
    print_verdict(row, outcome, judgement);
    if (outcome->posting.count)
        print_posting(row, judgement);
    fflush(stdout);
}

static json_t *text_or_null(const char *text)
{
    return text && text[0] ? json_string(text) : json_null();
}

static json_t *number_or_null(bool known, double number)
{
    return known ? json_real(number) : json_null();
}

static json_t *contender_json(const struct bw_contender *contender, const struct bw_series *series,
                              const struct bw_summary *summary)
{
    json_t *samples = json_array();
    for (unsigned i = 0; i < series->count; i++)
        json_array_append_new(samples, json_real(series->samples[i]));
    bool ran = series->count > 0;
    return json_pack("{ss sb so so so so so}", "name", contender->name, "reference",
                     contender->reference, "median", number_or_null(ran, summary->median), "min",
                     number_or_null(ran, summary->least), "max", number_or_null(ran, summary->most),
                     "samples", samples, "note", text_or_null(series->note));
}

static json_t *posting_json(const struct bw_row *row, const struct bw_judgement *judgement)
{
    const struct bw_summary *posting = &judgement->posting;
    return json_pack("{sf sf sf so ss}", "median", posting->median, "min", posting->least, "max",
                     posting->most, "target", number_or_null(row->post_target, row->post_target),
                     "verdict", judgement->post_verdict);
}

static json_t *row_json(const struct bw_row *row, const struct bw_load *load,
                        const struct bw_outcome *outcome, const struct bw_judgement *judgement)
{
    json_t *contenders = json_array();
    for (unsigned i = 0; i < bw_row_contenders(row); i++)
        json_array_append_new(contenders, contender_json(&row->contenders[i], &outcome->series[i],
                                                         &judgement->summaries[i]));
    bool compared = judgement->reference >= 0;
    // clang-format off
    return json_pack("{ss ss sI si so so sb ss so so so so so ss so so}",
        "name", row->name,
        "title", row->title,
        "bytes", (json_int_t)load->bytes,
        "window", (int)load->window,
        "gpu", text_or_null(outcome->gpu.name),
        "driver", outcome->gpu.name[0] ? json_integer(outcome->gpu.driver) : json_null(),
        "simulated", judgement->simulated,
        "unit", unit_names[row->unit],
        "contenders", contenders,
        "reference", text_or_null(compared ? row->contenders[judgement->reference].name : NULL),
        "ratio", number_or_null(compared, judgement->ratio),
        "bound", text_or_null(bound_names[row->bound]),
        "target", number_or_null(row->bound != BW_UNBOUNDED, row->target),
        "verdict", judgement->verdict,
        "post_us", outcome->posting.count ? posting_json(row, judgement) : json_null(),
        "why", text_or_null(outcome->error[0] ? outcome->error : outcome->skipped));
    // clang-format on
}

void bw_report_row(struct bw_report *report, const struct bw_row *row,
                   const struct bw_outcome *outcome)
{
    struct bw_load load = bw_row_load(row, report->settings);
    struct bw_judgement judgement;
    bw_judge(row, outcome, report->settings, &judgement);
    if (report->document)
        json_array_append_new(json_object_get(report->document, "rows"),
                              row_json(row, &load, outcome, &judgement));
    else
        print_row(row, &load, outcome, &judgement);
}

void bw_report_finish(struct bw_report *report)
{
    if (!report->document)
        return;
    json_dumpf(report->document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(report->document);
}
