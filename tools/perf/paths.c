#include "tools/perf/paths.h"

#include "base/status.h"
#include "base/text.h"
#include "tools/measure/one_sided.h"
#include "tools/measure/team.h"

/* One pair, as one of its ranks knows it. Plain data: it is sent to rank 0. */
struct account {
    byway_path path;
    unsigned count;
    struct {
        byway_path path;
        byway_verdict verdict;
        char code[64];
        char why[512];
    } passed_over[BW_PATH_COUNT];
};

/* `p2p` needs two GPUs and `ipc` needs one that both ranks use. */
static bool applies(byway_path path, const struct bw_rig *rig, const struct bw_gpu_id *peer)
{
    if (path != BYWAY_PATH_P2P && path != BYWAY_PATH_IPC)
        return true;
    return rig->on_gpu && bw_gpu_same(&rig->device->id, peer) == (path == BYWAY_PATH_IPC);
}

/* Of an agent's connection, or of the group's if that is NULL. */
static byway_status give_account(const struct bw_rig *rig, byway_peer *connection, int peer,
                                 const struct bw_gpu_id *gpu, struct account *account)
{
    BW_TRY(connection ? byway_peer_path(connection, &account->path)
                      : byway_group_path(rig->group, peer, &account->path));
    for (byway_path path = 0; path < account->path; path++) {
        byway_reason reason = BYWAY_REASON_INIT;
        BW_TRY(connection ? byway_peer_reason(connection, path, &reason)
                          : byway_group_reason(rig->group, peer, path, &reason));
        if (!applies(path, rig, gpu) || reason.verdict == BYWAY_VERDICT_ALLOWED ||
            reason.verdict == BYWAY_VERDICT_PROVED)
            continue;
        unsigned at = account->count++;
        account->passed_over[at].path = path;
        account->passed_over[at].verdict = reason.verdict;
        bw_text_copy_printable(account->passed_over[at].code, sizeof account->passed_over->code,
                               reason.code);
        bw_text_copy_printable(account->passed_over[at].why, sizeof account->passed_over->why,
                               reason.why);
    }
    return BYWAY_OK;
}

static byway_status append(json_t *paths, int a, int b, const struct account *account)
{
    json_t *passed_over = json_array();
    int failed = 0;
    for (unsigned i = 0; i < account->count; i++)
        failed |= json_array_append_new(
            passed_over,
            json_pack("{ss ss ss ss}", "path", byway_path_name(account->passed_over[i].path),
                      "verdict", byway_verdict_name(account->passed_over[i].verdict), "code",
                      account->passed_over[i].code, "why", account->passed_over[i].why));
    failed |= json_array_append_new(paths, json_pack("{si si ss so}", "a", a, "b", b, "path",
                                                     byway_path_name(account->path), "passed_over",
                                                     passed_over));
    return failed ? bw_fail_memory() : BYWAY_OK;
}

/* Rank b tells rank a its GPU, and rank a tells rank 0 about the pair. */
static byway_status gather_pair(const struct bw_rig *rig, byway_peer *connection, int a, int b,
                                json_t *paths)
{
    struct account account = {0};
    if (rig->rank == b)
        BW_TRY(bw_team_send(rig->group, a, &rig->device->id, sizeof rig->device->id));
    if (rig->rank == a) {
        struct bw_gpu_id gpu;
        BW_TRY(bw_team_recv(rig->group, b, &gpu, sizeof gpu));
        BW_TRY(give_account(rig, connection, b, &gpu, &account));
        if (a != 0)
            return bw_team_send(rig->group, 0, &account, sizeof account);
    } else if (rig->rank == 0) {
        BW_TRY(bw_team_recv(rig->group, a, &account, sizeof account));
    }
    return rig->rank == 0 ? append(paths, (int)bw_min(a, b), (int)bw_max(a, b), &account)
                          : BYWAY_OK;
}

byway_status bw_perf_gather_paths(const struct bw_carrier *carrier,
                                  const struct bw_traffic *traffic, json_t *paths)
{
    const struct bw_rig *rig = carrier->rig;
    if (traffic->one_sided) {
        for (int a = traffic == &bw_traffic_get; (a | 1) < rig->ranks; a += 2)
            BW_TRY(gather_pair(rig, bw_one_sided_peer(carrier), a, a ^ 1, paths));
        return BYWAY_OK;
    }
    for (int a = 0; a < rig->ranks; a++)
        for (int b = a + 1; b < rig->ranks; b++)
            BW_TRY(gather_pair(rig, NULL, a, b, paths));
    return BYWAY_OK;
}
