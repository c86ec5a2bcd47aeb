/* The target's thread: it checks each request against the grants, copies, and replies. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/agent/connect.h"
#include "transport/agent/region.h"
#include "transport/group/failure.h"
#include "transport/group/quiesce.h"
#include "transport/path/mapped/registry.h"

struct grant {
    byway_region *region;  /* with a reference; or NULL */
    byway_memory *mapping; /* the group's registration, if the initiator may map the region */
    bool uses;             /* so its kernels may touch it */
    bool is_revoked;       /* but only those up to the next ticket */
    uint64_t last_kernel;
};

struct reply {
    struct bw_frame_header header;
    uint64_t ticket;
    unsigned used_count;
    byway_region *used[BW_SLOT_PIECES];
};

struct target {
    struct bw_agent_side side;
    struct bw_control_socket sock; /* until the group has formed */
    LIST_ENTRY(target) entry;      /* among `copying` */
    bool is_copying;
    uint64_t begun;
    uint64_t replied;
    struct grant *importing; /* the latest request's, until the initiator has mapped it */
    uint64_t withdrawals;    /* of the agent's, that have been seen */
    size_t revoked;          /* grants whose kernels have yet to end */
    bool has_unmaps;         /* that had to wait */
    size_t grant_count;
    struct bw_wire_piece pieces[BW_SLOT_PIECES];
    struct bw_parts parts;
    struct reply replies[BW_AGENT_SLOTS];
    struct grant grants[BW_GRANTS];
};

/* The process's targets that may still copy. */
static pthread_mutex_t copying_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, target) copying;

static void start_afresh(void)
{
    copying_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&copying);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static void set_copying(struct target *target, bool is_copying)
{
    pthread_mutex_lock(&copying_lock);
    if (is_copying)
        LIST_INSERT_HEAD(&copying, target, entry);
    else if (target->is_copying)
        LIST_REMOVE(target, entry);
    target->is_copying = is_copying;
    pthread_mutex_unlock(&copying_lock);
}

bool bw_target_may_copy(uint64_t tag)
{
    const struct target *target;
    pthread_mutex_lock(&copying_lock);
    LIST_FOREACH (target, &copying, entry)
        if (target->side.tag == tag)
            break;
    pthread_mutex_unlock(&copying_lock);
    return target;
}

/* Under the agent's lock, as are the next three. See struct bw_mapped_state. */
static void revoke_grant(struct target *target, struct grant *grant)
{
    struct bw_mapped_state *state = target->side.slots.mapped;
    if (!grant->uses || grant->is_revoked)
        return;
    atomic_store(&state->granted[grant - target->grants], false);
    grant->last_kernel = atomic_load(&state->begun);
    grant->is_revoked = true;
    target->revoked++;
}

static void end_use(struct target *target, struct grant *grant)
{
    revoke_grant(target, grant);
    if (!grant->uses)
        return;
    grant->uses = false;
    target->revoked--;
    bw_region_unuse(grant->region);
}

static void end_copy(struct reply *reply)
{
    while (reply->used_count)
        bw_region_unuse(reply->used[--reply->used_count]);
}

static byway_status add_piece(struct target *target, struct bw_wire_piece piece, unsigned right,
                              struct reply *reply)
{
    byway_region *region = target->grants[piece.place >> BW_OFFSET_BITS].region;
    uint64_t offset = piece.place & BW_OFFSET_MAX;
    if (!region || region->is_withdrawn)
        return bw_fail(BYWAY_ERR_KEY, "the key has been withdrawn");
    if (!(region->rights & right) || offset > region->bytes || piece.bytes > region->bytes - offset)
        return bw_fail(BYWAY_ERR_KEY, "the key does not cover %" PRIu64 " bytes at offset %" PRIu64,
                       piece.bytes, offset);
    if (piece.bytes > target->side.slots.data_bytes - target->parts.bytes)
        return bw_fail(BYWAY_ERR_MISMATCH, "the request is larger than a slot");
    bw_parts_add(&target->parts, region->address + offset,
                 piece.bytes | (region->on_device ? BW_ON_DEVICE : 0));
    if (!reply->used_count || reply->used[reply->used_count - 1] != region)
        bw_region_use(reply->used[reply->used_count++] = region);
    return BYWAY_OK;
}

