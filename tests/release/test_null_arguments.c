/* Every public call, given NULL for a handle or an output, says so and does not crash. */
#include <byway/byway.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const char *snapshot;

static bool blames_null(byway_status status)
{
    bool blames = status == BYWAY_ERR_ARGUMENT && strstr(byway_last_error(), "NULL");
    /* Leaves another text behind, so that the next call cannot pass on this one's. */
    byway_group *none;
    return blames && byway_group_create_all(NULL, 0, NULL, &none) != BYWAY_OK;
}

#define REFUSED(call) assert_true(blames_null(call))
#define WORKS(call) assert_int_equal(call, BYWAY_OK)

/* The calls on a group that have an output. Either the group is NULL, or all the rest are. */
static void ask(byway_group *group, byway_group **made, byway_id *id, byway_path *path, bool *done,
                byway_memory **memory)
{
    REFUSED(byway_group_split(group, 0, 0, NULL, made));
    REFUSED(byway_group_shrink(group, NULL, 0, NULL, made));
    REFUSED(byway_group_recover(group, NULL, made));
    REFUSED(byway_group_grow(group, 1, NULL, made));
    REFUSED(byway_group_grow_id(group, id));
    REFUSED(byway_group_path(group, 0, path));
    REFUSED(byway_group_test(group, done));
    REFUSED(byway_memory_register(group, &group, 1, memory, NULL));
    REFUSED(byway_group_reason(group, 0, BYWAY_PATH_TCP, NULL));
    REFUSED(byway_group_counters(group, 0, NULL));
    REFUSED(byway_group_footprint(group, NULL));
    REFUSED(byway_hook_add(group, NULL, NULL));
}

static void post_without_buffers(byway_group *group)
{
    const size_t one = 1;
    REFUSED(byway_send(group, NULL, 1, 0, NULL, NULL));
    REFUSED(byway_recv(group, NULL, 1, 0, NULL, NULL));
    REFUSED(byway_all_reduce(group, NULL, NULL, 1, BYWAY_INT8, BYWAY_SUM, NULL, NULL));
    REFUSED(byway_reduce(group, NULL, NULL, 1, BYWAY_INT8, BYWAY_SUM, 0, NULL, NULL));
    REFUSED(byway_reduce_scatter(group, NULL, NULL, 1, BYWAY_INT8, BYWAY_SUM, NULL, NULL));
    REFUSED(byway_broadcast(group, NULL, NULL, 1, BYWAY_INT8, 0, NULL, NULL));
    REFUSED(byway_gather(group, NULL, NULL, 1, BYWAY_INT8, 0, NULL, NULL));
    REFUSED(byway_scatter(group, NULL, NULL, 1, BYWAY_INT8, 0, NULL, NULL));
    REFUSED(byway_all_gather(group, NULL, NULL, 1, BYWAY_INT8, NULL, NULL));
    REFUSED(byway_all_to_all(group, NULL, NULL, 1, BYWAY_INT8, NULL, NULL));
    REFUSED(
        byway_all_to_all_uneven(group, NULL, &one, NULL, NULL, &one, NULL, BYWAY_INT8, NULL, NULL));
    REFUSED(
        byway_all_to_all_uneven(group, NULL, NULL, NULL, NULL, NULL, NULL, BYWAY_INT8, NULL, NULL));
}

static void without_a_handle(void **state)
{
    (void)state;
    ask(NULL, &(byway_group *){NULL}, &(byway_id){{0}}, &(byway_path){0}, &(bool){false},
        &(byway_memory *){NULL});
    post_without_buffers(NULL);
    REFUSED(byway_barrier(NULL, NULL, NULL));
    REFUSED(byway_group_abort(NULL));
    REFUSED(byway_group_wait(NULL));
    REFUSED(byway_group_status(NULL));
    REFUSED(byway_group_acknowledge(NULL));
    REFUSED(byway_group_extend_hold(NULL));
    REFUSED(byway_group_set_nan_check(NULL, true));
    REFUSED(byway_hook_remove(NULL));
    REFUSED(byway_memory_deregister(NULL, NULL));
    REFUSED(byway_batch_post(NULL));
    REFUSED(byway_batch_wait(NULL));
    REFUSED(byway_topology_gpu(NULL, 0, &(byway_gpu_info)BYWAY_GPU_INFO_INIT));
    REFUSED(byway_topology_pair(NULL, 0, 0, &(byway_pair_info)BYWAY_PAIR_INFO_INIT));
    REFUSED(byway_topology_reason(NULL, 0, 0, BYWAY_PATH_TCP, &(byway_reason)BYWAY_REASON_INIT));
    REFUSED(byway_topology_find(NULL, "0", &(int){0}));
    REFUSED(byway_topology_probe(NULL, 0, 0));
    assert_true(byway_group_rank(NULL) == -1 && byway_group_size(NULL) == -1);
    assert_true(byway_group_gpu(NULL) == -1 && byway_group_lost_rank(NULL) == -1);
    assert_true(byway_topology_gpu_count(NULL) == -1 && byway_topology_host_count(NULL) == -1);
    WORKS(byway_group_destroy(NULL));
    WORKS(byway_group_discard(NULL));
    byway_batch_destroy(NULL);
    byway_topology_close(NULL);
}

