/*
 * The `rdma` path over a network plug-in for NCCL.
 *
 * Any call of a plug-in may block for ever, so each rank has a worker thread that makes them all,
 * and that nobody waits for without a deadline. Its endpoints have no descriptors to arm: while
 * they are busy, the worker itself makes the group's progress.
 */
#ifndef BW_TRANSPORT_LINK_PLUGIN_PLUGIN_H
#define BW_TRANSPORT_LINK_PLUGIN_PLUGIN_H

#include "transport/link/nics.h"

#define BW_PLUGIN_NAME_MAX 32

/* What the worker does between its calls of the plug-in. No function may block. */
struct bw_attendant {
    bool (*attend)(void *group);            /* makes progress, and gives whether anything moved */
    void (*leave)(void *group);             /* the worker is about to sleep */
    bool (*wants_connections)(void *group); /* this one is for any thread that connects */
};

struct bw_plugin_terms {
    const struct bw_config *config; /* it and the GPU must outlive the NICs */
    struct bw_device *gpu;          /* or NULL */
    int rank;
    int local_rank; /* among those of its host */
    bool oversubscribed;
    const struct bw_attendant *attendant;
    void *group;
    int label; /* for messages */
};

/* Never fails: *nics is NULL unless facts->usable, and `name` is then the plug-in's.
 * facts->present: there is a plug-in, or the settings ask for one. */
void bw_plugin_open(const struct bw_plugin_terms *terms, struct bw_rdma_facts *facts,
                    char name[BW_PLUGIN_NAME_MAX], struct bw_nics **nics);

/* A trial of GPUDirect can leave the plug-in stuck. If it has, this says so in the facts. */
void bw_plugin_review(struct bw_nics *nics, struct bw_rdma_facts *facts);

/* Afterwards the attendant is not called. NULL is ignored. */
void bw_plugin_dismiss(struct bw_nics *nics);

/* Counts the plug-ins that have been initialised, and so may have exit handlers. */
unsigned bw_plugins_loaded(void);

/* For an exit handler that runs before theirs: ends all use of plug-ins, within a second. */
void bw_plugins_stop(void);

#endif
