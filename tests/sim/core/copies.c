/* The copy engine, and a stream's waits and writes on flags. */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/core/memory.h"
#include "tests/sim/core/work.h"

#define CHUNK BW_MIB /* other streams get a turn after this much */

/* As on real machines, pinned host memory is further away than a peer. Otherwise staging would cost
 * what a healthy link does, and CPU noise would decide which looks faster. */
#define HOST_BYTES_PER_NS 2

static int check_end(const struct bw_sim_context *context, uint64_t address, size_t bytes,
                     unsigned access, bool *pageable, bool *on_host)
{
    struct bw_sim_route route;
    struct bw_sim_region region;
    if (bw_sim_route(context, address, bytes, access | BW_SIM_BY_COPY, &route)) {
        *on_host = route.owner < 0 && !route.managed;
        return BW_SIM_OK;
    }
    if (bw_sim_describe(address, &region) || !bw_sim_is_host_memory(address, bytes))
        return BW_SIM_INVALID_VALUE;
    *pageable = *on_host = true;
    return BW_SIM_OK;
}

int bw_sim_prepare_copy(const struct bw_sim_context *context, uint64_t to, uint64_t from,
                        size_t bytes, struct bw_sim_work *work)
{
    *work =
        (struct bw_sim_work){.kind = BW_SIM_COPY, .copy = {.to = to, .from = from, .bytes = bytes}};
    struct bw_sim_copy *copy = &work->copy;
    bool to_host = false;
    bool from_host = false;
    BW_SIM_TRY(check_end(context, to, bytes, BW_SIM_WRITE, &copy->to_pageable, &to_host));
    BW_SIM_TRY(check_end(context, from, bytes, BW_SIM_READ, &copy->from_pageable, &from_host));
    copy->synchronous = copy->to_pageable || copy->from_pageable || (to_host && from_host);
    copy->pinned = !copy->synchronous && (to_host || from_host);
    return BW_SIM_OK;
}

static bool route_end(struct bw_sim_context *context, uint64_t address, uint64_t bytes,
                      unsigned access, bool pageable, struct bw_sim_route *route)
{
    *route = (struct bw_sim_route){.memory = (void *)(uintptr_t)address, .owner = -1};
    return pageable ||
           bw_sim_route_or_fault(context, address, bytes, access | BW_SIM_BY_COPY, route);
}

static bool is_early(bw_time time, struct bw_sim_pulse *pulse)
{
    if (time == 0 || bw_now() >= time)
        return false;
    pulse->wake_at = bw_earlier(pulse->wake_at, time);
    return true;
}

static void pace(struct bw_sim_copy *copy, uint64_t bytes)
{
    if (!copy->paced_until)
        copy->paced_until = bw_now();
    copy->paced_until += (bw_time)(bytes / HOST_BYTES_PER_NS);
}

#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

/*
 * For the runs that fail a group in mid-transfer. That releases its streams, whose copies then run
 * over rings that the CPU may still be at. It is by design: every completion is followed by a look
 * at the failure, so those bytes are never used. Suppressing a report for each word takes minutes.
 */
static void move_bytes(void *to, const void *from, uint64_t bytes)
{
    bool unwatched = getenv("BWSIM_UNWATCHED_COPIES");
    if (unwatched)
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    memmove(to, from, bytes);
    if (unwatched)
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}
#else
#define move_bytes memmove
#endif

bool bw_sim_step_copy(struct bw_sim_context *context, struct bw_sim_copy *copy,
                      struct bw_sim_pulse *pulse)
{
    if (copy->bytes == 0)
        return !is_early(copy->paced_until, pulse);
    uint64_t bytes = bw_min(copy->bytes, CHUNK);
    struct bw_sim_route to;
    struct bw_sim_route from;
    if (is_early(copy->arrival, pulse))
        return false;
    if (!route_end(context, copy->to, bytes, BW_SIM_WRITE, copy->to_pageable, &to) ||
        !route_end(context, copy->from, bytes, BW_SIM_READ, copy->from_pageable, &from))
        return true;
    pulse->moved = true;
    if (!copy->arrival) {
        copy->arrival =
            (bw_time)bw_max(bw_sim_cross(context, &to, bytes), bw_sim_cross(context, &from, bytes));
        if (copy->arrival)
            return false;
    }
    if (!copy->synchronous && !to.managed && !from.managed && (to.owner < 0) != (from.owner < 0))
        pace(copy, bytes);
    move_bytes(to.memory, from.memory, bytes);
    if ((to.faults | from.faults) & BW_SIM_CORRUPT)
        bw_sim_corrupt(to.memory, bytes);
    copy->to += bytes;
    copy->from += bytes;
    copy->bytes -= bytes;
    copy->arrival = 0;
    return copy->bytes == 0 && !is_early(copy->paced_until, pulse);
}

static unsigned access_of(const struct bw_sim_flag *flag)
{
    return flag->action == BW_SIM_STORE ? BW_SIM_WRITE : BW_SIM_READ;
}

int bw_sim_check_flag(const struct bw_sim_context *context, const struct bw_sim_flag *flag)
{
    struct bw_sim_route route;
    if (flag->address % sizeof flag->value ||
        !bw_sim_route(context, flag->address, sizeof flag->value, access_of(flag), &route) ||
        route.managed)
        return BW_SIM_INVALID_VALUE;
    return BW_SIM_OK;
}

static bool is_awaited(const struct bw_sim_flag *flag, uint64_t found)
{
    return flag->action == BW_SIM_AWAIT ? found >= flag->value
                                        : (int64_t)(found - flag->value) >= 0;
}

bool bw_sim_step_flags(struct bw_sim_context *context, struct bw_sim_work *work,
                       const struct bw_sim_flag *flags, struct bw_sim_pulse *pulse)
{
    for (; work->flags.done < work->flags.count; work->flags.done++) {
        const struct bw_sim_flag *op = &flags[work->flags.done];
        struct bw_sim_route route;
        if (!bw_sim_route_or_fault(context, op->address, sizeof op->value, access_of(op), &route))
            return true;
        if (bw_sim_cross(context, &route, 0) == BW_SIM_NEVER)
            return false;
        /* These pair with whoever else uses the flag: a host thread, a stream or a kernel. */
        _Atomic uint64_t *flag = route.memory;
        if (access_of(op) == BW_SIM_WRITE) {
            atomic_store(flag, op->value);
        } else if (!is_awaited(op, atomic_load(flag))) {
            pulse->polling = true;
            return false;
        }
        pulse->moved = true;
    }
    return true;
}
