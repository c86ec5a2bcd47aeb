/* Findings about the paths of the visible pairs, and about the rules. */
#include <stdio.h>
#include <stdlib.h>

#include "transport/survey/assess.h"

#define DETAILED_MAX 16

/* Pairs that are reported together. */
enum kind {
    FAILED, /* those past DETAILED_MAX */
    NOT_RUN,
    NO_PATH,
    SLOWER,
    SKIPPED,
    REFUSED_ON_FABRIC,
    LINK_UNKNOWN,
    KIND_COUNT,
};

struct review {
    struct bw_survey *survey;
    struct bw_tally tallies[KIND_COUNT];
    char first_why[KIND_COUNT][BW_WHY_MAX];
    size_t failures;
};

static void count_pair(struct review *review, enum kind kind, int a, int b, const char *why)
{
    struct bw_tally *tally = &review->tallies[kind];
    if (tally->count == 0)
        bw_text_copy(review->first_why[kind], sizeof review->first_why[kind], why);
    bw_tally_add(tally, a == b ? "GPU %d with itself" : "%d-%d", a, b);
    tally->gpus[a] = tally->gpus[b] = true;
}

static void report_failure(struct review *review, int a, int b, const struct bw_plan *plan)
{
    struct bw_findings *findings = &review->survey->findings;
    const char *why = plan->reasons[bw_survey_tried_path(a, b)].why;
    if (review->failures++ >= DETAILED_MAX) {
        count_pair(review, FAILED, a, b, why);
        return;
    }
    char cure[sizeof findings->items->cure] = "";
    if (plan->count && !plan->fail_on_fallback)
        snprintf(cure, sizeof cure, "Byway uses %s for this pair. ",
                 byway_path_name(plan->order[0]));
    else
        snprintf(cure, sizeof cure, "A job that uses this pair fails. ");
    bw_text_append(cure, sizeof cure, "%s",
                   a == b ? "Look for driver errors in the kernel log, and reset the GPU."
                          : "Check ACS, the IOMMU, the cards' seating and the kernel log. "
                            "`topo-show --nccl-env` keeps NCCL off this link.");
    if (a == b)
        bw_findings_add(findings, BW_ERROR, "path-failed", cure, "ipc failed on GPU %d: %s", a,
                        why);
    else
        bw_findings_add(findings, BW_ERROR, "path-failed", cure,
                        "p2p failed between GPU %d and GPU %d: %s", a, b, why);
    bw_findings_involve(findings, a);
    bw_findings_involve(findings, b);
}

static void explain_no_path(const struct bw_plan *plan, char *text, size_t size)
{
    text[0] = '\0';
    for (unsigned path = 0; path < BW_PATH_COUNT; path++) {
        const struct bw_reason *reason = &plan->reasons[path];
        if (reason->verdict == BYWAY_VERDICT_DENIED || reason->verdict == BYWAY_VERDICT_FAILED)
            bw_text_append(text, size, "%s%s %s%s", *text ? "; " : "", byway_path_name(path),
                           reason->verdict == BYWAY_VERDICT_DENIED ? "is " : "",
                           reason->verdict == BYWAY_VERDICT_DENIED ? reason->why : "failed");
    }
}

static void review_pair(struct review *review, int a, int b)
{
    const struct bw_survey *survey = review->survey;
    const struct bw_edge *pair = bw_machine_pair(&survey->machine, a, b);
    const struct bw_trial *trial = bw_machine_trial(&survey->machine, a, b);
    struct bw_plan plan;
    bw_survey_plan(survey, a, b, &plan);
    const struct bw_reason *reason = &plan.reasons[bw_survey_tried_path(a, b)];
    if (reason->verdict == BYWAY_VERDICT_FAILED)
        report_failure(review, a, b, &plan);
    if (reason->verdict == BYWAY_VERDICT_SLOWER)
        count_pair(review, SLOWER, a, b, reason->why);
    if (reason->verdict == BYWAY_VERDICT_DENIED && survey->probed)
        count_pair(review, SKIPPED, a, b, reason->why);
    if (trial && trial->result == BW_TRIAL_NOT_RUN)
        count_pair(review, NOT_RUN, a, b, trial->why);
    if (pair->peer_access == BW_NO && pair->link > BW_LINK_PCIE && pair->hops == 1)
        count_pair(review, REFUSED_ON_FABRIC, a, b, "");
    if (a != b && !pair->link)
        count_pair(review, LINK_UNKNOWN, a, b, "");
    /* That ranks could not share a GPU matters only where they would have to. */
    if (plan.count == 0 && (a != b || survey->visible_count == 1)) {
        char why[BW_WHY_MAX] = "";
        if (review->tallies[NO_PATH].count == 0)
            explain_no_path(&plan, why, sizeof why);
        count_pair(review, NO_PATH, a, b, why);
    }
}

