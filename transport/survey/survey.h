/* A machine, a policy and trials put together, outside any group. It is behind both
 * <byway/topology.h> and topo-show, so that they give one account. GPUs go by index. */
#ifndef BW_TRANSPORT_SURVEY_SURVEY_H
#define BW_TRANSPORT_SURVEY_SURVEY_H

#include "policy/matcher.h"
#include "topology/machine.h"

struct bw_survey {
    struct bw_config *config;
    struct bw_machine machine; /* for a file, a read-only view of one of `hosts` */
    struct bw_machines hosts;  /* none if it is live */
    size_t host;
    struct bw_matcher *matcher; /* its ends are the GPUs, and then a rank that has none */
    bool live;
    bool masks_applied; /* a file's ordinals were worked out from this process's variables */
    bool probed;        /* bw_survey_probe_all() has run */
    bool may_have_rdma;
    size_t visible_count;
    int visible[BW_GPUS_MAX];
    struct bw_findings findings; /* filled by bw_survey_assess() */
};

/* `input` is a file or folder, or NULL for this machine. Clear the survey, even after an error. */
byway_status bw_survey_open(const char *input, const char *policy_file, struct bw_survey *survey);
void bw_survey_clear(struct bw_survey *survey);

static inline size_t bw_survey_host_count(const struct bw_survey *survey)
{
    return survey->live ? 1 : survey->hosts.count;
}

/* Turns from the first host of a file to another. */
byway_status bw_survey_choose_host(struct bw_survey *survey, size_t host);

/* An index, a bus id, the start of a UUID or "ordinal:N". */
byway_status bw_survey_find(const struct bw_survey *survey, const char *name, int *index);

/* For two ranks of this host on these GPUs. */
void bw_survey_facts(const struct bw_survey *survey, int a, int b, struct bw_pair_facts *facts);
void bw_survey_plan(const struct bw_survey *survey, int a, int b, struct bw_plan *plan);

/* The plan under this trial, or none, in place of the recorded one. */
void bw_survey_plan_with(const struct bw_survey *survey, int a, int b, const struct bw_trial *trial,
                         struct bw_plan *plan);

/* The path that a trial of this pair tries. */
static inline byway_path bw_survey_tried_path(int a, int b)
{
    return a == b ? BYWAY_PATH_IPC : BYWAY_PATH_P2P;
}

/* What the link should carry one way, in GB/s; or 0. */
double bw_survey_nominal(const struct bw_survey *survey, int a, int b);

/* The fabric links crossed, or -1 if that is not known. */
int bw_survey_hops(const struct bw_survey *survey, int a, int b);

size_t bw_survey_trials_passed(const struct bw_survey *survey);

/* Takes up the verdicts that a job would find in the cache. */
byway_status bw_survey_recall(struct bw_survey *survey);

byway_status bw_survey_probe(struct bw_survey *survey, int a, int b);

/* Tries each visible GPU with itself and with every other, where the policy and the driver permit.
 * `progress`, if not NULL, is called before the first trial and after each. */
byway_status bw_survey_probe_all(struct bw_survey *survey,
                                 void (*progress)(size_t done, size_t count));

/* Fills survey->findings, worst first: all of this host's, and those that fail the check on a
 * file's other hosts. `expected` is a machine to compare each host's wiring with, or NULL. */
byway_status bw_survey_assess(struct bw_survey *survey, const struct bw_machine *expected);

/* Whether a finding makes a node unfit for jobs. */
bool bw_finding_fails_check(const struct bw_finding *finding);

#endif
