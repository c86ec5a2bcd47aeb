#include "transport/bootstrap/peer_info.h"

#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "topology/masks.h"
#include "transport/bootstrap/socket.h"

uint64_t bw_masks_hash(void)
{
    crypto_generichash_state state;
    uint64_t digest[2];
    crypto_generichash_init(&state, NULL, 0, sizeof digest);
    for (const char *const *name = bw_mask_names; *name; name++) {
        const char *value = getenv(*name);
        value = value ? value : "(unset)";
        crypto_generichash_update(&state, (const unsigned char *)value, strlen(value) + 1);
    }
    crypto_generichash_final(&state, (unsigned char *)digest, sizeof digest);
    return digest[0];
}

/* Process ids collide between containers, so a process is known by a random name. */
static void name_process(unsigned char name[16])
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static unsigned char own[16];
    static unsigned named_at; /* bw_fork_count + 1 */
    pthread_mutex_lock(&lock);
    if (named_at != bw_fork_count + 1)
        randombytes_buf(own, sizeof own);
    named_at = bw_fork_count + 1;
    memcpy(name, own, sizeof own);
    pthread_mutex_unlock(&lock);
}

void bw_peer_info_fill(struct bw_peer_info *info, int rank, int ranks)
{
    memset(info, 0, sizeof *info);
    bw_text_copy(info->version, sizeof info->version, byway_version());
    info->rank = rank;
    info->ranks = ranks;
    gethostname(info->host, sizeof info->host - 1);
    if (sched_getaffinity(0, sizeof info->cpus, &info->cpus)) /* more than the set can hold */
        memset(&info->cpus, 0xff, sizeof info->cpus);
    name_process(info->process);
    info->pid = getpid();
    info->boot = bw_boot_hash();
    info->masks = bw_masks_hash();
}

void bw_peer_info_facts(const struct bw_peer_info *info, struct bw_end_facts *facts)
{
    facts->rank = info->rank;
    facts->gpu = info->gpu;
    bw_text_copy(facts->host, sizeof facts->host, info->host);
}

/* A rule that matches this rank beside a nameless one, on unknown wiring, matches all its pairs on
 * this host. NCCL_P2P_LEVEL is the exception. */
static bool is_solitary(const struct bw_peer_info *info, const struct bw_config *config)
{
    struct bw_pair_facts facts = {.ends[1].rank = -1, .same_host = true};
    struct bw_ruling ruling;
    bool has_gpu = info->gpu.vendor != BYWAY_VENDOR_NONE;
    bw_peer_info_facts(info, &facts.ends[0]);
    bw_policy_rule(config, &facts, &ruling);
    for (size_t i = 0; i < config->rule_count; i++)
        if (has_gpu && config->rules[i].match.has_level)
            return false;
    for (unsigned i = 0; i < ruling.count; i++)
        if (ruling.order[i] == BYWAY_PATH_STAGED ||
            (has_gpu && ruling.order[i] < BYWAY_PATH_STAGED))
            return false;
    return true;
}

static void mix(uint64_t *digest, const void *bytes, size_t count)
{
    *digest = bw_hash((uint64_t[]){*digest, count ? bw_hash(bytes, count) : 0}, 2 * sizeof *digest);
}

static void mix_rule(uint64_t *digest, const struct bw_rule *rule)
{
    const struct bw_match *match = &rule->match;
    const struct bw_patterns *lists[] = {&match->models, &match->hosts, &match->gpus,
                                         &match->between[0], &match->between[1]};
    unsigned sets[] = {match->links, match->pcies, match->vendors, match->same_host, rule->deny};
    mix(digest, sets, sizeof sets);
    mix(digest, rule->paths, rule->path_count * sizeof *rule->paths);
    mix(digest, match->ranks, match->rank_count * sizeof *match->ranks);
    for (size_t i = 0; i < BW_COUNT(lists); i++) {
        mix(digest, &lists[i]->count, sizeof lists[i]->count);
        for (size_t item = 0; item < lists[i]->count; item++)
            mix(digest, lists[i]->items[item], strlen(lists[i]->items[item]));
    }
}

void bw_peer_info_apply(struct bw_peer_info *info, const struct bw_config *config)
{
    info->shortest_timeout = bw_earlier(config->timeouts.peer, config->timeouts.stall);
    info->solitary = is_solitary(info, config);
    info->rules = 2 * config->on_fallback + info->solitary;
    for (size_t i = 0; i < config->rule_count; i++) {
        const struct bw_rule *rule = &config->rules[i];
        if (rule->path_count || rule->deny & (1U << BYWAY_PATH_RDMA | 1U << BYWAY_PATH_TCP))
            mix_rule(&info->rules, rule);
    }
}

void bw_peer_info_sanitize(struct bw_peer_info *info)
{
    BW_TERMINATE(info->version);
    BW_TERMINATE(info->host);
    bw_address_list_sanitize(&info->addresses);
    info->solitary = info->solitary != 0;
    BW_TERMINATE(info->gpu.bus_id);
    BW_TERMINATE(info->gpu.uuid);
    BW_TERMINATE(info->gpu.name);
}
