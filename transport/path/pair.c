#include "transport/path/pair.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sized.h"
#include "base/text.h"
#include "transport/group/control.h"

#define PAIR_TEXT 320

/* Like peers have consecutive ranks or come in a short cycle, so a match is among the latest. */
#define PAIRS_SEARCHED 32

static void name_ends(const struct bw_peer *peer, struct bw_pair_facts *facts)
{
    const struct bw_peer_info *info = &peer->group->infos[peer->group->rank];
    bw_peer_info_facts(info, &facts->ends[bw_own_index(peer)]);
    bw_peer_info_facts(peer->info, &facts->ends[!bw_own_index(peer)]);
}

void bw_pair_init(const struct bw_peer *peer, struct bw_pair *pair)
{
    const struct bw_peer_info *info = &peer->group->infos[peer->group->rank];
    struct bw_pair_facts *facts = &pair->facts;
    memset(pair, 0, sizeof *pair);
    name_ends(peer, facts);
    facts->same_host = !peer->remote || (info->boot && info->boot == peer->info->boot);
    /* A solitary rank has not tried, and its rules are the better reason. */
    facts->shares_memory =
        !peer->remote || (facts->same_host && (info->solitary || peer->info->solitary));
    facts->advertised = -1;
}

static byway_status keep(struct bw_peer *peer, const struct bw_pair *pair)
{
    struct bw_pair *kept = malloc(sizeof *kept);
    if (!kept)
        return bw_fail_memory();
    memcpy(kept, pair, sizeof *kept);
    kept->next = peer->group->pairs;
    peer->group->pairs = kept;
    peer->pair = kept;
    return BYWAY_OK;
}

byway_status bw_pair_create(struct bw_peer *peer)
{
    struct bw_pair pair;
    bw_pair_init(peer, &pair);
    return keep(peer, &pair);
}

void bw_pair_load(const struct bw_peer *peer, struct bw_pair *pair)
{
    memcpy(pair, peer->pair, sizeof *pair);
    name_ends(peer, &pair->facts);
}

byway_status bw_pair_store(struct bw_peer *peer, const struct bw_pair *pair)
{
    struct bw_pair nameless;
    memcpy(&nameless, pair, sizeof nameless);
    memset(nameless.facts.ends, 0, sizeof nameless.facts.ends);
    nameless.facts.ends[0].rank = nameless.facts.ends[1].rank = -1;
    struct bw_pair *kept = peer->group->pairs;
    for (int searched = 0; kept && searched < PAIRS_SEARCHED; searched++, kept = kept->next) {
        if (memcmp(kept, &nameless, offsetof(struct bw_pair, next)) == 0) {
            peer->pair = kept;
            return BYWAY_OK;
        }
    }
    return keep(peer, &nameless);
}

void bw_pairs_free(byway_group *group)
{
    for (struct bw_pair *pair; (pair = group->pairs); free(pair))
        group->pairs = pair->next;
}

void bw_pair_decide(struct bw_pair *pair)
{
    bw_policy_decide(&pair->facts, pair->rulings, pair->trials, &pair->plan);
}

byway_status bw_pair_send_ruling(struct bw_peer *peer)
{
    return bw_control_send(peer,
                           &BW_CONTROL_MESSAGE(RULING, &peer->pair->rulings[bw_own_index(peer)]));
}

byway_status bw_pair_take_ruling(struct bw_peer *peer, struct bw_pair *pair)
{
    struct bw_ruling *ruling = &pair->rulings[!bw_own_index(peer)];
    BW_TRY(bw_control_expect(peer, BW_STEP_RULING, ruling, sizeof *ruling, NULL));
    bool sound = ruling->count <= BW_PATH_COUNT && ruling->fail_on_fallback <= 1;
    for (unsigned i = 0; i < BW_PATH_COUNT; i++) {
        sound &= i >= ruling->count || (unsigned)ruling->order[i] < BW_PATH_COUNT;
        BW_TERMINATE(ruling->denied_by[i]);
    }
    if (!sound)
        return bw_fail(BYWAY_ERR_MISMATCH, "rank %d sent a malformed ruling", peer->label);
    return BYWAY_OK;
}

static const char *name_of(const byway_group *group, const struct bw_pair *pair, int others,
                           char text[PAIR_TEXT])
{
    if (group->title)
        return group->title;
    snprintf(text, PAIR_TEXT, "rank %d <-> rank %d", bw_label(group, pair->facts.ends[0].rank),
             bw_label(group, pair->facts.ends[1].rank));
    if (others)
        bw_text_append(text, PAIR_TEXT, ", and %d more pair%s", others, others > 1 ? "s" : "");
    return text;
}

byway_status bw_pair_check(const byway_group *group, const struct bw_pair *pair)
{
    const struct bw_plan *plan = &pair->plan;
    char name[PAIR_TEXT];
    if (plan->count && plan->fell_back_from >= 0 && plan->fail_on_fallback)
        return bw_fail(BYWAY_ERR_NO_PATH, "%s: `on_fallback` is `fail`, and %s cannot be used: %s",
                       name_of(group, pair, 0, name), byway_path_name(plan->fell_back_from),
                       plan->reasons[plan->fell_back_from].why);
    if (plan->count)
        return BYWAY_OK;
    char why[BW_ERROR_MAX] = "";
    for (int path = 0; path < BW_PATH_COUNT; path++)
        bw_text_append(why, sizeof why, "%s%s is %s (%s)", why[0] ? "; " : "",
                       byway_path_name(path), byway_verdict_name(plan->reasons[path].verdict),
                       plan->reasons[path].why);
    return bw_fail(BYWAY_ERR_NO_PATH, "%s: no path is left: %s", name_of(group, pair, 0, name),
                   why);
}

void bw_pair_tell_difference(const byway_group *group, const struct bw_pair *pair, int others)
{
    char name[PAIR_TEXT];
    if (pair->plan.difference[0])
        bw_log(BW_LOG_WARN, "%s: %s", name_of(group, pair, others, name), pair->plan.difference);
}

void bw_pair_log_path(const byway_group *group, const struct bw_pair *pair, int others)
{
    const struct bw_plan *plan = &pair->plan;
    const char *path = byway_path_name(plan->order[0]);
    char name[PAIR_TEXT];
    if (plan->fell_back_from < 0)
        bw_log(BW_LOG_INFO, "%s: using %s", name_of(group, pair, others, name), path);
    else
        bw_log(BW_LOG_WARN, "%s: using %s, not %s: %s%s", name_of(group, pair, others, name), path,
               byway_path_name(plan->fell_back_from), plan->reasons[plan->fell_back_from].why,
               bw_is_network(plan->fell_back_from) || !pair->facts.shares_memory
                   ? ""
                   : "; `topo-show --probe` has the details.");
}

void bw_pair_tell_path(const byway_group *group, const struct bw_pair *pair, int others)
{
    if (!group->title)
        bw_pair_log_path(group, pair, others);
}

byway_status bw_plan_give_reason(const struct bw_plan *plan, byway_path path, byway_reason *reason)
{
    if ((unsigned)path >= BW_PATH_COUNT)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%d is not a byway_path", (int)path);
    const struct bw_reason *own = &plan->reasons[path];
    byway_reason whole = {0, own->verdict, own->code, own->why, own->gb_per_s};
    return bw_sized_write(&bw_sized_reason, &whole, reason);
}
