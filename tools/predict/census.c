#include "tools/predict/census.h"

#include <math.h>
#include <stdlib.h>

/* One host's part. */
struct tally {
    int first; /* its ranks */
    int end;
    uint64_t digests[BW_STAGES]; /* of its moves, in any order */
    uint64_t nic_bytes[BW_PREDICT_HOST_GPUS][2];
};

static uint64_t mix(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return digest ^ digest >> 29;
}

/* Gives how many of the peers are remote. */
static unsigned count_peers(const struct tally *tally, const int *peers, unsigned count,
                            uint64_t *digest)
{
    unsigned remote = 0;
    for (unsigned i = 0; i < count; i++) {
        bool is_remote = peers[i] < tally->first || peers[i] >= tally->end;
        *digest = *digest * 257 + (is_remote ? 1 : 2 + peers[i] - tally->first);
        remote += is_remote;
    }
    *digest *= 257;
    return remote;
}

/* Gives the stage's digest. */
static uint64_t count_stage(const struct tally *tally, const struct bw_stage *stage, uint64_t seed,
                            uint64_t bytes[2])
{
    uint64_t sum = 0;
    for (const struct bw_move *move = stage->moves; move < stage->moves + stage->move_count;
         move++) {
        uint64_t digest = seed;
        bytes[BW_RECEIVER] +=
            move->bytes * count_peers(tally, stage->peers + move->from, move->from_count, &digest);
        bytes[BW_SENDER] +=
            move->bytes * count_peers(tally, stage->peers + move->to, move->to_count, &digest);
        sum += mix(mix(0, digest), move->bytes);
    }
    return sum;
}

static byway_status count_rank(const struct bw_cluster *cluster, struct bw_predicted_call call,
                               int rank, struct tally *tally, struct bw_census *census)
{
    int gpu = rank - tally->first;
    struct bw_coll_plan *plan = bw_cluster_plan(cluster, call, rank);
    if (!plan)
        return bw_fail_memory();
    census->algorithm = plan->algorithm;
    census->across = plan->across;
    census->stage_count = bw_max(census->stage_count, plan->stage_count);

    for (unsigned index = 0; index < plan->stage_count; index++) {
        const struct bw_stage *stage = &plan->stages[index];
        tally->digests[index] += count_stage(tally, stage, mix(mix(0, gpu + 1), stage->span),
                                             tally->nic_bytes[cluster->host->gpus[gpu].nic]);
        census->stages[index].moves += stage->move_count;
        census->stages[index].wave_chunks +=
            stage->move_count * bw_min(stage->lanes, bw_chunk_count(stage->span, stage->chunk));
    }
    free(plan);
    return BYWAY_OK;
}

byway_status bw_census_take(const struct bw_cluster *cluster, struct bw_predicted_call call,
                            struct bw_census *census)
{
    const struct bw_host *host = cluster->host;
    uint64_t digests[BW_STAGES] = {0};
    *census = (struct bw_census){0};
    for (int first = 0; first < cluster->ranks; first += host->gpu_count) {
        struct tally tally = {first, first + host->gpu_count};
        for (int rank = first; rank < tally.end; rank++)
            BW_TRY(count_rank(cluster, call, rank, &tally, census));
        for (unsigned stage = 0; stage < BW_STAGES; stage++) {
            census->stages[stage].hosts_differ |= first && tally.digests[stage] != digests[stage];
            digests[stage] = tally.digests[stage];
        }

        for (int gpu = 0; cluster->hosts > 1 && gpu < host->gpu_count; gpu++) {
            const uint64_t *bytes = tally.nic_bytes[gpu];
            double most = (double)bw_max(bytes[BW_SENDER], bytes[BW_RECEIVER]);
            census->nic_bytes = fmax(census->nic_bytes, most / host->gpus[gpu].nic_count);
            census->network_bytes += (double)bytes[BW_SENDER];
        }
    }
    return BYWAY_OK;
}
