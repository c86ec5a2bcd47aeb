#include "transport/survey/survey.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "topology/files/files.h"
#include "topology/live/live.h"
#include "topology/masks.h"
#include "topology/tree.h"

/* To the policy, no vendor means no GPU. This one equals itself, and no rule can name it. */
#define UNKNOWN_VENDOR ((byway_vendor)31)

static byway_status apply_masks(struct bw_machine *machine)
{
    BW_TRY(bw_masks_from_environment(machine));
    int ordinals[BW_GPUS_MAX];
    struct bw_findings reported_later = {0};
    bw_masks_evaluate(machine, ordinals, &reported_later);
    bw_findings_clear(&reported_later);
    for (size_t i = 0; i < machine->gpu_count; i++)
        machine->gpus[i].id.ordinal = ordinals[i];
    return BYWAY_OK;
}

static byway_status read_input(const char *input, struct bw_survey *survey)
{
    struct bw_machines *hosts = &survey->hosts;
    BW_TRY(bw_machines_read(input, hosts));
    survey->masks_applied =
        strcmp(hosts->items[0].source, "snapshot") != 0 || bw_masks_in_environment();
    for (size_t i = 0; survey->masks_applied && i < hosts->count; i++)
        BW_TRY(apply_masks(&hosts->items[i]));
    return BYWAY_OK;
}

static void describe_end(const struct bw_machine *machine, int index, struct bw_end_facts *end)
{
    end->rank = -1;
    bw_text_copy(end->host, sizeof end->host, machine->host);
    end->gpu = machine->gpus[index].id;
    /* A file may give two GPUs neither an address nor a UUID to tell them apart by. */
    end->gpu.partition = index;
    if (!end->gpu.vendor)
        end->gpu.vendor = UNKNOWN_VENDOR;
}

static void set_ends(struct bw_survey *survey)
{
    const struct bw_machine *machine = &survey->machine;
    struct bw_end_facts end = {.rank = -1};
    bw_text_copy(end.host, sizeof end.host, machine->host);
    bw_matcher_set_end(survey->matcher, machine->gpu_count, &end);
    for (size_t i = 0; i < machine->gpu_count; i++) {
        describe_end(machine, (int)i, &end);
        bw_matcher_set_end(survey->matcher, i, &end);
    }
}

byway_status bw_survey_choose_host(struct bw_survey *survey, size_t host)
{
    size_t count = bw_survey_host_count(survey);
    if (host >= count)
        return bw_fail(BYWAY_ERR_ARGUMENT, "there is no host %zu: the last is %zu", host,
                       count - 1);
    if (!survey->live)
        survey->machine = survey->hosts.items[host];
    survey->host = host;
    survey->visible_count = 0;
    survey->may_have_rdma = false;
    for (size_t i = 0; i < survey->machine.gpu_count; i++)
        if (survey->machine.gpus[i].id.ordinal >= 0)
            survey->visible[survey->visible_count++] = (int)i;
    for (size_t i = 0; i < survey->machine.nic_count; i++)
        survey->may_have_rdma |= bw_nic_has_rdma(&survey->machine.nics[i]) != BW_NO;
    set_ends(survey);
    return BYWAY_OK;
}

byway_status bw_survey_open(const char *input, const char *policy_file, struct bw_survey *survey)
{
    memset(survey, 0, sizeof *survey);
    survey->live = !input;
    BW_TRY(bw_config_load(policy_file, &survey->config));
    BW_TRY(input ? read_input(input, survey)
                 : bw_machine_discover(survey->config, &survey->machine));
    size_t most = survey->machine.gpu_count;
    for (size_t i = 0; i < survey->hosts.count; i++)
        most = bw_max(most, survey->hosts.items[i].gpu_count);
    BW_TRY(bw_matcher_create(survey->config, most + 1, &survey->matcher));
    return bw_survey_choose_host(survey, 0);
}

void bw_survey_clear(struct bw_survey *survey)
{
    bw_matcher_free(survey->matcher);
    bw_config_free(survey->config);
    if (!survey->hosts.count)
        bw_machine_clear(&survey->machine);
    bw_machines_clear(&survey->hosts);
    bw_findings_clear(&survey->findings);
    memset(survey, 0, sizeof *survey);
}

