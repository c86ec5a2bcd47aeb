/* Callers that were compiled against the first release's structs, or against a later one's. */
#include <byway/byway.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "first_sizes.h"

#define GROWTH 64

static const char *snapshot;
static size_t growth;
static unsigned char *ends[32];
static size_t made;

/* A copy that ends at a page that nobody may touch. What it has beyond today's fields is zero. */
static void *resize(const void *today, size_t today_size, size_t first_size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = growth ? today_size + growth : first_size;
    unsigned char *pages =
        mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED && !mprotect(pages + page, page, PROT_NONE));
    memcpy(pages + page - size, today, size < today_size ? size : today_size);
    memcpy(pages + page - size, &size, sizeof size);
    ends[made++] = pages + page;
    return pages + page - size;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): an initialiser cannot have them
#define SIZED(type, initial) ((type *)resize(&(type)initial, sizeof(type), FIRST_##type))

static void succeed(byway_status status)
{
    if (status != BYWAY_OK)
        fail_msg("%s", byway_last_error());
}

static int gather_alone(void *context, const void *mine, void *all, size_t bytes)
{
    (void)context;
    memcpy(all, mine, bytes);
    return 0;
}

static const char *note_size(const byway_call *call, void *size)
{
    *(size_t *)size = call->size;
    return NULL;
}

static void use_group(void)
{
    byway_group *group;
    byway_store *store = SIZED(byway_store, BYWAY_STORE_INIT);
    byway_group_options *options = SIZED(byway_group_options, BYWAY_GROUP_OPTIONS_INIT);
    store->all_gather = gather_alone;
    options->store = store;
    options->rank = 0;
    options->ranks = 1;
    succeed(byway_group_create(options, &group));

    size_t call_size = 0;
    byway_hook *hook;
    byway_hook_options *hooked = SIZED(byway_hook_options, BYWAY_HOOK_OPTIONS_INIT);
    hooked->name = "size";
    hooked->before = note_size;
    hooked->context = &call_size;
    succeed(byway_hook_add(group, hooked, &hook));

    int sent = 7, received = 0, sum = 0;
    byway_op_options *operation = SIZED(byway_op_options, BYWAY_OP_OPTIONS_INIT);
    succeed(byway_send(group, &sent, sizeof sent, 0, operation, NULL));
    succeed(byway_recv(group, &received, sizeof received, 0, operation, NULL));
    succeed(byway_all_reduce(group, &sent, &sum, 1, BYWAY_INT32, BYWAY_SUM, operation, NULL));
    succeed(byway_group_wait(group));
    assert_true(received == sent && sum == sent && call_size >= FIRST_byway_call);

    byway_counters *counters = SIZED(byway_counters, BYWAY_COUNTERS_INIT);
    byway_reason *reason = SIZED(byway_reason, BYWAY_REASON_INIT);
    size_t size = counters->size;
    succeed(byway_group_counters(group, 0, counters));
    succeed(byway_group_reason(group, 0, BYWAY_PATH_P2P, reason));
    succeed(byway_group_footprint(group, SIZED(byway_footprint, BYWAY_FOOTPRINT_INIT)));
    assert_true(counters->sends == 1 && counters->size == size);
    assert_string_equal(reason->code, "no-gpu");
    succeed(byway_group_destroy(group));
}

static void use_topology(void)
{
    byway_topology *topology;
    byway_topology_options *options = SIZED(byway_topology_options, BYWAY_TOPOLOGY_OPTIONS_INIT);
    byway_gpu_info *gpu = SIZED(byway_gpu_info, BYWAY_GPU_INFO_INIT);
    byway_pair_info *pair = SIZED(byway_pair_info, BYWAY_PAIR_INFO_INIT);
    byway_reason *reason = SIZED(byway_reason, BYWAY_REASON_INIT);
    options->input = snapshot;
    succeed(byway_topology_open(options, &topology));
    succeed(byway_topology_gpu(topology, 0, gpu));
    succeed(byway_topology_pair(topology, 0, 1, pair));
    succeed(byway_topology_reason(topology, 3, 4, BYWAY_PATH_P2P, reason));
    assert_string_equal(gpu->name, "NVIDIA A100");
    assert_string_equal(pair->link, "nvlink");
    assert_string_equal(reason->code, "data-lost");
    byway_topology_close(topology);
}

static byway_peer *connect_to_itself(byway_agent *agent)
{
    byway_address address;
    byway_peer *peer;
    succeed(byway_agent_address(agent, &address));
    succeed(byway_peer_connect(agent, &address, &peer));
    return peer;
}

