/*
 * The CPU executor for sends and receives through shared memory. The caller holds the group's
 * `lock`.
 */
#ifndef BW_TRANSPORT_EXEC_CPU_MESSAGES_H
#define BW_TRANSPORT_EXEC_CPU_MESSAGES_H

#include "transport/group/group.h"

/* Moves what it can of the end's oldest operation, and marks it done if that is all of it. True if
 * anything moved. */
bool bw_cpu_advance(struct bw_end *end, const struct bw_op *op);

#endif