static bool answers_to(const struct bw_machine *machine, int index, const char *name)
{
    const struct bw_gpu_id *gpu = &machine->gpus[index].id;
    char bus_id[BW_BUS_ID_MAX];
    int number;
    if (strncasecmp(name, "ordinal:", 8) == 0)
        return bw_parse_integer(name + 8, 0, INT_MAX, &number) == BYWAY_OK &&
               gpu->ordinal == number;
    if (bw_parse_bus_id(name, bus_id))
        return strcmp(gpu->bus_id, bus_id) == 0;
    /* The table's "GPU3". A longer number that is no index may start a UUID. */
    const char *digits = name + (strncasecmp(name, "GPU", 3) == 0 ? 3 : 0);
    if (strlen(digits) <= 4 && *digits != '-' &&
        bw_parse_integer(digits, 0, INT_MAX, &number) == BYWAY_OK &&
        (strlen(digits) < 4 || (size_t)number < machine->gpu_count))
        return index == number;
    return bw_uuid_starts_with(gpu->uuid, name);
}

byway_status bw_survey_find(const struct bw_survey *survey, const char *name, int *index)
{
    const struct bw_machine *machine = &survey->machine;
    int found = -1;
    for (int i = 0; i < (int)machine->gpu_count; i++) {
        if (!answers_to(machine, i, name))
            continue;
        if (found >= 0)
            return bw_fail(BYWAY_ERR_ARGUMENT,
                           "\"%.80s\" fits both GPU %d and GPU %d; use an index", name, found, i);
        found = i;
    }
    if (found < 0)
        return bw_fail(BYWAY_ERR_NO_DEVICE,
                       "\"%.80s\" names none of the %zu GPUs here (%zu visible); give an index, a "
                       "bus id, the start of a UUID or ordinal:N",
                       name, machine->gpu_count, survey->visible_count);
    *index = found;
    return BYWAY_OK;
}

void bw_survey_facts(const struct bw_survey *survey, int a, int b, struct bw_pair_facts *facts)
{
    enum bw_answer peer_access = bw_machine_pair(&survey->machine, a, b)->peer_access;
    facts->same_host = facts->shares_memory = true;
    facts->advertised = peer_access == BW_UNKNOWN ? -1 : peer_access == BW_YES;
    facts->lacks_rdma = !survey->may_have_rdma;
    describe_end(&survey->machine, a < b ? a : b, &facts->ends[0]);
    describe_end(&survey->machine, a < b ? b : a, &facts->ends[1]);
    bw_machine_wiring(&survey->machine, a < b ? a : b, a < b ? b : a, &facts->wiring);
}

void bw_survey_plan_with(const struct bw_survey *survey, int a, int b, const struct bw_trial *trial,
                         struct bw_plan *plan)
{
    struct bw_pair_facts facts;
    struct bw_ruling rulings[2];
    struct bw_trial trials[BW_PATH_COUNT] = {0};
    if (trial)
        trials[bw_survey_tried_path(a, b)] = *trial;
    bw_survey_facts(survey, a, b, &facts);
    bw_matcher_rule(survey->matcher, &(struct bw_matcher_pair){{a, b}, &facts}, &rulings[0]);
    rulings[1] = rulings[0];
    bw_policy_decide(&facts, rulings, trials, plan);
}

void bw_survey_plan(const struct bw_survey *survey, int a, int b, struct bw_plan *plan)
{
    bw_survey_plan_with(survey, a, b, bw_machine_trial(&survey->machine, a, b), plan);
}

double bw_survey_nominal(const struct bw_survey *survey, int a, int b)
{
    const struct bw_machine *machine = &survey->machine;
    const struct bw_edge *pair = bw_machine_pair(machine, a, b);
    if (pair->link != BW_LINK_PCIE)
        return pair->gb_per_s;
    return bw_tree_bandwidth(machine, machine->gpus[a].node, machine->gpus[b].node);
}

int bw_survey_hops(const struct bw_survey *survey, int a, int b)
{
    const struct bw_edge *pair = bw_machine_pair(&survey->machine, a, b);
    if (pair->link == BW_LINK_PCIE || pair->link == BW_LINK_ON_PACKAGE)
        return 0;
    return pair->link && pair->hops ? pair->hops : -1;
}

size_t bw_survey_trials_passed(const struct bw_survey *survey)
{
    size_t passed = 0;
    for (size_t i = 0; i < survey->machine.probed_count; i++)
        passed += survey->machine.probed[i].trial.result == BW_TRIAL_PASSED;
    return passed;
}
