/* --explain: one pair in full. And --settings. */
#include <string.h>

#include "config/settings.h"
#include "tools/topo-show/print.h"
#include "tools/topo-show/views.h"
#include "topology/tree.h"

static void print_gpu(const struct bw_machine *machine, int index)
{
    const struct bw_gpu_id *gpu = &machine->gpus[index].id;
    char ordinal[24] = "hidden";
    if (gpu->ordinal >= 0)
        snprintf(ordinal, sizeof ordinal, "ordinal:%d", gpu->ordinal);
    bw_print(BW_BOLD, "GPU %d", index);
    const char *facts[] = {ordinal, gpu->bus_id, gpu->uuid, gpu->name};
    for (size_t i = 0; i < BW_COUNT(facts); i++)
        if (*facts[i])
            bw_print(BW_PLAIN, "  %s", facts[i]);
    putchar('\n');
}

/* The neighbour of `at` that is one hop nearer to `to`, or -1. */
static int next_hop(const struct bw_machine *machine, int at, int to, int hops_left)
{
    for (int via = 0; via < (int)machine->gpu_count; via++) {
        const struct bw_edge *step = bw_machine_pair(machine, at, via);
        const struct bw_edge *rest = bw_machine_pair(machine, via, to);
        if (step->link > BW_LINK_PCIE && step->hops <= 1 && rest->link > BW_LINK_PCIE &&
            (int)bw_max((uint64_t)rest->hops, 1) == hops_left - 1)
            return via;
    }
    return -1;
}

static void print_link(const struct bw_survey *survey, int a, int b)
{
    const struct bw_edge *pair = bw_machine_pair(&survey->machine, a, b);
    double nominal = bw_survey_nominal(survey, a, b);
    printf("\nLink: %s", pair->link ? bw_link_words[pair->link] : "not known");
    if (pair->link == BW_LINK_PCIE)
        printf(" (no fabric joins them)");
    if (pair->width)
        printf(", %d link%s wide", pair->width, bw_plural((size_t)pair->width));
    if (pair->hops)
        printf(", %d hop%s", pair->hops, bw_plural((size_t)pair->hops));
    for (int at = a, left = pair->hops; left > 1; left--) {
        at = next_hop(&survey->machine, at, b, left);
        if (at < 0)
            break;
        printf("%s GPU %d", left == pair->hops ? ", such as through" : " and", at);
    }
    if (nominal > 0)
        printf(", nominally %.1f GB/s each way", nominal);
    putchar('\n');
}

static void print_node(const struct bw_node *node)
{
    static const char *const kinds[] = {"CPU", "host bridge", "port", "switch", "device"};
    const struct bw_pcie_link *link = &node->link;
    bw_print(BW_PLAIN, "  %s%s%s", kinds[node->kind], node->bus_id[0] ? " " : "", node->bus_id);
    if (node->numa >= 0)
        printf(", NUMA node %d", node->numa);
    if (node->kind >= BW_NODE_SWITCH && link->width)
        printf(", x%d at %g GT/s", link->width, link->speed);
    else if (node->kind >= BW_NODE_SWITCH && link->gb_per_s > 0)
        printf(", %.1f GB/s", link->gb_per_s);
    if (node->kind >= BW_NODE_SWITCH &&
        (link->width < link->max_width || link->speed < link->max_speed))
        bw_print(BW_DOUBTFUL, " (can do x%d at %g GT/s)", link->max_width, link->max_speed);
    if (node->acs_redirect == BW_YES)
        bw_print(BW_DOUBTFUL, ", ACS redirect is on");
    if (node->iommu_translates == BW_YES)
        bw_print(BW_DOUBTFUL, ", the IOMMU translates");
    putchar('\n');
}

static void print_route(const struct bw_machine *machine, int a, int b)
{
    enum bw_pcie pcie = bw_machine_pair(machine, a, b)->pcie;
    struct bw_route route;
    bw_tree_route(machine, machine->gpus[a].node, machine->gpus[b].node, &route);
    printf("PCIe route: %s\n", pcie ? bw_pcie_words[pcie] : "not known");
    for (size_t i = 0; i < route.count; i++) {
        const struct bw_node *node = &machine->nodes[route.nodes[i]];
        const struct bw_node *before = i ? &machine->nodes[route.nodes[i - 1]] : NULL;
        /* A device right under a CPU is only near it, so that CPU need not be on the way. */
        if (before && (int)i == route.top && node->kind == BW_NODE_CPU &&
            before->kind == BW_NODE_DEVICE)
            puts("  (bridges that are not known)");
        else
            print_node(node);
    }
}

