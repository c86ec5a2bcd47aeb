#include "transport/agent/agent.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/sized.h"
#include "base/text.h"
#include "transport/agent/connect.h"
#include "transport/agent/peer.h"
#include "transport/bootstrap/interfaces.h"
#include "transport/create.h"
#include "transport/group/hold.h"

/* Peers that may be connecting at one moment. */
#define CALLERS 256

void bw_agent_unlock(byway_agent *agent)
{
    bool is_unused = !agent->references;
    pthread_mutex_unlock(&agent->lock);
    if (!is_unused)
        return;
    bw_listener_close(agent->listener);
    bw_notifications_free(agent);
    bw_config_free(agent->config);
    pthread_mutex_destroy(&agent->lock);
    free(agent);
}

void bw_agent_sleep(byway_agent *agent, bw_time most)
{
    uint32_t doorbell = atomic_load(&agent->doorbell);
    pthread_mutex_unlock(&agent->lock);
    bw_wait_word(&agent->doorbell, doorbell, bw_after(bw_earlier(most, BW_AGENT_TICK)));
    pthread_mutex_lock(&agent->lock);
}

bool bw_agent_await(byway_agent *agent, bool (*ready)(void *), void *argument, bw_time duration)
{
    for (struct bw_timer timer = bw_timer_for(duration); !ready(argument);) {
        if (!bw_timer_look(&timer))
            return false;
        bw_agent_sleep(agent, timer.left);
    }
    return true;
}

static byway_status take_name(byway_agent *agent, const char *name)
{
    if (name && (!*name || strlen(name) >= sizeof agent->name))
        return bw_fail(BYWAY_ERR_ARGUMENT, "an agent's `name` must have 1 to %d bytes, not %zu",
                       BYWAY_NAME_MAX - 1, strlen(name));
    if (name) {
        bw_text_copy(agent->name, sizeof agent->name, name);
        return BYWAY_OK;
    }
    gethostname(agent->name, sizeof agent->name - 1);
    bw_text_append(agent->name, sizeof agent->name, ":%d", (int)getpid());
    return BYWAY_OK;
}

static byway_status take_options(byway_agent *agent, const byway_agent_options *given)
{
    byway_agent_options own = BYWAY_AGENT_OPTIONS_INIT;
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    BW_TRY(given ? bw_sized_read(&bw_sized_agent_options, given, &own) : BYWAY_OK);
    if (own.gpu < BYWAY_GPU_NONE)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "`gpu` is %d, but an agent takes the index of a GPU, or BYWAY_GPU_NONE",
                       own.gpu);
    BW_TRY(take_name(agent, own.name));
    options.gpu = own.gpu;
    options.gpu_context = own.gpu_context;
    options.manual_acknowledge = true;
    _Static_assert(sizeof options.timeouts == sizeof own.timeouts, "the two have the same fields");
    memcpy(&options.timeouts, &own.timeouts, sizeof own.timeouts);
    BW_TRY(bw_options_read(&options, &agent->options));
    options.policy_file = own.policy_file;
    return bw_options_load(&options, &agent->config);
}

static byway_status listen_for_peers(byway_agent *agent)
{
    struct bw_address_list *addresses = &agent->address.addresses;
    BW_TRY(bw_crypto_start());
    agent->access =
        (struct bw_access){.space = bw_space_hash(), .folder = agent->config->socket_dir};
    randombytes_buf(agent->access.secret, sizeof agent->access.secret);
    memcpy(agent->address.secret, agent->access.secret, sizeof agent->access.secret);
    agent->address.tag = BW_AGENT_TAG;
    bw_address_list_make(addresses);
    BW_TRY(bw_interfaces_offer(&agent->config->interfaces, NULL, &agent->access.loopback_only,
                               addresses));
    BW_TRY(bw_listener_open(
        &(struct bw_listener_options){&agent->access, agent->config, bw_connect_on_hello, agent},
        addresses, &agent->listener));
    bw_listener_end_rendezvous(agent->listener);
    bw_listener_expect(agent->listener, CALLERS);
    return BYWAY_OK;
}

static byway_status start(byway_agent *agent, const byway_agent_options *options)
{
    BW_TRY(take_options(agent, options));
    if (agent->options.gpu != BYWAY_GPU_NONE) {
        BW_TRY(bw_hold_refuse_setup());
        BW_TRY(bw_gpu_open_in(agent->options.gpu, agent->options.gpu_context, &agent->device));
    }
    bw_sides_watch_exit(agent->device);
    return listen_for_peers(agent);
}

static void release(byway_agent *agent)
{
    if (agent->listener)
        bw_listener_shut(agent->listener);
    if (agent->device)
        agent->device->ops->close(agent->device);
    bw_agent_lock(agent);
    agent->references--;
    bw_agent_unlock(agent);
}

byway_status byway_agent_create(const byway_agent_options *options, byway_agent **agent)
{
    if (!agent)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_agent_create: `agent` is NULL");
    byway_agent *made = malloc(sizeof *made);
    if (!made)
        return bw_fail_memory();
    *made = (byway_agent){.lock = PTHREAD_MUTEX_INITIALIZER, .references = 1};
    STAILQ_INIT(&made->notifications);
    bw_fd_reserve_standard();
    made->fork_count = bw_fork_count;
    byway_status status = start(made, options);
    if (status == BYWAY_OK)
        *agent = made;
    else
        release(made);
    return status;
}

byway_status byway_agent_address(const byway_agent *agent, byway_address *address)
{
    byway_id id;
    BW_TRY(bw_agent_usable(agent, "agent"));
    if (!address)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_agent_address: `address` is NULL");
    _Static_assert(sizeof id == sizeof *address, "an address is an id");
    bw_id_write(&agent->address, &id);
    memcpy(address, &id, sizeof id);
    return BYWAY_OK;
}

static bool regions_are_unused(void *argument)
{
    const byway_agent *agent = argument;
    const byway_region *region;
    LIST_FOREACH (region, &agent->regions, entry)
        if (region->uses)
            return false;
    return true;
}

static bool threads_have_ended(void *agent)
{
    return LIST_EMPTY(&((byway_agent *)agent)->sides);
}

byway_status byway_agent_destroy(byway_agent *agent)
{
    struct bw_agent_side *side;
    byway_region *region;
    if (bw_agent_usable(agent, "agent") != BYWAY_OK) /* in a child, it is the parent's */
        return BYWAY_OK;
    bw_agent_lock(agent);
    agent->is_ending = true;
    LIST_FOREACH (region, &agent->regions, entry)
        region->is_withdrawn = true;
    while (!LIST_EMPTY(&agent->peers))
        bw_peer_disconnect(LIST_FIRST(&agent->peers));
    LIST_FOREACH (side, &agent->sides, entry) {
        atomic_store(&side->stopping, true);
        bw_side_wake(side);
    }
    bool is_free = bw_agent_await(agent, regions_are_unused, agent, agent->config->timeouts.stall);
    while (!LIST_EMPTY(&agent->regions))
        bw_region_free_handle(LIST_FIRST(&agent->regions));
    if (is_free) /* a thread that takes longer goes on alone */
        bw_agent_await(agent, threads_have_ended, agent, BW_LEAVING_TIME);
    pthread_mutex_unlock(&agent->lock);
    release(agent);
    bw_sides_tidy();
    return is_free
               ? BYWAY_OK
               : bw_fail(BYWAY_ERR_LENT, "the agent is destroyed, but by the `stall` deadline a "
                                         "GPU had not let go of its memory, which stays lent");
}
