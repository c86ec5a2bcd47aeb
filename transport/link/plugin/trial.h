/* Trials of a plug-in with bytes: to this rank, to its GPU, and to a peer. */
#ifndef BW_TRANSPORT_LINK_PLUGIN_TRIAL_H
#define BW_TRANSPORT_LINK_PLUGIN_TRIAL_H

#include "transport/link/plugin/worker.h"

/* Makes worker->self anew. On failure that is NULL, and worker->failure says why. */
byway_status bw_plugin_try_self(struct bw_worker *worker, bw_time timeout);

/* Verbs of struct bw_nics_ops. */
bool bw_plugin_try_gpu(struct bw_nics *nics, void *stream, uint64_t address);
byway_status bw_plugin_connect(struct bw_nics *nics, const struct bw_rdma_terms *terms, int *socket,
                               bw_time deadline, struct bw_trial *trial,
                               struct bw_endpoint **endpoint);

#endif
