/* Findings: how they are gathered and ordered, and those about what the process sees. */
#include "transport/survey/assess.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/words.h"
#include "topology/masks.h"

#define NAMED_MAX 6

void bw_tally_add(struct bw_tally *tally, const char *format, ...)
{
    if (tally->count++ >= NAMED_MAX)
        return;
    char name[sizeof tally->names];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    bw_text_append(tally->names, sizeof tally->names, "%s%s", *tally->names ? ", " : "", name);
}

void bw_tally_report(const struct bw_tally *tally, struct bw_findings *findings,
                     enum bw_severity severity, const char *code, const char *what,
                     const char *cure)
{
    if (tally->count == 0)
        return;
    char more[48] = "";
    if (tally->count > NAMED_MAX)
        snprintf(more, sizeof more, " and %zu more", tally->count - NAMED_MAX);
    bw_findings_add(findings, severity, code, cure, "%s: %s%s", what, tally->names, more);
    for (int gpu = 0; gpu < BW_GPUS_MAX; gpu++)
        if (tally->gpus[gpu])
            bw_findings_involve(findings, gpu);
}

static bool sees_vendor(const struct bw_survey *survey, byway_vendor vendor)
{
    for (size_t i = 0; i < survey->visible_count; i++)
        if (survey->machine.gpus[survey->visible[i]].id.vendor == vendor)
            return true;
    return false;
}

static void check_mask_entries(struct bw_survey *survey)
{
    /* Level Zero does not list the tiles that it hides, so its entries cannot be counted out. */
    struct bw_machine view = survey->machine;
    if (!survey->masks_applied && sees_vendor(survey, BYWAY_VENDOR_INTEL))
        view.masks[BW_MASK_ZE] = NULL;
    int ordinals[BW_GPUS_MAX];
    bw_masks_evaluate(&view, ordinals, &survey->findings);
}

static void note_assumptions(struct bw_survey *survey)
{
    const struct bw_machine *machine = &survey->machine;
    struct bw_tally variables = {0};
    for (size_t i = 0; i < BW_MASK_COUNT; i++)
        if (machine->masks[i])
            bw_tally_add(&variables, "%s=%.100s", bw_mask_names[i], machine->masks[i]);
    bw_tally_report(&variables, &survey->findings, BW_NOTE, "mask-applied",
                    "Your visibility variables were applied to this file",
                    "Unset them to see the file as it is.");
    if (!bw_masks_order_known(machine, BYWAY_VENDOR_NVIDIA))
        bw_findings_add(&survey->findings, BW_NOTE, "order-assumed",
                        "With CUDA_DEVICE_ORDER=PCI_BUS_ID a job counts in this order.",
                        "This file does not settle CUDA's order, so PCI order is assumed");
    if (!bw_masks_order_known(machine, BYWAY_VENDOR_AMD))
        bw_findings_add(&survey->findings, BW_NOTE, "order-assumed",
                        "A copy of the KFD folder holds the real order.",
                        "This file does not settle ROCm's order, so PCI order is assumed");
}

static void check_visibility(struct bw_survey *survey)
{
    const struct bw_machine *machine = &survey->machine;
    struct bw_tally unreachable = {0};
    for (size_t i = 0; i < machine->gpu_count; i++) {
        unreachable.gpus[i] = machine->gpus[i].unreachable;
        if (unreachable.gpus[i])
            bw_tally_add(&unreachable, "GPU %zu", i);
    }
    bw_tally_report(
        &unreachable, &survey->findings, BW_NOTE, "gpu-unreachable",
        "On the PCI bus, but not offered by the driver, whatever the mask",
        "In a container or a job's cgroup this is normal. Otherwise see the kernel log.");
    if (survey->visible_count > 0)
        return;
    if (machine->gpu_count == 0)
        bw_findings_add(&survey->findings, BW_WARNING, "no-usable-gpu",
                        "Byway still moves host memory, over `staged`.", "No GPU was found");
    else
        bw_findings_add(
            &survey->findings, BW_WARNING, "no-usable-gpu",
            "Check the visibility variables, the driver and the access to its device files.",
            "No GPU is visible, though the machine has %zu", machine->gpu_count);
}

