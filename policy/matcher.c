#include "policy/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "policy/pattern_index.h"

/* The keys that an end satisfies or not. Those with patterns come first. */
enum key {
    HOST,
    MODEL,
    GPUS,
    BETWEEN_X,
    BETWEEN_Y,
    RANKS,
    VENDOR,
    KEYS,
};
#define PATTERN_KEYS RANKS

/* The facts that are small numbers, and have a set for each value. The last value is unknown. */
enum fact {
    LINK,
    PCIE,
    SAME_HOST,
    LEVEL,
    VENDOR_OF_END,
    FACTS,
};
#define VALUES 33

/* Globs are slow, and many ends have the same host and model. So many of each are remembered. */
#define NAMES 16

struct names {
    unsigned count; /* ever */
    char texts[NAMES][sizeof((struct bw_gpu_id *)0)->name];
    uint64_t *sets[NAMES];
};

struct bw_matcher {
    const struct bw_config *config;
    size_t words;
    struct bw_pattern_index indexes[PATTERN_KEYS];
    struct names names[MODEL + 1];
    uint64_t *lacking[RANKS + 1]; /* the rules that do not give the key */
    uint64_t *by_value[FACTS][VALUES];
    uint64_t *by_effect[BW_EFFECTS];
    uint64_t *ends; /* by end, then by key */
    uint64_t sets[];
};

static void add_if(bool condition, uint64_t *set, size_t rule)
{
    set[rule / 64] |= (uint64_t)condition << rule % 64;
}

static byway_status add_rule(struct bw_matcher *matcher, size_t index)
{
    const struct bw_rule *rule = &matcher->config->rules[index];
    const struct bw_match *match = &rule->match;
    const struct bw_patterns *patterns[PATTERN_KEYS] = {&match->hosts, &match->models, &match->gpus,
                                                        &match->between[0], &match->between[1]};
    unsigned further = match->has_level ? ~1U << match->level : 0;
    unsigned sets[FACTS] = {match->links, match->pcies, match->same_host, further, match->vendors};
    for (int fact = 0; fact < FACTS; fact++)
        for (unsigned value = 0; value < VALUES; value++)
            add_if(bw_in_set(sets[fact], value), matcher->by_value[fact][value], index);
    for (int effect = 0; effect < BW_EFFECTS; effect++)
        add_if(bw_rule_effects(rule) >> effect & 1, matcher->by_effect[effect], index);
    add_if(!match->rank_count, matcher->lacking[RANKS], index);
    for (int key = 0; key < PATTERN_KEYS; key++) {
        add_if(!patterns[key]->count, matcher->lacking[key], index);
        BW_TRY(bw_pattern_index_add(&matcher->indexes[key], index, patterns[key]));
    }
    return BYWAY_OK;
}

/* Takes the next sets for a table. */
static void lay_out(struct bw_matcher *matcher, uint64_t **table, size_t count)
{
    for (size_t i = 0; i < count; i++, matcher->ends += matcher->words)
        table[i] = matcher->ends;
}

byway_status bw_matcher_create(const struct bw_config *config, size_t ends,
                               struct bw_matcher **matcher)
{
    struct bw_matcher *made;
    size_t words = BW_RULE_WORDS(config);
    size_t sets = BW_COUNT(made->names) * NAMES + BW_COUNT(made->lacking) +
                  BW_COUNT(made->by_value) * VALUES + BW_EFFECTS + ends * KEYS;
    if (!(made = calloc(1, sizeof *made + sets * words * sizeof *made->sets)))
        return bw_fail_memory();
    made->config = config;
    made->words = words;
    made->ends = made->sets;
    for (size_t key = 0; key < BW_COUNT(made->names); key++)
        lay_out(made, made->names[key].sets, NAMES);
    for (int fact = 0; fact < FACTS; fact++)
        lay_out(made, made->by_value[fact], VALUES);
    lay_out(made, made->lacking, BW_COUNT(made->lacking));
    lay_out(made, made->by_effect, BW_EFFECTS);

    for (size_t rule = 0; rule < config->rule_count; rule++) {
        if (add_rule(made, rule) != BYWAY_OK) {
            bw_matcher_free(made);
            return bw_fail_memory();
        }
    }
    for (int key = 0; key < PATTERN_KEYS; key++)
        bw_pattern_index_sort(&made->indexes[key]);
    *matcher = made;
    return BYWAY_OK;
}

void bw_matcher_free(struct bw_matcher *matcher)
{
    for (int key = 0; matcher && key < PATTERN_KEYS; key++)
        free(matcher->indexes[key].patterns);
    free(matcher);
}

static uint64_t *set_of_end(const struct bw_matcher *matcher, size_t end, enum key key)
{
    return matcher->ends + (end * KEYS + key) * matcher->words;
}

static const uint64_t *set_of_value(const struct bw_matcher *matcher, enum fact fact,
                                    unsigned value)
{
    return matcher->by_value[fact][bw_min(value, VALUES - 1)];
}