static byway_status fail_malformed(void)
{
    return bw_fail(BYWAY_ERR_MISMATCH, "the request is malformed");
}

static byway_status read_pieces(struct target *target, const struct bw_frame_header *request,
                                const char *body, struct reply *reply)
{
    bool puts = request->note[BW_NOTE_VERB] == BW_VERB_PUT;
    uint64_t count = request->note[BW_NOTE_PIECES];
    if (count > BW_SLOT_PIECES || count * sizeof *target->pieces > request->bytes)
        return fail_malformed();
    uint64_t at = request->bytes - count * sizeof *target->pieces;
    byway_status status = BYWAY_OK;
    memcpy(target->pieces, body + at, request->bytes - at);
    bw_agent_lock(target->side.agent);
    for (uint64_t i = 0; i < count && status == BYWAY_OK; i++)
        status = add_piece(target, target->pieces[i], puts ? BYWAY_WRITE : BYWAY_READ, reply);
    bw_agent_unlock(target->side.agent);
    BW_TRY(status);
    reply->header.bytes = puts ? 0 : target->parts.bytes;
    return at == (puts ? target->parts.bytes : 0) ? BYWAY_OK : fail_malformed();
}

static void unmap(struct grant *grant)
{
    if (grant->mapping)
        byway_memory_deregister(grant->mapping, NULL);
    grant->mapping = NULL;
}

/* The initiator has no transfer left that uses it. */
static void release(struct target *target, struct grant *grant)
{
    bw_agent_lock(target->side.agent);
    end_use(target, grant);
    if (grant->region)
        bw_region_drop(grant->region);
    bw_agent_unlock(target->side.agent);
    unmap(grant);
    *grant = (struct grant){0};
}

static byway_status import(struct target *target, struct grant *grant, const char *body,
                           struct reply *reply)
{
    struct bw_agent_side *side = &target->side;
    byway_key key;
    memcpy(&key, body, sizeof key);
    target->grant_count = bw_max(target->grant_count, grant - target->grants + 1);
    bw_agent_lock(side->agent);
    byway_region *region = grant->region = bw_region_find(side->agent, &key);
    if (region) {
        region->references++;
        grant->uses =
            region->on_device && region->rights && bw_kernels_share_device_buffers(side->peer);
    }
    if (region && grant->uses) {
        bw_region_use(region);
        atomic_store(&side->slots.mapped->granted[grant - target->grants], true);
    }
    bw_agent_unlock(side->agent);
    if (!region)
        return bw_fail(BYWAY_ERR_KEY, "the key is not one of its own, or has been withdrawn");
    reply->header.note[BW_NOTE_BYTES] = region->bytes;
    reply->header.note[BW_NOTE_RIGHTS] = region->rights;
    reply->header.note[BW_NOTE_ON_DEVICE] = region->on_device;
    if (!grant->uses)
        return BYWAY_OK;
    BW_TRY(byway_memory_register(side->group, (void *)region->address, region->bytes,
                                 &grant->mapping, NULL));
    target->importing = grant;
    return BYWAY_OK;
}

static byway_status notify(struct bw_agent_side *side, const char *body, size_t bytes)
{
    if (bytes > BYWAY_NOTIFICATION_MAX)
        return fail_malformed();
    bw_agent_lock(side->agent);
    byway_status status = bw_notification_add(side->agent, side->name, body, bytes);
    bw_agent_unlock(side->agent);
    return status;
}