static void without_an_output(void **state)
{
    (void)state;
    REFUSED(byway_id_create(NULL));
    REFUSED(byway_id_at(NULL, &(byway_id){0}));
    REFUSED(byway_id_at("localhost:1", NULL));
    assert_null(byway_getenv(NULL));
    REFUSED(byway_gpu_count(NULL));
    REFUSED(byway_gpu_index(BYWAY_VENDOR_AMD, 0, NULL));
    REFUSED(byway_log(NULL));
    REFUSED(byway_group_create(NULL, NULL));
    REFUSED(byway_group_create_all(NULL, 1, NULL, NULL));
    REFUSED(byway_batch_create(NULL));
    REFUSED(byway_test((byway_request){{0}}, NULL));
    REFUSED(byway_topology_open(NULL, NULL));

    byway_group *group;
    WORKS(byway_group_create_all(NULL, 1, NULL, &group));
    ask(group, NULL, NULL, NULL, NULL, NULL);
    post_without_buffers(group);
    WORKS(byway_group_destroy(group));

    byway_topology *topology;
    byway_topology_options options = BYWAY_TOPOLOGY_OPTIONS_INIT;
    options.input = snapshot;
    WORKS(byway_topology_open(&options, &topology));
    REFUSED(byway_topology_gpu(topology, 0, NULL));
    REFUSED(byway_topology_pair(topology, 0, 1, NULL));
    REFUSED(byway_topology_reason(topology, 0, 1, BYWAY_PATH_TCP, NULL));
    REFUSED(byway_topology_find(topology, "0", NULL));
    REFUSED(byway_topology_find(topology, NULL, &(int){0}));
    byway_topology_close(topology);
}

/* The calls that have an output. Either the handles are NULL, or all the rest are. */
static void ask_agent(byway_agent *agent, byway_peer *peer, byway_region *region,
                      byway_transfer *transfer)
{
#define OUTPUT(type) (agent ? NULL : &(type){0})
    byway_address address = {{0}};
    byway_key key = {{0}};
    REFUSED(byway_agent_address(agent, OUTPUT(byway_address)));
    REFUSED(byway_peer_connect(agent, &address, OUTPUT(byway_peer *)));
    REFUSED(byway_peer_path(peer, OUTPUT(byway_path)));
    REFUSED(byway_peer_reason(peer, BYWAY_PATH_TCP, OUTPUT(byway_reason)));
    REFUSED(byway_region_register(agent, &key, 1, 0, OUTPUT(byway_region *)));
    REFUSED(byway_region_key(region, OUTPUT(byway_key)));
    REFUSED(byway_region_import(peer, &key, OUTPUT(byway_region *)));
    REFUSED(byway_table_create(&(byway_piece){region, 0, 1}, 1, OUTPUT(byway_table *)));
    REFUSED(byway_put(peer, NULL, NULL, 0, NULL, OUTPUT(byway_transfer *)));
    REFUSED(byway_get(peer, NULL, NULL, 0, NULL, OUTPUT(byway_transfer *)));
    REFUSED(byway_transfer_test(transfer, OUTPUT(bool)));
    REFUSED(byway_notification_take(agent, 0, OUTPUT(byway_notification *)));
}

static void without_an_agents_handle(void **state)
{
    (void)state;
    ask_agent(NULL, NULL, NULL, NULL);
    REFUSED(byway_peer_status(NULL));
    REFUSED(byway_region_withdraw(NULL, 0));
    REFUSED(byway_transfer_wait(NULL));
    REFUSED(byway_transfer_cancel(NULL));
    assert_int_equal(byway_region_bytes(NULL), 0);
    WORKS(byway_agent_destroy(NULL));
    WORKS(byway_peer_disconnect(NULL));
    WORKS(byway_region_release(NULL));
    WORKS(byway_transfer_free(NULL));
    byway_table_destroy(NULL);
    byway_notification_free(NULL);
}

static void without_an_agents_input_or_output(void **state)
{
    (void)state;
    byway_agent *agent;
    byway_address address;
    byway_peer *peer;
    byway_region *region;
    byway_transfer *transfer;
    REFUSED(byway_agent_create(NULL, NULL));
    WORKS(byway_agent_create(NULL, &agent));
    WORKS(byway_agent_address(agent, &address));
    WORKS(byway_peer_connect(agent, &address, &peer));
    WORKS(byway_region_register(agent, &address, sizeof address, 0, &region));
    WORKS(byway_put(peer, NULL, NULL, 0, NULL, &transfer));
    ask_agent(agent, peer, region, transfer);
    REFUSED(byway_peer_connect(agent, NULL, &peer));
    REFUSED(byway_region_register(agent, NULL, 1, 0, &region));
    REFUSED(byway_region_import(peer, NULL, &region));
    REFUSED(byway_table_create(NULL, 1, &(byway_table *){NULL}));
    REFUSED(byway_put(peer, NULL, NULL, 1, NULL, &transfer));
    REFUSED(byway_get(peer, NULL, NULL, 1, NULL, &transfer));
    WORKS(byway_transfer_free(transfer));
    WORKS(byway_agent_destroy(agent));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_handle),
        cmocka_unit_test(without_an_output),
        cmocka_unit_test(without_an_agents_handle),
        cmocka_unit_test(without_an_agents_input_or_output),
    };
    snapshot = argv[argc - 1];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
