/* Events. Each is one bit, which only a reset clears. Pools are never destroyed. */
#include <stdlib.h>

#include "tests/sim/level_zero/driver.h"

struct _ze_event_pool_handle_t { /* NOLINT(bugprone-reserved-identifier) */
    ze_event_pool_handle_t next;
    ze_context_handle_t context;
    bool host_visible;
    uint32_t count;
    struct _ze_event_handle_t events[];
};

static ze_event_pool_handle_t _Atomic pools; /* only so that a leak checker finds them */

static ze_result_t create_pool(ze_context_handle_t context, const ze_event_pool_desc_t *desc,
                               uint32_t device_count, ze_device_handle_t *devices,
                               ze_event_pool_handle_t *created)
{
    REQUIRE(desc->stype == ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, INVALID_ARGUMENT);
    for (uint32_t i = 0; i < device_count; i++)
        TRY(bw_sim_ze_result(bw_sim_context_open(devices[i]->gpu)));
    ze_event_pool_handle_t pool = calloc(1, sizeof *pool + desc->count * sizeof *pool->events);
    REQUIRE(pool, OUT_OF_HOST_MEMORY);
    pool->context = context;
    pool->host_visible = desc->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    pool->count = desc->count;
    pool->next = atomic_exchange(&pools, pool);
    *created = pool;
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetEventPool, ze_event_pool_dditable_t)
{
    table->pfnCreate = create_pool;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create_event(ze_event_pool_handle_t pool, const ze_event_desc_t *desc,
                                ze_event_handle_t *created)
{
    REQUIRE(desc->stype == ZE_STRUCTURE_TYPE_EVENT_DESC && desc->index < pool->count,
            INVALID_ARGUMENT);
    ze_event_handle_t event = &pool->events[desc->index];
    if (event->pool)
        bw_sim_ze_undefined("two events have one index in their pool");
    event->pool = pool;
    event->context = pool->context;
    *created = event;
    return ZE_RESULT_SUCCESS;
}

static void check_visible(ze_event_handle_t event)
{
    if (!event->pool->host_visible)
        bw_sim_ze_undefined("the host uses an event whose pool is not host-visible");
}

static void set(ze_event_handle_t event)
{
    if (atomic_exchange(&event->signalled, true))
        bw_sim_ze_undefined("an event is signalled again, without a reset");
}

static ze_result_t signal_on_host(ze_event_handle_t event)
{
    check_visible(event);
    set(event); /* first, since a wait may be appended meanwhile */
    if (atomic_load(&event->uses) > 0)
        bw_sim_ze_wake(atomic_load(&event->waiter));
    return ZE_RESULT_SUCCESS;
}

static ze_result_t reset_on_host(ze_event_handle_t event)
{
    check_visible(event);
    if (atomic_load(&event->uses) > 0)
        bw_sim_ze_undefined("an event is reset while a command list has yet to use it");
    atomic_store(&event->signalled, false);
    return ZE_RESULT_SUCCESS;
}

/* As with Intel's driver, a lost device shows here only as an event that never comes. */
static ze_result_t query(ze_event_handle_t event)
{
    check_visible(event);
    return atomic_load(&event->signalled) ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
}

TABLE(zeGetEvent, ze_event_dditable_t)
{
    table->pfnCreate = create_event;
    table->pfnHostSignal = signal_on_host;
    table->pfnHostReset = reset_on_host;
    table->pfnQueryStatus = query;
    return ZE_RESULT_SUCCESS;
}

static bool run_signal(struct bw_sim_context *context, void *data)
{
    (void)context;
    ze_event_handle_t event = *(ze_event_handle_t *)data;
    atomic_fetch_sub(&event->uses, 1);
    set(event);
    return true;
}

static bool run_wait(struct bw_sim_context *context, void *data)
{
    (void)context;
    ze_event_handle_t event = *(ze_event_handle_t *)data;
    if (!atomic_load(&event->signalled))
        return false;
    atomic_fetch_sub(&event->uses, 1);
    return true;
}

struct bw_sim_work bw_sim_ze_signal_work(ze_event_handle_t event)
{
    atomic_fetch_add(&event->uses, 1);
    return (struct bw_sim_work){.kind = BW_SIM_CALL, .call = run_signal};
}

struct bw_sim_work bw_sim_ze_wait_work(ze_event_handle_t event, int gpu)
{
    atomic_store(&event->waiter, gpu);
    atomic_fetch_add(&event->uses, 1);
    return (struct bw_sim_work){.kind = BW_SIM_CALL, .call = run_wait};
}
