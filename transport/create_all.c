/* Creates all the ranks of a group in one process, with a thread for each during the rendezvous. */
#include <errno.h>
#include <stdlib.h>

#include "transport/bootstrap/id.h"
#include "transport/create.h"
#include "transport/group/hold.h"

struct local_rank {
    byway_group_options options;
    pthread_t thread;
    byway_group *group;
    struct bw_notice outcome;
};

static void *create_local_rank(void *argument)
{
    struct local_rank *rank = argument;
    bw_notice_fill(&rank->outcome, byway_group_create(&rank->options, &rank->group));
    return NULL;
}

/* Ranks that were started end at the `connect` deadline if another could not be. */
static byway_status run_local_ranks(struct local_rank *locals, int ranks)
{
    int started = 0;
    int error = 0;
    while (started < ranks && !(error = pthread_create(&locals[started].thread, NULL,
                                                       create_local_rank, &locals[started])))
        started++;
    for (int rank = 0; rank < started; rank++)
        pthread_join(locals[rank].thread, NULL);
    errno = error;
    if (error)
        return bw_fail_errno("cannot start a thread for rank %d", started);
    for (int rank = 0; rank < ranks; rank++)
        if (locals[rank].outcome.status != BYWAY_OK)
            return bw_fail(locals[rank].outcome.status, "%s", locals[rank].outcome.text);
    return BYWAY_OK;
}

static byway_status create_local_id(const byway_group_options *options,
                                    struct bw_listener **listener, byway_id *id)
{
    struct bw_config *config;
    BW_TRY(bw_options_load(options, &config));
    byway_status status = bw_id_create(config, listener, id);
    bw_config_free(config);
    return status;
}

byway_status byway_group_create_all(const byway_group_options *given, int ranks, const int *gpus,
                                    byway_group **groups)
{
    byway_group_options options;
    byway_id id;
    struct bw_listener *listener;
    BW_TRY(bw_options_read(given, &options));
    if (!groups)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_group_create_all: `groups` is NULL");
    BW_TRY(bw_bootstrap_config_check(0, ranks));
    if (gpus || options.gpu != BYWAY_GPU_NONE) /* here, since the answer is for this thread */
        BW_TRY(bw_hold_refuse_setup());
    BW_TRY(create_local_id(&options, &listener, &id));
    struct local_rank *locals = calloc(ranks, sizeof *locals);
    if (!locals) {
        bw_listener_close(listener);
        return bw_fail_memory();
    }
    options.id = &id;
    options.store = NULL;
    options.ranks = ranks;
    for (options.rank = 0; options.rank < ranks; options.rank++) {
        options.gpu = gpus ? gpus[options.rank] : options.gpu;
        locals[options.rank].options = options;
    }
    struct bw_notice outcome;
    bw_notice_fill(&outcome, run_local_ranks(locals, ranks));
    bw_listener_close(listener);
    for (int rank = 0; rank < ranks; rank++) {
        if (outcome.status == BYWAY_OK)
            groups[rank] = locals[rank].group;
        else
            byway_group_destroy(locals[rank].group);
    }
    free(locals);
    return bw_notice_raise(&outcome);
}