/* A failure here refuses the one request. Any copy that is due is left in `parts`. */
static byway_status admit(struct target *target, const struct bw_frame_header *request,
                          const char *body, struct reply *reply)
{
    struct grant *grant = &target->grants[request->note[BW_NOTE_GRANT] % BW_GRANTS];
    switch (request->note[BW_NOTE_VERB]) {
    case BW_VERB_PING:
        return BYWAY_OK;
    case BW_VERB_IMPORT:
        return grant->region || request->bytes != sizeof(byway_key)
                   ? fail_malformed()
                   : import(target, grant, body, reply);
    case BW_VERB_RELEASE:
        release(target, grant);
        return BYWAY_OK;
    case BW_VERB_PUT:
    case BW_VERB_GET:
        return read_pieces(target, request, body, reply);
    case BW_VERB_NOTIFY:
        return notify(&target->side, body, request->bytes);
    default:
        return fail_malformed();
    }
}

static byway_status begin_request(struct target *target, bool *moved)
{
    struct bw_slots *slots = &target->side.slots;
    uint64_t number = target->begun;
    if (number == bw_slots_received(slots) || !bw_slots_can_fill(slots, number) ||
        target->importing)
        return BYWAY_OK;
    const struct bw_frame_header *request = bw_slots_header(slots, number);
    struct reply *reply = &target->replies[target->begun++ % BW_AGENT_SLOTS];
    *moved = true;
    memset(reply, 0, offsetof(struct reply, used));
    target->parts.count = target->parts.bytes = 0;
    byway_status status =
        admit(target, request, bw_slot_of(slots, BW_RECEIVER, number).memory, reply);
    if (status == BYWAY_OK)
        return bw_copier_move(&target->side.copier, slots,
                              request->note[BW_NOTE_VERB] == BW_VERB_PUT ? BW_RECEIVER : BW_SENDER,
                              number, &target->parts, &reply->ticket);
    reply->header = (struct bw_frame_header){strlen(byway_last_error()), {status}};
    memcpy(bw_slot_of(slots, BW_SENDER, number).memory, byway_last_error(), reply->header.bytes);
    return BYWAY_OK;
}

static bool finish_import(struct target *target, struct reply *reply)
{
    const byway_memory *mapping = target->importing->mapping;
    bool done = false;
    if (bw_registry_test(target->side.group, mapping->id, &done) != BYWAY_OK || !done)
        return false;
    const struct bw_loan *loan = &mapping->loans[BW_INITIATOR_RANK];
    reply->header.note[BW_NOTE_MAPPED] = loan->usable ? mapping->address + loan->shift : 0;
    target->importing = NULL;
    return true;
}

static void send_replies(struct target *target, bool *moved)
{
    struct bw_agent_side *side = &target->side;
    for (; target->replied < target->begun; target->replied++, *moved = true) {
        struct reply *reply = &target->replies[target->replied % BW_AGENT_SLOTS];
        bool is_import = target->importing && target->replied + 1 == target->begun;
        if (!bw_copier_has_passed(&side->copier, reply->ticket) ||
            (is_import && !finish_import(target, reply)))
            return;
        bw_agent_lock(side->agent);
        end_copy(reply);
        bw_agent_unlock(side->agent);
        bw_slots_release(&side->slots);
        bw_slots_send(&side->slots, &reply->header);
    }
}

/* A process's sockets can close before its driver has stopped its kernels. */
static bool initiator_has_gone(const struct bw_agent_side *side)
{
    int pidfd = side->slots.initiator;
    return pidfd >= 0 ? bw_wait_fds(&(struct pollfd){pidfd, POLLIN}, 1, 0)
                      : atomic_load(&side->peer->gone);
}

/* Lets go of the withdrawn regions that the initiator's kernels have finished with. */
static void review_grants(struct target *target, bool revokes_all)
{
    struct bw_agent_side *side = &target->side;
    struct grant *end = target->grants + target->grant_count;
    bool has_gone = target->revoked && initiator_has_gone(side);
    bw_agent_lock(side->agent);
    bool is_due = revokes_all || target->revoked || target->has_unmaps ||
                  target->withdrawals != side->agent->withdrawals;
    target->withdrawals = side->agent->withdrawals;
    target->has_unmaps = false;
    for (struct grant *grant = target->grants; is_due && grant < end; grant++) {
        struct bw_mapped_state *state = side->slots.mapped;
        if (!grant->uses || !(revokes_all || grant->region->is_withdrawn))
            continue;
        if (revokes_all)
            atomic_store(&state->closing, true);
        revoke_grant(target, grant);
        if (has_gone ||
            atomic_load(&state->ended) >= bw_min(grant->last_kernel, atomic_load(&state->begun)))
            end_use(target, grant);
    }
    bw_agent_unlock(side->agent);
    for (struct grant *grant = target->grants; is_due && !revokes_all && grant < end; grant++) {
        if (grant->uses || !grant->mapping)
            continue;
        /* Telling a stopped peer would block, once its socket is full. */
        target->has_unmaps =
            grant == target->importing || !bw_mux_has_room(side->peer->control.channel);
        if (target->has_unmaps)
            break;
        unmap(grant);
    }
}

