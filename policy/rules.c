/* What one rank's rules allow for one pair. */
#include "policy/rules.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "config/values.h"
#include "policy/hostlist.h"

enum bw_level bw_policy_level(const struct bw_wiring *wiring)
{
    static const enum bw_level by_pcie[] = {
        [BW_PCIE_UNKNOWN] = BW_LEVEL_SYS, [BW_PCIE_PIX] = BW_LEVEL_PIX,
        [BW_PCIE_PXB] = BW_LEVEL_PXB,     [BW_PCIE_PHB] = BW_LEVEL_PHB,
        [BW_PCIE_NODE] = BW_LEVEL_PHB, /* NCCL counts a NUMA node as one host bridge */
        [BW_PCIE_SYS] = BW_LEVEL_SYS,
    };
    if (wiring->link > BW_LINK_PCIE && wiring->hops <= 2)
        return wiring->hops <= 1 ? BW_LEVEL_NVL : BW_LEVEL_NVB;
    return (unsigned)wiring->pcie < BW_COUNT(by_pcie) ? by_pcie[wiring->pcie] : BW_LEVEL_SYS;
}

bool bw_model_matches(const char *pattern, const struct bw_end_facts *end)
{
    return end->gpu.name[0] && fnmatch(pattern, end->gpu.name, FNM_CASEFOLD) == 0;
}

/* "node17" also matches a host that calls itself node17.example.org. */
bool bw_host_matches(const char *pattern, const struct bw_end_facts *end)
{
    char first_label[sizeof end->host];
    bw_text_copy(first_label, sizeof first_label, end->host);
    first_label[strcspn(first_label, ".")] = '\0';
    return bw_hostlist_matches(pattern, end->host) ||
           (strchr(end->host, '.') && bw_hostlist_matches(pattern, first_label));
}

bool bw_gpu_matches(const char *pattern, const struct bw_end_facts *end)
{
    return strcasecmp(pattern, end->gpu.bus_id) == 0 || bw_uuid_starts_with(end->gpu.uuid, pattern);
}

static bool end_matches(const struct bw_patterns *patterns, bw_end_test *test,
                        const struct bw_end_facts *end)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (test(patterns->items[i], end))
            return true;
    return patterns->count == 0;
}

static bool either_matches(const struct bw_patterns *patterns, bw_end_test *test,
                           const struct bw_end_facts *ends)
{
    return end_matches(patterns, test, &ends[0]) || end_matches(patterns, test, &ends[1]);
}

static bool between_matches(const struct bw_patterns between[2], const struct bw_end_facts *ends)
{
    for (int first = 0; first < 2; first++)
        if (end_matches(&between[0], bw_gpu_matches, &ends[first]) &&
            end_matches(&between[1], bw_gpu_matches, &ends[1 - first]))
            return true;
    return false;
}

bool bw_rank_matches(const struct bw_match *match, int rank)
{
    for (size_t i = 0; i < match->rank_count; i++)
        if (rank >= match->ranks[i].first && rank <= match->ranks[i].last)
            return true;
    return match->rank_count == 0;
}

bool bw_policy_matches(const struct bw_rule *rule, const struct bw_pair_facts *facts)
{
    const struct bw_match *match = &rule->match;
    const struct bw_end_facts *ends = facts->ends;
    if (match->has_level && bw_policy_level(&facts->wiring) <= match->level)
        return false;
    return bw_in_set(match->links, facts->wiring.link) &&
           bw_in_set(match->pcies, facts->wiring.pcie) &&
           bw_in_set(match->same_host, facts->same_host) &&
           (bw_in_set(match->vendors, ends[0].gpu.vendor) ||
            bw_in_set(match->vendors, ends[1].gpu.vendor)) &&
           (bw_rank_matches(match, ends[0].rank) || bw_rank_matches(match, ends[1].rank)) &&
           either_matches(&match->hosts, bw_host_matches, ends) &&
           either_matches(&match->models, bw_model_matches, ends) &&
           either_matches(&match->gpus, bw_gpu_matches, ends) &&
           between_matches(match->between, ends);
}

unsigned bw_rule_effects(const struct bw_rule *rule)
{
    unsigned unlisted = rule->path_count ? (1U << BW_EFFECTS) - 1 : 0;
    for (unsigned i = 0; i < rule->path_count; i++)
        unlisted &= ~(1U << rule->paths[i]);
    return (rule->deny & ((1U << BW_PATH_COUNT) - 1)) | unlisted;
}

void bw_ruling_fill(const struct bw_config *config, const struct bw_rule *const firsts[BW_EFFECTS],
                    struct bw_ruling *ruling)
{
    const struct bw_rule *orderer = firsts[BW_ORDERS];
    memset(ruling, 0, sizeof *ruling);
    ruling->fail_on_fallback = config->on_fallback == BW_ON_FALLBACK_FAIL;
    for (unsigned path = 0; path < BW_PATH_COUNT; path++)
        if (firsts[path])
            bw_text_copy_printable(ruling->denied_by[path], sizeof ruling->denied_by[path],
                                   firsts[path]->label);
    for (unsigned i = 0; i < (orderer ? orderer->path_count : BW_PATH_COUNT); i++) {
        byway_path path = orderer ? orderer->paths[i] : (byway_path)i;
        if (!firsts[path])
            ruling->order[ruling->count++] = path;
    }
}

void bw_policy_rule(const struct bw_config *config, const struct bw_pair_facts *facts,
                    struct bw_ruling *ruling)
{
    const struct bw_rule *firsts[BW_EFFECTS] = {0};
    for (size_t i = 0; i < config->rule_count; i++) {
        const struct bw_rule *rule = &config->rules[i];
        unsigned effects = bw_policy_matches(rule, facts) ? bw_rule_effects(rule) : 0;
        for (int effect = 0; effect < BW_EFFECTS; effect++)
            if (effects >> effect & 1 && !firsts[effect])
                firsts[effect] = rule;
    }
    bw_ruling_fill(config, firsts, ruling);
}
