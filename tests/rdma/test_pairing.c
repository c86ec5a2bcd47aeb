/* The choice of GIDs and rails, on networks that Soft-RoCE cannot imitate. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/job.h"
#include "transport/link/rdma/pairing.h"

static struct bw_port_list lists[2];
static char rails[128];
static unsigned failures;

static void offer(struct bw_port_facts *port, unsigned index, unsigned type, const char *address)
{
    struct ibv_gid_entry entry = {.gid_index = index, .gid_type = type};
    assert_int_equal(inet_pton(AF_INET6, address, entry.gid.raw), 1);
    bw_port_offer_gid(port, &entry);
}

static struct bw_port_facts *add_port(int side, unsigned subnet, unsigned distance, unsigned speed)
{
    char address[32];
    struct bw_port_facts *port = &lists[side].ports[lists[side].count];
    *port = (struct bw_port_facts){.distance = distance, .gbit_per_s = speed};
    snprintf(port->name, sizeof port->name, "nic%u", lists[side].count++);
    snprintf(address, sizeof address, "::ffff:10.0.%u.%d", subnet, side + 1);
    offer(port, 3, IBV_GID_TYPE_ROCE_V2, address);
    return port;
}

static bool everything(const struct bw_candidate *candidate)
{
    return candidate != NULL;
}

static bool own_subnet(const struct bw_candidate *candidate)
{
    return !memcmp(lists[0].ports[candidate->ports[0]].gids[candidate->gids[0]].raw,
                   lists[1].ports[candidate->ports[1]].gids[candidate->gids[1]].raw, 15);
}

/* Leaves the rails' ports in `rails`, and returns how many trials it took to find them all. */
static unsigned search(bool (*reaches)(const struct bw_candidate *))
{
    struct bw_pairing pairing;
    const struct bw_candidate *wave[BW_WAVE_MAX];
    unsigned trials = 0;
    rails[0] = 0;
    failures = 0;
    assert_int_equal(bw_pairing_start(lists, &pairing), BYWAY_OK);
    for (unsigned count; (count = bw_pairing_next(&pairing, wave)); trials += count)
        for (unsigned i = 0; i < count; i++)
            if (!reaches(wave[i]))
                failures++;
            else if (bw_pairing_accept(&pairing, wave[i]))
                sprintf(rails + strlen(rails), "%d-%d ", wave[i]->ports[0], wave[i]->ports[1]);
    bw_pairing_end(&pairing);
    return trials;
}

static int clear(void **state)
{
    (void)state;
    memset(lists, 0, sizeof lists);
    return 0;
}

