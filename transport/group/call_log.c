#include "transport/group/call_log.h"

#include <inttypes.h>

#include <byway/collective.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/group/device_layout.h"

#define RECENT 8 /* calls that the flight recorder shows, up to the one that has begun */

static struct bw_summary summary_at(const bw_u64 words[2])
{
    bw_u64 copy[2] = {bw_load(&words[0]), bw_load(&words[1])};
    struct bw_summary summary;
    memcpy(&summary, copy, sizeof summary);
    return summary;
}

bool bw_log_find(const struct bw_coll_counters *counters, uint64_t number,
                 struct bw_summary *summary)
{
    const struct bw_log_entry *entry = &counters->log[number % BW_LOG];
    if (!number || bw_load(&entry->number) != number)
        return false;
    bw_u64 words[2] = {bw_load(&entry->summary[0]), bw_load(&entry->summary[1])};
    if (bw_load(&entry->checksum) != BW_LOG_CHECKSUM(number, words[0], words[1]))
        return false;
    *summary = summary_at(words);
    return true;
}

const char *bw_summary_text(const struct bw_summary *summary, char text[BW_CALL_TEXT])
{
    bw_text_copy(text, BW_CALL_TEXT, byway_operation_name(summary->operation));
    if (summary->operation == BYWAY_ALL_TO_ALL_UNEVEN)
        bw_text_append(text, BW_CALL_TEXT, " of %s", byway_type_name(summary->type));
    else if (summary->operation != BYWAY_BARRIER)
        bw_text_append(text, BW_CALL_TEXT, " of %" PRIu64 " %s", summary->count,
                       byway_type_name(summary->type));
    if (summary->reduction)
        bw_text_append(text, BW_CALL_TEXT, " by %s", byway_reduction_name(summary->reduction - 1));
    if (summary->root >= 0)
        bw_text_append(text, BW_CALL_TEXT, " %s %d",
                       summary->operation == BYWAY_SEND ? "to rank" : "with root", summary->root);
    return text;
}

byway_status bw_explain_calls(const byway_group *group, uint64_t number,
                              const struct bw_summary *mine, int peer,
                              const struct bw_summary *theirs)
{
    const int ranks[2] = {group->label, bw_label(group, peer)};
    const struct bw_summary *calls[2] = {mine, theirs};
    char texts[2][BW_CALL_TEXT];
    for (int i = 0; i < 2; i++) {
        bw_summary_text(calls[i], texts[i]);
        if (mine->memory && theirs->memory && mine->memory != theirs->memory)
            bw_text_append(texts[i], BW_CALL_TEXT, " in %s memory",
                           calls[i]->memory == BW_USES_HOST ? "host" : "device");
    }
    int low = peer < group->rank;
    return bw_fail(BYWAY_ERR_MISMATCH,
                   "the ranks' calls differ at collective #%" PRIu64
                   ": rank %d called %s, but rank %d called %s",
                   number, ranks[low], texts[low], ranks[!low], texts[!low]);
}

byway_status bw_explain_sizes(const byway_group *group, uint64_t number, int peer, uint64_t sent,
                              uint64_t expected)
{
    struct bw_summary summary;
    char call[BW_CALL_TEXT] = "uneven all-to-all";
    if (bw_log_find(&group->shared_block->counters, number, &summary))
        bw_summary_text(&summary, call);
    return bw_fail(BYWAY_ERR_MISMATCH,
                   "the ranks' calls differ at collective #%" PRIu64 ", %s: rank %d sends %" PRIu64
                   " bytes to rank %d, which expects %" PRIu64,
                   number, call, bw_label(group, peer), sent, group->label, expected);
}

byway_status bw_explain_nan(const byway_group *group, uint64_t number,
                            const struct bw_summary *summary, uint64_t index)
{
    char call[BW_CALL_TEXT];
    bw_summary_text(summary, call);
    if (number)
        bw_text_append(call, sizeof call, ", collective #%" PRIu64, number);
    return bw_fail(BYWAY_ERR_NAN, "rank %d has a NaN at index %" PRIu64 " of its input to %s",
                   group->label, index, call);
}

byway_status bw_coll_explain(const byway_group *group, uint64_t abort_flag)
{
    const struct bw_kernel_finding *finding = &group->shared_block->counters.finding;
    struct bw_summary summary = summary_at(finding->summary);
    if (abort_flag == BW_ABORT_NAN)
        return bw_explain_nan(group, bw_load(&finding->number), &summary, bw_load(&finding->index));
    return bw_explain_sizes(
        group, bw_load(&finding->number), bw_state_peer(group, bw_load(&finding->state)),
        bw_load(&finding->sizes[BW_SENDER]), bw_load(&finding->sizes[BW_RECEIVER]));
}

static void print_calls(const byway_group *group, uint64_t finished)
{
    const struct bw_coll_counters *counters = &group->shared_block->counters;
    uint64_t begun = BW_CALL_NUMBER(bw_load(&counters->entered));
    for (uint64_t number = bw_max(begun, RECENT) - RECENT + 1; number <= begun + 2; number++) {
        struct bw_summary summary;
        char call[BW_CALL_TEXT];
        bool done = finished >= BW_CALL_END(BW_STAGE_ID(number, 0));
        if (bw_log_find(counters, number, &summary))
            bw_log(BW_LOG_ERROR, "rank %d's flight recorder: collective #%" PRIu64 ", %s: %s",
                   group->label, number, bw_summary_text(&summary, call),
                   done ? "done" : "not done");
    }
}

void bw_coll_print_recorder(const byway_group *group)
{
    if (!group->coll)
        return;
    print_calls(group, bw_load(&group->coll->finished_well));
    BW_EACH_ATTACHED (peer, group) {
        uint64_t sends = bw_load(&peer->ends[BW_SENDER].mine->posted);
        uint64_t receives = bw_load(&peer->ends[BW_RECEIVER].mine->posted);
        if (sends || receives)
            bw_log(BW_LOG_ERROR,
                   "rank %d's flight recorder: with rank %d, %" PRIu64 " sends and %" PRIu64
                   " receives posted",
                   group->label, peer->label, sends, receives);
    }
}
