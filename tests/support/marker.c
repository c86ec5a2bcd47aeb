#include "tests/support/marker.h"

#include <pthread.h>

#include "tests/support/regroup.h"

struct marker marker_make(struct rank *rank)
{
    uint64_t address = 0;
    CHECK_OK(application_of(rank)->allocate(rank->device, rank->stream, PINNED, 64, &address));
    struct marker marker = {(void *)(uintptr_t)address};
    *marker.word = 0;
    return marker;
}

void marker_put(struct marker *marker, const struct rank *rank)
{
    struct bw_flag_step step = {false, (uintptr_t)marker->word, ++marker->count};
    CHECK_OK(rank->device->ops->flags(rank->device, rank->stream, &step, 1));
}

static bool is_reached(void *argument)
{
    const struct marker *marker = argument;
    return *marker->word == marker->count;
}

void expect_held(const struct marker *marker)
{
    CHECK(!bw_wait_until(is_reached, (void *)marker, bw_after(100 * BW_MS)));
}

void expect_released(const struct marker *marker)
{
    CHECK(bw_wait_until(is_reached, (void *)marker, bw_after(60 * BW_SECOND)));
}

static void *monitor(void *group)
{
    return (void *)(uintptr_t)await_failure(group);
}

byway_status monitor_failure(byway_group *group)
{
    pthread_t thread;
    void *status = NULL;
    CHECK(!pthread_create(&thread, NULL, monitor, group) && !pthread_join(thread, &status));
    return (byway_status)(uintptr_t)status;
}

struct rank on_another_stream(const struct rank *rank)
{
    struct rank other = *rank;
    CHECK_OK(application_stream(rank->device, &other.stream));
    other.on_stream.stream.handle = other.stream;
    return other;
}