static void copy_set(const struct bw_matcher *matcher, uint64_t *to, const uint64_t *from)
{
    memcpy(to, from, matcher->words * sizeof *to);
}

static const uint64_t *set_of_name(struct bw_matcher *matcher, enum key key,
                                   const struct bw_end_facts *facts)
{
    struct names *names = &matcher->names[key];
    const char *name = key == HOST ? facts->host : facts->gpu.name;
    for (size_t i = 0; i < bw_min(names->count, NAMES); i++)
        if (strcmp(names->texts[i], name) == 0)
            return names->sets[i];
    size_t slot = names->count++ % NAMES;
    bw_text_copy(names->texts[slot], sizeof names->texts[slot], name);
    copy_set(matcher, names->sets[slot], matcher->lacking[key]);
    bw_pattern_index_find(&matcher->indexes[key], name, false,
                          key == HOST ? bw_host_matches : bw_model_matches, facts,
                          names->sets[slot]);
    return names->sets[slot];
}

void bw_matcher_set_end(struct bw_matcher *matcher, size_t end, const struct bw_end_facts *facts)
{
    for (enum key key = HOST; key <= MODEL; key++)
        copy_set(matcher, set_of_end(matcher, end, key), set_of_name(matcher, key, facts));
    for (enum key key = GPUS; key <= BETWEEN_Y; key++) {
        const struct bw_pattern_index *index = &matcher->indexes[key];
        uint64_t *set = set_of_end(matcher, end, key);
        copy_set(matcher, set, matcher->lacking[key]);
        bw_pattern_index_find(index, facts->gpu.bus_id, true, bw_gpu_matches, facts, set);
        bw_pattern_index_find(index, facts->gpu.uuid, false, bw_gpu_matches, facts, set);
    }
    uint64_t *set = set_of_end(matcher, end, RANKS);
    copy_set(matcher, set, matcher->lacking[RANKS]);
    for (size_t rule = 0; rule < matcher->config->rule_count; rule++)
        if (!bw_set_has_rule(set, rule))
            add_if(bw_rank_matches(&matcher->config->rules[rule].match, facts->rank), set, rule);
    copy_set(matcher, set_of_end(matcher, end, VENDOR),
             set_of_value(matcher, VENDOR_OF_END, facts->gpu.vendor));
}

/* The sets that decide a pair. */
struct operands {
    const uint64_t *facts[LEVEL + 1];
    const uint64_t *a[KEYS];
    const uint64_t *b[KEYS];
};

static struct operands find_operands(const struct bw_matcher *matcher,
                                     const struct bw_matcher_pair *pair)
{
    const struct bw_wiring *wiring = &pair->facts->wiring;
    struct operands sets = {{set_of_value(matcher, LINK, wiring->link),
                             set_of_value(matcher, PCIE, wiring->pcie),
                             set_of_value(matcher, SAME_HOST, pair->facts->same_host),
                             set_of_value(matcher, LEVEL, bw_policy_level(wiring))}};
    for (enum key key = 0; key < KEYS; key++) {
        sets.a[key] = set_of_end(matcher, pair->ends[0], key);
        sets.b[key] = set_of_end(matcher, pair->ends[1], key);
    }
    return sets;
}

static inline uint64_t matching(const struct operands *sets, size_t word)
{
#define EITHER(key) (sets->a[key][word] | sets->b[key][word])
    return sets->facts[LINK][word] & sets->facts[PCIE][word] & sets->facts[SAME_HOST][word] &
           sets->facts[LEVEL][word] & EITHER(HOST) & EITHER(MODEL) & EITHER(GPUS) & EITHER(RANKS) &
           EITHER(VENDOR) &
           ((sets->a[BETWEEN_X][word] & sets->b[BETWEEN_Y][word]) |
            (sets->b[BETWEEN_X][word] & sets->a[BETWEEN_Y][word]));
}

void bw_matcher_rule(const struct bw_matcher *matcher, const struct bw_matcher_pair *pair,
                     struct bw_ruling *ruling)
{
    struct operands sets = find_operands(matcher, pair);
    const struct bw_rule *firsts[BW_EFFECTS] = {0};
    for (size_t word = 0; word < matcher->words; word++) {
        uint64_t rules = matching(&sets, word);
        for (int effect = 0; rules && effect < BW_EFFECTS; effect++) {
            uint64_t having = rules & matcher->by_effect[effect][word];
            if (having && !firsts[effect])
                firsts[effect] = &matcher->config->rules[64 * word + __builtin_ctzll(having)];
        }
    }
    bw_ruling_fill(matcher->config, firsts, ruling);
}

void bw_matcher_collect(const struct bw_matcher *matcher, const struct bw_matcher_pair *pair,
                        uint64_t *set)
{
    struct operands sets = find_operands(matcher, pair);
    for (size_t word = 0; word < matcher->words; word++)
        set[word] |= matching(&sets, word);
}
