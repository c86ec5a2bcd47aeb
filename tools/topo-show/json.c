/* --format json. Records are written one by one, since 640 GPUs make 204,480 pairs. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "config/settings.h"
#include "config/words.h"
#include "tools/topo-show/views.h"
#include "topology/masks.h"
#include "topology/tree.h"

#define FORMAT 1
#define STYLE (JSON_ENCODE_ANY | JSON_REAL_PRECISION(6))
#define REMEMBERED 32

static json_t *string(const char *text)
{
    char printable[4096];
    bw_text_copy_printable(printable, sizeof printable, text);
    return json_string(printable);
}

/* Each of these gives null for what is not known. */

static json_t *text_or_null(const char *text)
{
    return text && *text ? string(text) : json_null();
}

static json_t *index_or_null(int number)
{
    return number >= 0 ? json_integer(number) : json_null();
}

static json_t *rate_or_null(double rate)
{
    return rate > 0 ? json_real(rate) : json_null();
}

static json_t *answer_or_null(enum bw_answer answer)
{
    return answer ? json_boolean(answer == BW_YES) : json_null();
}

/* Writes and frees. A value is NULL only without memory. */
static byway_status put(const char *before, json_t *value)
{
    if (!value)
        return bw_fail_memory();
    fputs(before, stdout);
    json_dumpf(value, stdout, STYLE);
    json_decref(value);
    return BYWAY_OK;
}

static byway_status put_list(const char *key, size_t count, json_t *(*record)(const void *, size_t),
                             const void *context)
{
    printf(",\n \"%s\": [", key);
    for (size_t i = 0; i < count; i++)
        BW_TRY(put(i ? ",\n  " : "\n  ", record(context, i)));
    putchar(']');
    return BYWAY_OK;
}

static json_t *gpu_record(const void *context, size_t index)
{
    const struct bw_machine *machine = context;
    const struct bw_gpu *gpu = &machine->gpus[index];
    const struct bw_node *cpu = bw_tree_cpu(machine, gpu->node);
    const struct bw_pcie_link *link = &machine->nodes[gpu->node].link;
    return json_pack(
        "{si so so so si so so so so so so so}", "index", (int)index, "ordinal",
        index_or_null(gpu->id.ordinal), "vendor", text_or_null(bw_vendor_words[gpu->id.vendor]),
        "bus_id", text_or_null(gpu->id.bus_id), "partition", gpu->id.partition, "name",
        text_or_null(gpu->id.name), "uuid", text_or_null(gpu->id.uuid), "numa",
        index_or_null(cpu->numa), "cores", text_or_null(cpu->cores), "pcie_gt_per_s",
        rate_or_null(link->speed), "pcie_width", index_or_null(link->width ? link->width : -1),
        "nearest_nic", index_or_null(bw_tree_nearest_nic(machine, gpu->node).nic));
}

static json_t *nic_record(const void *context, size_t index)
{
    const struct bw_machine *machine = context;
    const struct bw_nic *nic = &machine->nics[index];
    return json_pack("{so so so so so so}", "name", text_or_null(nic->name), "bus_id",
                     text_or_null(machine->nodes[nic->node].bus_id), "rdma",
                     answer_or_null(bw_nic_has_rdma(nic)), "up", answer_or_null(nic->up),
                     "gbit_per_s", rate_or_null(nic->gbit_per_s), "numa",
                     index_or_null(bw_tree_cpu(machine, nic->node)->numa));
}

static json_t *finding_record(const void *context, size_t index)
{
    const struct bw_finding *finding = &((const struct bw_findings *)context)->items[index];
    json_t *gpus = json_array();
    for (size_t i = 0; i < finding->gpu_count; i++)
        json_array_append_new(gpus, json_integer(finding->gpus[i]));
    return json_pack("{so ss si so so so}", "code", string(finding->code), "severity",
                     bw_severity_words[finding->severity], "host", (int)finding->host, "gpus", gpus,
                     "why", string(finding->why), "cure", text_or_null(finding->cure));
}

