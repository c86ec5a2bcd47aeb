#include "collectives/summary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "collectives/hooks.h"

/* Only counts, ordering nothing. */
struct tally {
    _Atomic uint64_t calls;
    _Atomic uint64_t bytes; /* of each call's larger buffer */
};

struct bw_totals {
    struct tally tallies[2][BW_OPERATION_COUNT]; /* by `captured` */
};

static const char *count_call(const byway_call *call, void *context)
{
    struct bw_totals *summary = context;
    struct tally *tally = &summary->tallies[call->captured][call->operation];
    tally->calls++;
    tally->bytes += bw_max(call->input_count, call->output_count) * byway_type_bytes(call->type);
    return NULL;
}

byway_status bw_summary_start(struct bw_dispatch *dispatcher)
{
    dispatcher->summary = calloc(1, sizeof *dispatcher->summary);
    if (!dispatcher->summary)
        return bw_fail_memory();
    byway_hook_options options = {sizeof options, "summary", count_call, NULL, dispatcher->summary};
    return bw_hook_add(dispatcher, &options, NULL);
}

void bw_summary_print(const struct bw_dispatch *dispatcher)
{
    char text[1800] = "";
    for (int captured = 0; dispatcher->summary && captured < 2; captured++) {
        for (int operation = 0; operation < BW_OPERATION_COUNT; operation++) {
            const struct tally *tally = &dispatcher->summary->tallies[captured][operation];
            if (tally->calls)
                bw_text_append(text, sizeof text, "%s%" PRIu64 " %s%s (%" PRIu64 " bytes)",
                               *text ? ", " : "", tally->calls, captured ? "captured " : "",
                               byway_operation_name(operation), tally->bytes);
        }
    }
    if (*text)
        bw_log(BW_LOG_INFO, "rank %d of %d posted: %s", dispatcher->group->rank,
               dispatcher->group->ranks, text);
}