/* A program may destroy its agent as soon as it has a notification, so the reply to that must still
 * arrive. */
static bool is_finished(struct target *target, struct bw_timer *leaving)
{
    struct bw_agent_side *side = &target->side;
    if (bw_side_check(side) != BYWAY_OK || atomic_load(&side->peer->left))
        return true;
    if (!bw_side_is_stopping(side))
        return false;
    if (!leaving->looked)
        *leaving = bw_timer_for(BW_LEAVING_TIME / 2);
    return !bw_timer_look(leaving) ||
           (target->replied == target->begun && bw_slots_are_flushed(&side->slots));
}

static void serve(struct target *target)
{
    struct bw_agent_side *side = &target->side;
    struct bw_timer leaving = {0};
    while (!is_finished(target, &leaving)) {
        bool moved = bw_slots_progress(&side->slots);
        review_grants(target, leaving.looked);
        bool may_begin = !leaving.looked && bw_copier_enter(&side->copier);
        byway_status status = may_begin ? begin_request(target, &moved) : BYWAY_OK;
        if (may_begin)
            bw_copier_leave(&side->copier);
        if (status != BYWAY_OK) {
            bw_side_fail(side, status);
            return;
        }
        send_replies(target, &moved);
        bw_side_pause(side, moved, target->revoked || !may_begin);
    }
}

static bool has_let_go(void *argument)
{
    struct target *target = argument;
    struct bw_agent_side *side = &target->side;
    review_grants(target, true);
    if (!bw_copier_has_drained(&side->copier))
        return false;
    set_copying(target, false);
    bw_agent_lock(side->agent);
    for (; target->replied < target->begun; target->replied++)
        end_copy(&target->replies[target->replied % BW_AGENT_SLOTS]);
    bw_agent_unlock(side->agent);
    return !target->revoked;
}

static void *run(void *argument)
{
    struct target *target = argument;
    struct bw_agent_side *side = &target->side;
    byway_agent *agent = side->agent;
    byway_group *group;
    bw_process_enter_background();
    if (bw_connect_answer(side, &target->sock, &group) == BYWAY_OK) {
        bw_agent_lock(agent);
        side->group = group;
        bw_agent_unlock(agent);
        set_copying(target, true);
        if (bw_side_open(side, false) == BYWAY_OK)
            serve(target);
        if (!bw_side_await(has_let_go, target) && target->revoked)
            atomic_store(&side->slots.mapped->abandoned, true);
        set_copying(target, false);
    } else if (!bw_side_is_stopping(side)) {
        bw_log(BW_LOG_INFO, "%s", byway_last_error());
    }
    bw_side_close(side);
    bw_agent_lock(agent);
    for (size_t i = 0; i < target->grant_count; i++)
        if (target->grants[i].region)
            bw_region_drop(target->grants[i].region);
    bw_side_end(side);
    bw_agent_unlock(agent);
    free(target);
    return NULL;
}

byway_status bw_target_start(byway_agent *agent, const char *name, uint64_t tag,
                             const struct bw_control_socket *sock)
{
    struct target *target = calloc(1, sizeof *target);
    if (!target)
        return bw_fail_memory();
    target->side.agent = agent;
    target->side.tag = tag;
    target->sock = *sock;
    bw_text_copy(target->side.name, sizeof target->side.name, name);
    byway_status status = bw_side_start(&target->side, run);
    if (status != BYWAY_OK)
        free(target);
    return status;
}