/* All that is printed of a pair, apart from which it is and its hops. */
struct pair_facts {
    int link, pcie, width;
    double nominal;
    bool same_gpu;
    struct bw_plan plan;
};

static json_t *pair_record(const struct pair_facts *pair)
{
    json_t *paths = json_array(), *reasons = json_array();
    for (unsigned i = 0; i < pair->plan.count; i++)
        json_array_append_new(paths, json_string(byway_path_name(pair->plan.order[i])));
    for (unsigned path = 0; path < BW_PATH_COUNT; path++) {
        const struct bw_reason *reason = &pair->plan.reasons[path];
        if (path == BYWAY_PATH_IPC && !pair->same_gpu)
            continue;
        json_array_append_new(reasons,
                              json_pack("{ss ss so so so}", "path", byway_path_name(path),
                                        "verdict", byway_verdict_name(reason->verdict), "code",
                                        string(reason->code), "why", string(reason->why),
                                        "gb_per_s", rate_or_null(reason->gb_per_s)));
    }
    return json_pack("{so so so so so so}", "link", text_or_null(bw_link_words[pair->link]), "pcie",
                     text_or_null(bw_pcie_words[pair->pcie]), "width",
                     index_or_null(pair->width ? pair->width : -1), "nominal_gb_per_s",
                     rate_or_null(pair->nominal), "paths", paths, "reasons", reasons);
}

/* Most pairs are like one that came shortly before, and its text is used again. */
struct pair_writer {
    size_t written;
    size_t made;
    struct pair_facts facts[REMEMBERED];
    char *texts[REMEMBERED];
};

static bool same_reason(const struct bw_reason *a, const struct bw_reason *b)
{
    return a->verdict == b->verdict && a->gb_per_s == b->gb_per_s &&
           strcmp(a->code, b->code) == 0 && strcmp(a->why, b->why) == 0;
}

static bool same_facts(const struct pair_facts *a, const struct pair_facts *b)
{
    bool same = a->link == b->link && a->pcie == b->pcie && a->width == b->width &&
                a->nominal == b->nominal && a->same_gpu == b->same_gpu &&
                a->plan.count == b->plan.count;
    for (unsigned i = 0; same && i < BW_PATH_COUNT; i++)
        same = a->plan.order[i] == b->plan.order[i] &&
               same_reason(&a->plan.reasons[i], &b->plan.reasons[i]);
    return same;
}

static const char *pair_text(struct pair_writer *writer, const struct pair_facts *facts)
{
    for (size_t i = 0; i < bw_min(writer->made, REMEMBERED); i++)
        if (same_facts(&writer->facts[i], facts))
            return writer->texts[i];
    size_t slot = writer->made++ % REMEMBERED;
    json_t *record = pair_record(facts);
    free(writer->texts[slot]);
    writer->facts[slot] = *facts;
    writer->texts[slot] = json_dumps(record, STYLE);
    json_decref(record);
    return writer->texts[slot];
}

static byway_status put_pair(struct pair_writer *writer, const struct bw_survey *survey, int a,
                             int b)
{
    const struct bw_edge *pair = bw_machine_pair(&survey->machine, a, b);
    struct pair_facts facts = {pair->link, pair->pcie, pair->width, bw_survey_nominal(survey, a, b),
                               a == b};
    bw_survey_plan(survey, a, b, &facts.plan);
    const char *text = pair_text(writer, &facts);
    if (!text)
        return bw_fail_memory();
    printf("%s\n  {\"a\": %d, \"b\": %d, ", writer->written++ ? "," : "", a < b ? a : b,
           a < b ? b : a);
    int hops = bw_survey_hops(survey, a, b);
    printf(hops < 0 ? "\"hops\": null, " : "\"hops\": %d, ", hops);
    fputs(text + 1, stdout);
    return BYWAY_OK;
}

