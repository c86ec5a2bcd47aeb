/* The matcher gives what the plain functions give, over seeded random rules and ends. */
#include <stdio.h>
#include <stdlib.h>

#include "policy/matcher.h"
#include "tests/topology/testing.h"

#define SEEDS 60
#define RULES 200
#define ENDS 24

static char *hosts[] = {"",      "node1",     "NODE17", "node17.example.org",
                        "gpu-3", "gpu-gpu-3", "g",      "né1"};
static char *host_patterns[] = {"node1",       "Node17",     "node17.*", "*",         "node[1-17]",
                                "n?de[01-20]", "*[2-9,17]",  "gpu*",     "G?U-3",     "GPU-[1-4]",
                                "gpu-g*",      "gpu-",       "g",        "n\\ode1",   "né*",
                                "[gn]*",       "node[1-9]7", "nothing",  "gpu-gpu-3", "node1[0-9]"};
static char *models[] = {"", "NVIDIA H100", "nvidia a100", "GPU-X"};
static char *model_patterns[] = {"*H100*", "NVIDIA *", "nvidia h100", "gpu*", "GPU-x", "X", "*"};
static char *addresses[] = {"", "0000:17:00.0", "0000:9b:00.0", "0001:17:00.0"};
static char *uuids[] = {"", "GPU-3f2a-11", "GPU-3F2B", "MIG-3f2a", "3f2a", "0000"};
static char *gpu_patterns[] = {"0000:17:00.0", "0000:9B:00.0", "0001:17:00.0", "GPU-3f2a",
                               "3f2",          "gpu-3F2A-11",  "MIG-3f",       "GPU-MIG-3f",
                               "3f2a-111",     "0000",         "GPU-"};
static struct bw_rank_range ranges[] = {{0, 0}, {1, 2}, {3, 7}, {20, 99}};

static unsigned short seed[3];

static unsigned below(size_t count)
{
    return (unsigned)(nrand48(seed) % count);
}

#define ONE_OF(choices) (choices)[below(BW_COUNT(choices))]

/* A key is given once in `rarity` times. */
static unsigned rarity;

static unsigned some_of(unsigned values)
{
    return below(rarity) ? 0 : below(1U << values);
}

static struct bw_patterns run_of(char **choices, size_t count)
{
    return (struct bw_patterns){below(rarity) ? 0 : 1 + below(2), choices + below(count - 1)};
}

#define RUN_OF(choices) run_of(choices, BW_COUNT(choices))

static struct bw_rule random_rule(size_t number)
{
    struct bw_rule rule = {
        .match = {some_of(7), some_of(6), some_of(4), some_of(2), RUN_OF(model_patterns),
                  RUN_OF(host_patterns), RUN_OF(gpu_patterns),
                  .between = {RUN_OF(gpu_patterns), RUN_OF(gpu_patterns)},
                  .rank_count = below(rarity) ? 0 : 1 + below(2), .ranks = ranges + below(3),
                  .has_level = !below(rarity), .level = below(7)},
        .deny = !below(4) << below(BW_PATH_COUNT)};
    for (unsigned left = below(8) ? 0 : 1 + below(8); left; left--)
        assert_int_equal(bw_rule_add_path(&rule, byway_path_name(below(BW_PATH_COUNT))), BYWAY_OK);
    snprintf(rule.label, sizeof rule.label, "rule %zu", number);
    return rule;
}

static struct bw_end_facts random_end(void)
{
    struct bw_end_facts end = {(int)below(30) - 1, .gpu.vendor = below(8) ? below(4) : below(99)};
    /* There are more names than the matcher remembers. */
    if (below(3))
        snprintf(end.host, sizeof end.host, "node%0*u", (int)below(3), below(25));
    else
        snprintf(end.host, sizeof end.host, "%s", ONE_OF(hosts));
    snprintf(end.gpu.name, sizeof end.gpu.name, "%s", ONE_OF(models));
    snprintf(end.gpu.bus_id, sizeof end.gpu.bus_id, "%s", ONE_OF(addresses));
    snprintf(end.gpu.uuid, sizeof end.gpu.uuid, "%s", ONE_OF(uuids));
    return end;
}

/* Returns how many rules match. */
static unsigned compare(const struct bw_config *config, const struct bw_matcher *matcher,
                        const struct bw_matcher_pair *pair)
{
    struct bw_ruling plain, fast;
    uint64_t set[RULES / 64 + 1] = {0};
    unsigned matches = 0;
    bw_policy_rule(config, pair->facts, &plain);
    bw_matcher_rule(matcher, pair, &fast);
    assert_memory_equal(&fast, &plain, sizeof plain);
    bw_matcher_collect(matcher, pair, set);
    for (size_t i = 0; i < config->rule_count; i++) {
        assert_int_equal(bw_set_has_rule(set, i),
                         bw_policy_matches(&config->rules[i], pair->facts));
        matches += bw_set_has_rule(set, i);
    }
    return matches;
}

static void the_matcher_agrees_with_the_plain_rules(void **state)
{
    (void)state;
    static const size_t counts[] = {0, 1, 63, 64, 65, RULES};
    static struct bw_rule rules[RULES];
    unsigned tried = 0, matches = 0;
    for (unsigned number = 0; number < SEEDS; number++) {
        struct bw_config config = {.rule_count = counts[number % BW_COUNT(counts)], .rules = rules};
        struct bw_end_facts ends[ENDS];
        struct bw_matcher *matcher;
        seed[0] = seed[1] = seed[2] = 0x5eed + number;
        rarity = 2 + below(8);
        config.on_fallback = below(2);
        for (size_t i = 0; i < config.rule_count; i++)
            rules[i] = random_rule(i);
        assert_int_equal(bw_matcher_create(&config, ENDS, &matcher), BYWAY_OK);
        for (size_t i = 0; i < 2 * BW_COUNT(ends); i++) {
            ends[i % ENDS] = random_end();
            bw_matcher_set_end(matcher, i % ENDS, &ends[i % ENDS]);
        }
        for (int round = 0; round < 100; round++, tried += config.rule_count) {
            size_t a = below(ENDS), b = below(ENDS);
            struct bw_pair_facts facts = {{ends[a], ends[b]},
                                          .same_host = below(2),
                                          .wiring = {below(7), below(6), .hops = (int)below(4)}};
            matches += compare(&config, matcher, &(struct bw_matcher_pair){{a, b}, &facts});
        }
        bw_matcher_free(matcher);
    }
    assert_in_range(matches, tried / 10, tried - tried / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_matcher_agrees_with_the_plain_rules)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
