#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "transport/agent/side.h"
#include "transport/create.h"

/* Of those that nobody has taken, with their bookkeeping. */
#define QUEUED_MAX (256 * BW_MIB)

struct bw_notification {
    byway_notification public;
    STAILQ_ENTRY(bw_notification) entry;
    char sender[BYWAY_NAME_MAX];
    _Alignas(max_align_t) char data[];
};

byway_status bw_notification_add(byway_agent *agent, const char *sender, const void *data,
                                 size_t bytes)
{
    struct bw_notification *made;
    if (agent->notification_bytes + sizeof *made + bytes > QUEUED_MAX)
        return bw_fail(BYWAY_ERR_NO_MEMORY, "it has %d MiB of notifications that nobody has taken",
                       (int)(QUEUED_MAX / BW_MIB));
    if (!(made = malloc(sizeof *made + bytes)))
        return bw_fail_memory();
    made->public = (byway_notification){made->sender, made->data, bytes};
    bw_text_copy(made->sender, sizeof made->sender, sender);
    memcpy(made->data, data, bytes);
    agent->notification_bytes += sizeof *made + bytes;
    STAILQ_INSERT_TAIL(&agent->notifications, made, entry);
    bw_agent_wake(agent);
    return BYWAY_OK;
}

static byway_notification *take(byway_agent *agent)
{
    struct bw_notification *oldest = STAILQ_FIRST(&agent->notifications);
    if (!oldest)
        return NULL;
    STAILQ_REMOVE_HEAD(&agent->notifications, entry);
    agent->notification_bytes -= sizeof *oldest + oldest->public.bytes;
    return &oldest->public;
}

void bw_notifications_free(byway_agent *agent)
{
    for (byway_notification *notification; (notification = take(agent));)
        free(notification);
}

static bool has_any(void *agent)
{
    return !STAILQ_EMPTY(&((byway_agent *)agent)->notifications);
}

byway_status byway_notification_take(byway_agent *agent, double seconds,
                                     byway_notification **notification)
{
    BW_TRY(bw_agent_usable(agent, "agent"));
    if (!notification || !(seconds >= 0))
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_notification_take: %s",
                       notification ? "`seconds` is negative, or not a number"
                                    : "`notification` is NULL");
    bw_sides_tidy();
    bw_agent_lock(agent);
    if (seconds > 0)
        bw_agent_await(agent, has_any, agent, bw_duration_of(seconds));
    *notification = take(agent);
    bw_agent_unlock(agent);
    return BYWAY_OK;
}

void byway_notification_free(byway_notification *notification)
{
    free(notification);
}