static byway_status put_all_pairs(struct pair_writer *writer, const struct bw_survey *survey,
                                  const int *only)
{
    printf(",\n \"pairs\": [");
    if (only)
        BW_TRY(put_pair(writer, survey, only[0], only[1]));
    for (size_t i = 0; !only && i < survey->visible_count; i++)
        for (size_t j = i + 1; j < survey->visible_count; j++)
            BW_TRY(put_pair(writer, survey, survey->visible[i], survey->visible[j]));
    printf("],\n \"same_gpu\": [");
    writer->written = 0;
    for (size_t i = 0; !only && i < survey->visible_count; i++)
        BW_TRY(put_pair(writer, survey, survey->visible[i], survey->visible[i]));
    putchar(']');
    return BYWAY_OK;
}

static byway_status put_pairs(const struct bw_survey *survey, const int *only)
{
    struct pair_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return bw_fail_memory();
    byway_status status = put_all_pairs(writer, survey, only);
    for (size_t i = 0; i < REMEMBERED; i++)
        free(writer->texts[i]);
    free(writer);
    return status;
}

byway_status bw_show_json(const struct bw_survey *survey, const int *only)
{
    const struct bw_machine *machine = &survey->machine;
    printf("{\"format\": %d", FORMAT);
    BW_TRY(put(", \"host\": ", text_or_null(machine->host)));
    json_t *hosts = json_array();
    for (size_t i = 0; i < bw_survey_host_count(survey); i++)
        json_array_append_new(
            hosts, text_or_null(survey->live ? machine->host : survey->hosts.items[i].host));
    BW_TRY(put(", \"hosts\": ", hosts));
    BW_TRY(put(", \"source\": ", string(machine->source)));
    json_t *masks = json_object();
    for (size_t i = 0; i < BW_MASK_COUNT; i++)
        if (machine->masks[i])
            json_object_set_new(masks, bw_mask_names[i], string(machine->masks[i]));
    BW_TRY(put(", \"masks\": ", masks));
    BW_TRY(put_list("gpus", machine->gpu_count, gpu_record, machine));
    BW_TRY(put_list("nics", machine->nic_count, nic_record, machine));
    BW_TRY(put_pairs(survey, only));
    BW_TRY(put_list("findings", survey->findings.count, finding_record, &survey->findings));
    puts("}");
    return BYWAY_OK;
}

static json_t *setting_record(const void *context, size_t index)
{
    const struct bw_setting *setting = &bw_settings[index];
    const struct bw_origin *origin = &((const struct bw_config *)context)->origins[index];
    return json_pack("{ss so so so so so so sb}", "variable", setting->variable, "key",
                     text_or_null(setting->key), "default", text_or_null(setting->initial), "help",
                     text_or_null(setting->help), "value", text_or_null(origin->value), "from",
                     text_or_null(origin->source), "remark", text_or_null(origin->remark),
                     "in_effect", !origin->overridden && !origin->ignored);
}

static json_t *ignored_record(const void *context, size_t index)
{
    const struct bw_ignored *ignored = (const struct bw_ignored *)context + index;
    return json_pack("{so so ss}", "variable", string(ignored->variable), "from",
                     string(ignored->source), "why", ignored->why);
}

static json_t *file_record(const void *context, size_t index)
{
    return string(((const struct bw_config *)context)->files[index]);
}

byway_status bw_show_settings_json(const struct bw_config *config, const struct bw_ignored *ignored,
                                   size_t ignored_count)
{
    printf("{\"format\": %d", FORMAT);
    BW_TRY(put_list("settings", bw_setting_count, setting_record, config));
    BW_TRY(put_list("ignored", ignored_count, ignored_record, ignored));
    BW_TRY(put_list("files", config->file_count, file_record, config));
    puts("}");
    return BYWAY_OK;
}