static void routable_v2_gids_come_first_and_only_the_best_are_kept(void **state)
{
    (void)state;
    struct bw_port_facts port = {0};
    offer(&port, 0, IBV_GID_TYPE_ROCE_V1, "fe80::1");
    offer(&port, 1, IBV_GID_TYPE_ROCE_V2, "fe80::1");
    offer(&port, 2, IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.0.1");
    offer(&port, 5, IBV_GID_TYPE_ROCE_V2, "::ffff:169.254.0.1");
    offer(&port, 7, IBV_GID_TYPE_ROCE_V2, "2001:db8::1");
    offer(&port, 9, IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1");
    assert_int_equal(port.gid_count, BW_PORT_GIDS);
    for (int i = 0; i < BW_PORT_GIDS; i++)
        assert_int_equal(port.gids[i].index, ((int[]){9, 7, 5, 1})[i]);
}

static void gids_of_different_kinds_are_never_tried(void **state)
{
    (void)state;
    add_port(0, 0, 0, 100);
    lists[1].count = 2;
    offer(&lists[1].ports[0], 0, IBV_GID_TYPE_IB, "fe80::2");
    offer(&lists[1].ports[1], 0, IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.0.2");
    assert_int_equal(search(everything), 0);
}

/* Eight NICs at each end. GPU 2 talks to GPU 5; each shares a switch with its NIC, and a host
 * bridge with one more. */
static void add_eight_rails(void)
{
    for (unsigned nic = 0; nic < 8; nic++) {
        add_port(0, nic, nic == 2 ? 0 : nic == 3 ? 2 : 5, 400);
        add_port(1, nic, nic == 5 ? 0 : nic == 4 ? 2 : 5, 400);
    }
}

static void the_nearest_nics_carry_and_the_next_are_spare(void **state)
{
    (void)state;
    add_eight_rails();
    assert_int_equal(search(everything), 2);
    assert_string_equal(rails, "2-5 3-4 ");
}

static void on_separate_rails_one_end_keeps_its_nearest_nic(void **state)
{
    (void)state;
    add_eight_rails();
    search(own_subnet);
    assert_string_equal(rails, "2-2 5-5 ");
    assert_int_equal(failures, 2); /* the first guess */
}

static bool own_rail(const struct bw_candidate *candidate)
{
    return candidate->ports[0] == candidate->ports[1];
}

/* Two NUMA nodes, and GIDs that tell nothing, as on InfiniBand. */
static void any_two_gpus_of_sixteen_rails_meet_after_one_wrong_guess(void **state)
{
    for (unsigned gpus = 0; gpus < 16 * 16; gpus++) {
        clear(state);
        for (unsigned nic = 0; nic < 2 * 16; nic++) {
            unsigned own = nic % 2 ? gpus / 16 : gpus % 16;
            add_port(nic % 2, 0, nic / 2 == own ? 0 : nic / 2 / 8 == own / 8 ? 3 : 5, 400);
        }
        search(own_rail);
        char nearest[16];
        sprintf(nearest, "%u-%u ", gpus % 16, gpus % 16);
        assert_non_null(strstr(rails, nearest));
        assert_in_range(failures, 0, 2);
    }
}

/* One subnet, in which some ports happen to have closer addresses than others. */
static void every_equal_nic_of_both_hosts_gets_the_same_load(void **state)
{
    (void)state;
    unsigned loads[2][8] = {0};
    for (unsigned nic = 0; nic < 16; nic++)
        add_port(nic / 8, 0, 4, 100)->gids[0].raw[15] = 10 + nic;
    for (unsigned gpu = 0; gpu < 8; gpu++) {
        lists[0].first = lists[1].first = gpu;
        search(everything);
        for (const char *rail = rails; *rail; rail += 4) {
            loads[0][rail[0] - '0']++;
            loads[1][rail[2] - '0']++;
        }
    }
    for (unsigned nic = 0; nic < 16; nic++)
        assert_int_equal(loads[nic / 8][nic % 8], BW_RAILS_MAX);
}

static void subnets_are_matched_at_the_first_try(void **state)
{
    (void)state;
    for (unsigned nic = 0; nic < 3; nic++)
        add_port(0, nic, 4, 100);
    add_port(1, 2, 4, 100);
    add_port(1, 0, 4, 100);
    assert_int_equal(search(own_subnet), 2);
    assert_string_equal(rails, "0-1 2-0 ");
}

static void equal_ranks_spread_over_equal_nics(void **state)
{
    (void)state;
    for (unsigned nic = 0; nic < 16; nic++)
        add_port(nic % 2, nic / 2, 4, 100);
    lists[0].first = 6;
    search(own_subnet);
    assert_string_equal(rails, "6-6 7-7 0-0 1-1 ");
}

static void a_slow_nic_is_only_a_spare(void **state)
{
    (void)state;
    for (unsigned nic = 0; nic < 6; nic++)
        add_port(nic % 2, nic / 2, 4, nic < 2 ? 25 : 200);
    search(own_subnet);
    assert_string_equal(rails, "1-1 2-2 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(routable_v2_gids_come_first_and_only_the_best_are_kept),
        cmocka_unit_test_setup(gids_of_different_kinds_are_never_tried, clear),
        cmocka_unit_test_setup(the_nearest_nics_carry_and_the_next_are_spare, clear),
        cmocka_unit_test_setup(on_separate_rails_one_end_keeps_its_nearest_nic, clear),
        cmocka_unit_test(any_two_gpus_of_sixteen_rails_meet_after_one_wrong_guess),
        cmocka_unit_test_setup(every_equal_nic_of_both_hosts_gets_the_same_load, clear),
        cmocka_unit_test_setup(subnets_are_matched_at_the_first_try, clear),
        cmocka_unit_test_setup(equal_ranks_spread_over_equal_nics, clear),
        cmocka_unit_test_setup(a_slow_nic_is_only_a_spare, clear),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