static void use_agent(void)
{
    byway_agent *agent;
    byway_transfer *transfer;
    byway_notification *notification;
    byway_agent_options *options = SIZED(byway_agent_options, BYWAY_AGENT_OPTIONS_INIT);
    byway_transfer_options *notifying = SIZED(byway_transfer_options, BYWAY_TRANSFER_OPTIONS_INIT);
    byway_reason *reason = SIZED(byway_reason, BYWAY_REASON_INIT);
    options->name = "sized";
    notifying->notification = "abc";
    notifying->notification_bytes = 3;
    succeed(byway_agent_create(options, &agent));
    byway_peer *peer = connect_to_itself(agent);
    succeed(byway_peer_reason(peer, BYWAY_PATH_P2P, reason));
    assert_string_equal(reason->code, "no-gpu");
    succeed(byway_put(peer, NULL, NULL, 0, notifying, &transfer));
    succeed(byway_transfer_wait(transfer));
    succeed(byway_transfer_free(transfer));
    succeed(byway_notification_take(agent, 0, &notification));
    assert_true(notification && notification->bytes == 3 && !strcmp(notification->sender, "sized"));
    byway_notification_free(notification);
    succeed(byway_agent_destroy(agent));
}

static void use_every_struct(size_t more)
{
    growth = more;
    made = 0;
    use_group();
    use_topology();
    use_agent();
}

static void those_of_the_first_release_are_enough(void **state)
{
    (void)state;
    use_every_struct(0);
}

static void later_fields_are_left_alone(void **state)
{
    (void)state;
    use_every_struct(GROWTH);
    for (size_t i = 0; i < made; i++)
        assert_memory_equal(ends[i] - GROWTH, (char[GROWTH]){0}, GROWTH);
}

static void refuse(byway_status status, const char *name)
{
    assert_int_equal(status, BYWAY_ERR_UNSUPPORTED);
    assert_non_null(strstr(byway_last_error(), name));
}

/* Sets the last byte of the latest struct that was made. */
static void *with_later_field(void *sized)
{
    ends[made - 1][-1] = 1;
    return sized;
}

static void a_later_option_that_is_set_is_refused(void **state)
{
    (void)state;
    growth = GROWTH;
    made = 0;
    byway_group *group;
    byway_topology *topology;
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    options.store = with_later_field(SIZED(byway_store, BYWAY_STORE_INIT));
    refuse(byway_group_create(&options, &group), "byway_store");
    void *given = with_later_field(SIZED(byway_group_options, BYWAY_GROUP_OPTIONS_INIT));
    refuse(byway_group_create(given, &group), "byway_group_options");
    given = with_later_field(SIZED(byway_topology_options, BYWAY_TOPOLOGY_OPTIONS_INIT));
    refuse(byway_topology_open(given, &topology), "byway_topology_options");
    succeed(byway_group_create_all(NULL, 1, NULL, &group));
    given = with_later_field(SIZED(byway_hook_options, BYWAY_HOOK_OPTIONS_INIT));
    refuse(byway_hook_add(group, given, NULL), "byway_hook_options");
    given = with_later_field(SIZED(byway_op_options, BYWAY_OP_OPTIONS_INIT));
    refuse(byway_send(group, NULL, 0, 0, given, NULL), "byway_op_options");
    refuse(byway_barrier(group, given, NULL), "byway_op_options");
    succeed(byway_group_destroy(group));

    byway_agent *agent;
    byway_transfer *transfer;
    given = with_later_field(SIZED(byway_agent_options, BYWAY_AGENT_OPTIONS_INIT));
    refuse(byway_agent_create(given, &agent), "byway_agent_options");
    succeed(byway_agent_create(NULL, &agent));
    byway_peer *peer = connect_to_itself(agent);
    given = with_later_field(SIZED(byway_transfer_options, BYWAY_TRANSFER_OPTIONS_INIT));
    refuse(byway_put(peer, NULL, NULL, 0, given, &transfer), "byway_transfer_options");
    refuse(byway_get(peer, NULL, NULL, 0, given, &transfer), "byway_transfer_options");
    succeed(byway_agent_destroy(agent));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(those_of_the_first_release_are_enough),
        cmocka_unit_test(later_fields_are_left_alone),
        cmocka_unit_test(a_later_option_that_is_set_is_refused),
    };
    snapshot = argv[argc - 1];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
