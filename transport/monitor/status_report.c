#include "transport/monitor/status_report.h"

#include "transport/group/call_log.h"
#include "transport/group/failure.h"
#include "transport/monitor/hang_detector.h"
#include "transport/monitor/monitor.h"
#include "transport/monitor/status_format.h"
#include "transport/monitor/waits.h"
#include "transport/path/net/attach.h"
#include "transport/path/net/net.h"

#define OVERDUE 3 /* beats */

static struct bw_status_call describe(const struct bw_sampled_call *position, bw_time stalled,
                                      bw_time now)
{
    bw_time lasted = position->number ? now - position->since : 0;
    return (struct bw_status_call){position->number, position->phase, lasted,
                                   bw_earlier(stalled, lasted)};
}

static enum bw_status_link link_to(const struct bw_peer *peer)
{
    if (atomic_load(&peer->left))
        return BW_LINK_LEFT;
    if (!atomic_load(&peer->control.linked))
        return BW_LINK_NONE;
    if (atomic_load(&peer->gone))
        return BW_LINK_CLOSED;
    return peer->control.silent > OVERDUE * peer->group->monitor.beat ? BW_LINK_UNHEARD
                                                                      : BW_LINK_UP;
}

static void write_peer(FILE *out, const struct bw_peer *peer, bw_time now)
{
    const struct bw_pair *pair = peer->pair;
    struct bw_rail_count rails = peer->rails;
    struct bw_status_peer record = {
        .rank = peer->rank,
        .link = link_to(peer),
        .path = peer->chosen,
        .fell_back_from = pair ? pair->plan.fell_back_from + 1 : 0,
        .rails_up = rails.up,
        .rails = rails.all,
        .silent = peer->control.silent,
        .in_messages = peer->waits.in_messages,
    };
    for (int role = 0; role < 2; role++) {
        const struct bw_end *end = &peer->ends[role];
        const struct bw_sampled_call *position = &peer->waits.messages[role];
        record.holds_up |= bw_net_holds_up_collective(peer, role) << role;
        record.messages[role] = describe(position, end->watch.waited, now);
        if (position->phase != BW_NOT_POSTED)
            record.bytes[role] =
                bw_load(bw_signature_at(end->channel, role, position->number - 1)) & BW_SIZE_MAX;
    }
    fwrite(&record, sizeof record, 1, out);
}

static bool is_in_use(const struct bw_peer *peer)
{
    return !peer->remote || atomic_load(&peer->control.linked) || bw_proxy_is_attached(peer);
}

static void write_rank(FILE *out, byway_group *group, bw_time now)
{
    const struct bw_waits *waits = &group->monitor.waits;
    /* A failure overwrites counters, and is flagged before that. */
    if (!bw_failed(group))
        bw_waits_look(group, now);
    bool failed = bw_group_check(group) != BYWAY_OK;
    struct bw_status_rank record = {
        .group = group->monitor.id,
        .rank = group->rank,
        .ranks = group->ranks,
        .gpu = group->gpu,
        .has_graphs = bw_coll_follows_graphs(group),
        .error_bytes = failed ? sizeof group->failure.notice.text : 0,
        .collective = describe(&waits->collective, bw_coll_waited(group), now),
        .sampled = waits->sampled,
        .in_collectives = waits->in_collectives,
    };
    bw_log_find(group->coll->counters, record.collective.number, &record.summary);
    BW_EACH_PEER (peer, group)
        record.peer_count += is_in_use(peer);
    fwrite(&record, sizeof record, 1, out);
    fwrite(group->failure.notice.text, 1, record.error_bytes, out);
    /* More may have come into use since they were counted, but never fewer. */
    BW_EACH_PEER (peer, group) {
        if (!record.peer_count || !is_in_use(peer))
            continue;
        record.peer_count--;
        write_peer(out, peer, now);
    }
}

void bw_status_write_ranks(FILE *out)
{
    bw_time now = bw_now();
    for (byway_group *group = bw_monitor_groups(); group; group = group->monitor.next)
        if (atomic_load(&group->formed) && !atomic_load(&group->leaving))
            write_rank(out, group, now);
}

void bw_status_write_members(FILE *out, uint64_t id)
{
    const byway_group *group = bw_monitor_groups();
    while (group && group->monitor.id != id)
        group = group->monitor.next;
    if (!group)
        return;
    BW_EACH_PEER (peer, group) {
        struct bw_status_member member = {bw_status_process(peer->info), peer->label,
                                          peer->info->pid};
        memcpy(member.host, peer->info->host, sizeof member.host);
        fwrite(&member, sizeof member, 1, out);
    }
}
