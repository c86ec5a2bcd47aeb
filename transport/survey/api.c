/* <byway/topology.h>, over the survey. */
#include <byway/topology.h>

#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "topology/tree.h"
#include "transport/survey/survey.h"

struct byway_topology {
    struct bw_survey survey;
    struct bw_reason reason; /* the strings of the latest byway_topology_reason() */
};

static const char *known(const char *text)
{
    return *text ? text : NULL;
}

static byway_status check_gpus(const byway_topology *topology, int a, int b)
{
    if (!topology)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the topology is NULL");
    int count = byway_topology_gpu_count(topology);
    int wrong = a < 0 || a >= count ? a : b;
    if (wrong < 0 || wrong >= count)
        return bw_fail(BYWAY_ERR_ARGUMENT, "there is no GPU %d: the machine has %d", wrong, count);
    return BYWAY_OK;
}

byway_status byway_topology_open(const byway_topology_options *given, byway_topology **topology)
{
    byway_topology_options options = BYWAY_TOPOLOGY_OPTIONS_INIT;
    if (given)
        BW_TRY(bw_sized_read(&bw_sized_topology_options, given, &options));
    if (!topology)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the place for the topology is NULL");
    byway_topology *opened = calloc(1, sizeof *opened);
    if (!opened)
        return bw_fail_memory();
    byway_status status = bw_survey_open(options.input, options.policy_file, &opened->survey);
    if (status == BYWAY_OK)
        status = bw_survey_choose_host(&opened->survey, options.host);
    if (status == BYWAY_OK)
        status = bw_survey_recall(&opened->survey);
    if (status == BYWAY_OK)
        *topology = opened;
    else
        byway_topology_close(opened);
    return status;
}

void byway_topology_close(byway_topology *topology)
{
    if (topology)
        bw_survey_clear(&topology->survey);
    free(topology);
}

int byway_topology_host_count(const byway_topology *topology)
{
    return topology ? (int)bw_survey_host_count(&topology->survey) : -1;
}

int byway_topology_gpu_count(const byway_topology *topology)
{
    return topology ? (int)topology->survey.machine.gpu_count : -1;
}

byway_status byway_topology_gpu(const byway_topology *topology, int index, byway_gpu_info *info)
{
    BW_TRY(check_gpus(topology, index, index));
    const struct bw_machine *machine = &topology->survey.machine;
    const struct bw_gpu *gpu = &machine->gpus[index];
    byway_gpu_info whole = {
        .vendor = gpu->id.vendor,
        .ordinal = gpu->id.ordinal,
        .numa = bw_tree_cpu(machine, gpu->node)->numa,
        .bus_id = known(gpu->id.bus_id),
        .uuid = known(gpu->id.uuid),
        .name = known(gpu->id.name),
    };
    return bw_sized_write(&bw_sized_gpu_info, &whole, info);
}

byway_status byway_topology_find(const byway_topology *topology, const char *name, int *index)
{
    if (!topology || !name || !index)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "the topology, the name or the place for the index is NULL");
    return bw_survey_find(&topology->survey, name, index);
}

byway_status byway_topology_pair(const byway_topology *topology, int a, int b,
                                 byway_pair_info *info)
{
    BW_TRY(check_gpus(topology, a, b));
    const struct bw_survey *survey = &topology->survey;
    const struct bw_edge *pair = bw_machine_pair(&survey->machine, a, b);
    struct bw_plan plan;
    bw_survey_plan(survey, a, b, &plan);
    byway_pair_info whole = {
        .link = known(bw_link_words[pair->link]),
        .pcie = known(bw_pcie_words[pair->pcie]),
        .gb_per_s = bw_survey_nominal(survey, a, b),
        .hops = bw_survey_hops(survey, a, b),
        .path_count = (int)plan.count,
    };
    _Static_assert(sizeof plan.order <= sizeof whole.paths, "more paths need a field of their own");
    memcpy(whole.paths, plan.order, sizeof plan.order);
    return bw_sized_write(&bw_sized_pair_info, &whole, info);
}

byway_status byway_topology_reason(byway_topology *topology, int a, int b, byway_path path,
                                   byway_reason *reason)
{
    BW_TRY(check_gpus(topology, a, b));
    if ((unsigned)path >= BW_PATH_COUNT)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%d is not a byway_path", (int)path);
    struct bw_plan plan;
    bw_survey_plan(&topology->survey, a, b, &plan);
    topology->reason = plan.reasons[path];
    const struct bw_reason *own = &topology->reason;
    byway_reason whole = {0, own->verdict, own->code, own->why, own->gb_per_s};
    return bw_sized_write(&bw_sized_reason, &whole, reason);
}

byway_status byway_topology_probe(byway_topology *topology, int a, int b)
{
    BW_TRY(check_gpus(topology, a, b));
    return bw_survey_probe(&topology->survey, a, b);
}