static void print_paths(const struct bw_plan *plan)
{
    static const enum bw_tone tones[] = {BW_PLAIN,    BW_GOOD,     BW_BAD,
                                         BW_DOUBTFUL, BW_DOUBTFUL, BW_FAINT};
    printf("\nPath in use: ");
    bw_print(plan->count ? BW_BOLD : BW_BAD, "%s",
             plan->count ? byway_path_name(plan->order[0]) : "none");
    for (unsigned i = 1; i < plan->count; i++)
        printf(", then %s", byway_path_name(plan->order[i]));
    puts(plan->fell_back_from >= 0 && plan->fail_on_fallback
             ? " (but a job fails instead, under on_fallback: fail)"
             : "");
    for (unsigned path = 0; path < BW_PATH_COUNT; path++) {
        const struct bw_reason *reason = &plan->reasons[path];
        char rate[32] = "";
        if (reason->verdict == BYWAY_VERDICT_PROVED && reason->gb_per_s > 0)
            snprintf(rate, sizeof rate, ", at %.1f GB/s", reason->gb_per_s);
        printf("  %-8s", byway_path_name(path));
        bw_print(tones[reason->verdict], "%-13s", byway_verdict_name(reason->verdict));
        bw_print_folded(23, "%s%s [%s]", reason->why, rate, reason->code);
    }
}

static void describe_effect(const struct bw_rule *rule, char *text, size_t size)
{
    const char *before = "denies ";
    for (unsigned path = 0; path < BW_PATH_COUNT; path++) {
        if (rule->deny >> path & 1) {
            bw_text_append(text, size, "%s%s", before, byway_path_name(path));
            before = ", ";
        }
    }
    before = *text ? "; allows only " : "allows only ";
    for (unsigned i = 0; i < rule->path_count; i++, before = ", ")
        bw_text_append(text, size, "%s%s", before, byway_path_name(rule->paths[i]));
}

/* All of them if `facts` is NULL. */
static void print_rules(const struct bw_config *config, const struct bw_pair_facts *facts,
                        const char *title)
{
    for (size_t i = 0; i < config->rule_count; i++) {
        const struct bw_rule *rule = &config->rules[i];
        char effect[96] = "";
        if (facts && !bw_policy_matches(rule, facts))
            continue;
        describe_effect(rule, effect, sizeof effect);
        printf("%s  ", title);
        bw_print_folded(4, "%s: %s", rule->label, *effect ? effect : "limits nothing");
        title = "";
    }
}

void bw_show_explanation(const struct bw_survey *survey, int a, int b)
{
    struct bw_pair_facts facts;
    struct bw_plan plan;
    bw_survey_facts(survey, a, b, &facts);
    bw_survey_plan(survey, a, b, &plan);
    print_gpu(&survey->machine, a);
    if (a != b) {
        print_gpu(&survey->machine, b);
        print_link(survey, a, b);
        print_route(&survey->machine, a, b);
    }
    print_paths(&plan);
    print_rules(survey->config, &facts, "\nRules that match:\n");
    for (size_t i = 0; i < survey->findings.count; i++) {
        const struct bw_finding *finding = &survey->findings.items[i];
        if (strncmp(finding->code, "mask-", 5) == 0 ||
            strcmp(finding->code, "order-assumed") == 0) {
            putchar('\n');
            bw_print_folded(0, "%s.", finding->why);
        }
    }
}

static void fill_setting(const void *context, size_t position, struct bw_row *row)
{
    const struct bw_setting *setting = &bw_settings[position];
    const struct bw_config *config = context;
    const struct bw_origin *origin = &config->origins[position];
    bw_cell(row, 0, "%s", setting->variable);
    bw_cell(row, 1, "%s", setting->key ? setting->key : "");
    bw_cell(row, 2, "%s", origin->value ? origin->value : "");
    bw_cell(row, 3, "%s", origin->source ? origin->source : "not set");
    if (origin->overridden)
        bw_cell(row, 3, "; %s wins", setting->yields_to);
    if (origin->ignored)
        bw_cell(row, 3, "; ignored");
    row->tone = origin->source ? BW_PLAIN : BW_FAINT;
}

static void fill_ignored(const void *context, size_t position, struct bw_row *row)
{
    const struct bw_ignored *ignored = (const struct bw_ignored *)context + position;
    bw_cell(row, 0, "%s", ignored->variable);
    bw_cell(row, 1, "%s", ignored->source);
    bw_cell(row, 2, "%s", ignored->why);
}

void bw_show_settings(const struct bw_config *config, const struct bw_ignored *ignored,
                      size_t ignored_count)
{
    static const char *const titles[] = {"Variable", "Key", "Value", "From", NULL};
    bw_print_table(titles, bw_setting_count, fill_setting, config);
    if (ignored_count) {
        putchar('\n');
        bw_print_table((const char *const[]){"Ignored", "From", "Why", NULL}, ignored_count,
                       fill_ignored, ignored);
    }
    printf("\nPolicy files, most specific first:%s\n", config->file_count ? "" : " none");
    for (size_t i = 0; i < config->file_count; i++) {
        bw_print(BW_PLAIN, "  %s", config->files[i]);
        putchar('\n');
    }
    print_rules(config, NULL, "\nRules:\n");
}