/* A stable sort, since findings of one severity are in a helpful order already. */
static void put_worst_first(struct bw_findings *findings)
{
    struct bw_finding *sorted = calloc(findings->count + 1, sizeof *sorted);
    size_t count = 0;
    findings->incomplete |= !sorted;
    for (int severity = BW_ERROR; sorted && severity >= BW_NOTE; severity--)
        for (size_t i = 0; i < findings->count; i++)
            if (findings->items[i].severity == (enum bw_severity)severity)
                sorted[count++] = findings->items[i];
    if (count > 0)
        memcpy(findings->items, sorted, count * sizeof *sorted);
    free(sorted);
}

static void assess_host(struct bw_survey *survey, const struct bw_machine *expected)
{
    struct bw_findings *findings = &survey->findings;
    check_mask_entries(survey);
    check_visibility(survey);
    for (size_t i = 0; i < survey->machine.findings.count; i++) {
        const struct bw_finding *noticed = &survey->machine.findings.items[i];
        bw_findings_add(findings, noticed->severity, noticed->code, noticed->cure, "%s",
                        noticed->why);
    }
    bw_assess_paths(survey);
    bw_assess_speed(survey);
    bw_assess_hardware(survey);
    if (expected)
        bw_assess_changes(survey, expected);
    if (survey->masks_applied)
        note_assumptions(survey);
}

static const char *name_of(const struct bw_machine *machine)
{
    return *machine->host ? machine->host : "no name";
}

/* The findings' `gpus` stay behind, since they are positions among that host's. */
static byway_status add_faults_of(struct bw_survey *survey, size_t host,
                                  const struct bw_machine *expected)
{
    struct bw_findings *findings = &survey->findings;
    struct bw_survey other = *survey;
    other.findings = (struct bw_findings){0};
    BW_TRY(bw_survey_choose_host(&other, host));
    assess_host(&other, expected);
    findings->incomplete |= other.findings.incomplete;
    for (size_t i = 0; i < other.findings.count; i++) {
        const struct bw_finding *found = &other.findings.items[i];
        if (!bw_finding_fails_check(found))
            continue;
        bw_findings_add(findings, found->severity, found->code, found->cure, "Host %zu (%s): %s",
                        host, name_of(&other.machine), found->why);
        if (!findings->incomplete)
            findings->items[findings->count - 1].host = host;
    }
    bw_findings_clear(&other.findings);
    return BYWAY_OK;
}

byway_status bw_survey_assess(struct bw_survey *survey, const struct bw_machine *expected)
{
    struct bw_findings *findings = &survey->findings;
    bw_findings_clear(findings);
    assess_host(survey, expected);
    if (survey->hosts.count > 1)
        bw_findings_add(findings, BW_WARNING, "file-has-other-hosts",
                        "To see another, give --host N.",
                        "This file describes %zu hosts, and all are checked. Host %zu (%s) is "
                        "shown, and a finding that names no host is its own",
                        survey->hosts.count, survey->host, name_of(&survey->machine));
    for (size_t i = 0; i < findings->count; i++)
        findings->items[i].host = survey->host;
    for (size_t host = 0; host < survey->hosts.count; host++)
        if (host != survey->host)
            BW_TRY(add_faults_of(survey, host, expected));
    if (survey->hosts.count > 1) /* the other hosts have used its matcher */
        BW_TRY(bw_survey_choose_host(survey, survey->host));
    put_worst_first(findings);
    return findings->incomplete ? bw_fail_memory() : BYWAY_OK;
}

bool bw_finding_fails_check(const struct bw_finding *finding)
{
    static const char *const codes[] = {
        "path-failed",   "pcie-narrow",    "pcie-slow",   "nvlink-missing",  "gpu-lost",
        "no-usable-gpu", "wiring-changed", "link-crawls", "xelink-degraded", NULL};
    return bw_word_find(codes, finding->code) >= 0;
}
