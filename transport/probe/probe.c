#include "transport/probe/probe.h"

#include <stdlib.h>

#include "transport/bootstrap/handshake.h"
#include "transport/bootstrap/peer_info.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/pattern.h"
#include "transport/probe/cache.h"
#include "transport/probe/helper.h"

/* The helpers of one survey: one for each GPU, and a second while a GPU is tried with itself. */
struct crew {
    size_t count;
    struct bw_helper *helpers;
};

static struct bw_helper *helper_for(struct crew *crew, const struct bw_gpu_id *gpu,
                                    const struct bw_helper *other_than)
{
    for (size_t i = 0; i < crew->count; i++)
        if (&crew->helpers[i] != other_than && bw_gpu_same(&crew->helpers[i].gpu, gpu))
            return &crew->helpers[i];
    crew->helpers[crew->count].gpu = *gpu;
    return &crew->helpers[crew->count++];
}

static struct bw_cache_key key_of(const struct bw_probe_pair *pair)
{
    uint64_t masks = bw_masks_hash();
    return (struct bw_cache_key){{&pair->gpus[0], &pair->gpus[1]}, {masks, masks}};
}

static byway_status try_pair(const struct bw_config *config, struct bw_helper *helpers[2],
                             struct bw_probe_pair *pair)
{
    for (int i = 0; i < 2; i++)
        bw_helper_start(helpers[i], config);
    for (int i = 0; i < 2; i++)
        while (!bw_helper_started(helpers[i]))
            ;
    bw_trial_merge(&helpers[0]->start, &helpers[1]->start, &pair->trial);
    if (pair->trial.result != BW_TRIAL_PASSED)
        return BYWAY_OK;
    int sockets[2];
    struct bw_trial sides[2];
    BW_TRY(bw_socket_pair(sockets));
    for (int i = 0; i < 2; i++)
        bw_helper_order(helpers[i], config, &(struct bw_order){pair->gpus[!i], i == 0}, sockets[i]);
    for (bool over[2] = {false, false}; !over[0] || !over[1];)
        for (int i = 0; i < 2; i++)
            over[i] = over[i] || bw_helper_finished(helpers[i], &sides[i]);
    bw_trial_merge(&sides[0], &sides[1], &pair->trial);
    if (pair->trial.result != BW_TRIAL_NOT_RUN) {
        struct bw_cache_key key = key_of(pair);
        bw_cache_forget(config, &key);
        bw_cache_store(config, &key, &pair->trial);
    }
    return BYWAY_OK;
}

byway_status bw_probe_pairs(const struct bw_config *config, struct bw_probe_pair *pairs,
                            size_t count, void (*tried)(const struct bw_probe_pair *, void *),
                            void *argument)
{
    BW_TRY(bw_crypto_start());
    struct crew crew = {.helpers = calloc(2 * count + 1, sizeof *crew.helpers)};
    if (!crew.helpers)
        return bw_fail_memory();
    /* A context takes long to make, so all are begun at once. */
    for (size_t i = 0; i < 2 * count; i++)
        bw_helper_start(helper_for(&crew, &pairs[i / 2].gpus[i % 2], NULL), config);
    for (size_t i = 0; i < crew.count; i++)
        while (!bw_helper_started(&crew.helpers[i]))
            ;
    byway_status status = BYWAY_OK;
    for (size_t i = 0; i < count && status == BYWAY_OK; i++) {
        struct bw_helper *helpers[2] = {helper_for(&crew, &pairs[i].gpus[0], NULL)};
        helpers[1] = helper_for(&crew, &pairs[i].gpus[1], helpers[0]);
        status = try_pair(config, helpers, &pairs[i]);
        if (bw_gpu_same(&pairs[i].gpus[0], &pairs[i].gpus[1]))
            bw_helper_stop(helpers[1]);
        if (status == BYWAY_OK && tried)
            tried(&pairs[i], argument);
    }
    for (size_t i = 0; i < crew.count; i++)
        bw_helper_stop(&crew.helpers[i]);
    free(crew.helpers);
    return status;
}

bool bw_probe_recall(const struct bw_config *config, struct bw_probe_pair *pair)
{
    if (bw_crypto_start() != BYWAY_OK)
        return false;
    struct bw_cache_key key = key_of(pair);
    return bw_cache_recall(config, &key, &pair->trial);
}