static void report_pairs(const struct review *review)
{
    static const struct {
        enum bw_severity severity;
        const char *code;
        const char *what;
        const char *cure;
    } kinds[KIND_COUNT] = {
        [FAILED] = {BW_ERROR, "path-failed", "More trials failed",
                    "`topo-show --explain A B` has each one's cause."},
        [NOT_RUN] = {BW_WARNING, "probe-not-run", "Trials could not be run",
                     "The probe needs its helper installed, and a context and some memory on each "
                     "GPU. Stop MPS, and in exclusive compute mode, the GPUs' jobs."},
        [NO_PATH] = {BW_ERROR, "no-path", "Pairs are left with no path",
                     "A job that uses such a pair fails at once. Loosen the rule or the variable."},
        [SLOWER] =
            {BW_NOTE, "p2p-slower", "Pairs use staged because p2p is slower",
             "Byway avoids these links by itself. Keep a job within one NUMA node where you can."},
        [SKIPPED] = {BW_NOTE, "probe-skipped", "A rule made the probe skip pairs",
                     "To try them, run without that rule or variable."},
        [REFUSED_ON_FABRIC] = {BW_WARNING, "peer-access-refused",
                               "The driver refuses peer access although a fabric joins the GPUs",
                               "Check that the fabric manager runs, and see the kernel log."},
        [LINK_UNKNOWN] = {BW_NOTE, "links-unknown",
                          "It is not known whether a fabric joins these pairs",
                          "Run topo-show on the machine, with the vendor's driver loaded; --save "
                          "keeps what it finds."},
    };
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        char what[BW_WHY_MAX + 96];
        const char *why = review->first_why[kind];
        snprintf(what, sizeof what, *why ? "%s (%s%s)" : "%s", kinds[kind].what,
                 review->tallies[kind].count > 1 ? "for the first, " : "", why);
        bw_tally_report(&review->tallies[kind], &review->survey->findings, kinds[kind].severity,
                        kinds[kind].code, what, kinds[kind].cure);
    }
}

static void check_probe_reach(struct bw_survey *survey)
{
    struct bw_tally beyond = {0};
    for (size_t i = 0; i < survey->visible_count; i++) {
        int gpu = survey->visible[i];
        beyond.gpus[gpu] = !survey->machine.gpus[gpu].openable;
        if (beyond.gpus[gpu])
            bw_tally_add(&beyond, "GPU %d", gpu);
    }
    /* One such GPU beside others, as a CPU's own graphics is, has no peer to be tried with. */
    bool matters = beyond.count > 1 || survey->visible_count == 1;
    bw_tally_report(&beyond, &survey->findings, matters ? BW_WARNING : BW_NOTE, "probe-unsupported",
                    "No runtime of their vendor shows these, so they were not tried",
                    "Their wiring is shown, but no path between them is proved.");
    if (survey->machine.probed_count > 0 && bw_survey_trials_passed(survey) == 0)
        bw_findings_add(&survey->findings, BW_ERROR, "no-usable-gpu", "See the other findings.",
                        "No trial passed on any GPU");
}

/* Adds the rules that match any pair of ranks on this machine, with or without GPUs. */
static void collect_rules(const struct bw_survey *survey, uint64_t *matched)
{
    size_t gpus = survey->machine.gpu_count;
    struct bw_pair_facts facts = {.same_host = true};
    bw_matcher_collect(survey->matcher, &(struct bw_matcher_pair){{gpus, gpus}, &facts}, matched);
    for (int a = 0; a < (int)gpus; a++) {
        for (int b = a; b < (int)gpus; b++) {
            bw_survey_facts(survey, a, b, &facts);
            bw_matcher_collect(survey->matcher, &(struct bw_matcher_pair){{a, b}, &facts}, matched);
        }
    }
}

static void report_rules(struct bw_survey *survey, const uint64_t *matched)
{
    size_t reported = 0, unmatched = 0;
    for (size_t i = 0; i < survey->config->rule_count; i++) {
        const struct bw_rule *rule = &survey->config->rules[i];
        if (!rule->from_file)
            continue;
        if (!rule->deny && !rule->path_count && reported++ < DETAILED_MAX)
            bw_findings_add(&survey->findings, BW_WARNING, "rule-empty",
                            "Give it `deny` or `paths`.", "Nothing is limited by %s", rule->label);
        if (bw_set_has_rule(matched, i) || unmatched++ >= DETAILED_MAX)
            continue;
        bool needs_job = rule->match.rank_count || rule->match.same_host == 1;
        bw_findings_add(
            &survey->findings, BW_NOTE, "rule-unmatched",
            needs_job ? "It names ranks or other hosts, so only a job can match it."
                      : "If it is meant for this machine, compare its match with the GPUs listed.",
            "Nothing on this machine matches %s", rule->label);
    }
    if (unmatched > DETAILED_MAX)
        bw_findings_add(&survey->findings, BW_NOTE, "rule-unmatched", "",
                        "Nothing on this machine matches %zu more rules", unmatched - DETAILED_MAX);
}

static void check_rules(struct bw_survey *survey)
{
    uint64_t *matched = calloc(BW_RULE_WORDS(survey->config), sizeof *matched);
    if (matched) {
        collect_rules(survey, matched);
        report_rules(survey, matched);
    }
    survey->findings.incomplete |= !matched;
    free(matched);
}

void bw_assess_paths(struct bw_survey *survey)
{
    struct review review = {.survey = survey};
    for (size_t i = 0; i < survey->visible_count; i++)
        for (size_t j = i; j < survey->visible_count; j++)
            review_pair(&review, survey->visible[i], survey->visible[j]);
    report_pairs(&review);
    if (survey->probed)
        check_probe_reach(survey);
    if (survey->config->file_count)
        check_rules(survey);
}
