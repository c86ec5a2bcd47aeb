#include "calls.h"

#include <stdlib.h>

#include "driver.h"

#define SIM_INFO_MAGIC 0x74685283

struct involvement {
    struct comm *comm;
    struct involvement *next;
    void **streams; /* that its calls name, each once */
    size_t stream_count;
};

static _Thread_local struct calls {
    int depth;
    ncclResult_t refusal;
    byway_batch *batch;
    struct involvement *involved;
    struct task *tasks;
} current;

void calls_begin(void)
{
    current.depth++;
}

ncclResult_t calls_note(ncclResult_t result)
{
    if (current.depth && current.refusal == ncclSuccess)
        current.refusal = result;
    return result;
}

/* NULL if memory ran out. */
static struct involvement *involve(struct comm *comm)
{
    for (struct involvement *known = current.involved; known; known = known->next)
        if (known->comm == comm)
            return known;
    struct involvement *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (struct involvement){comm, current.involved};
    current.involved = made;
    comm_hold(comm);
    return made;
}

ncclResult_t calls_involve(struct comm *comm)
{
    return involve(comm) ? ncclSuccess : FAIL_MEMORY();
}

static ncclResult_t add_stream(struct involvement *involvement, void *stream)
{
    size_t count = involvement->stream_count;
    for (size_t i = 0; i < count; i++)
        if (involvement->streams[i] == stream)
            return ncclSuccess;
    if (count)
        TRY(driver_check_captures(driver_gpu_of(involvement->comm->group), involvement->streams[0],
                                  stream));
    void **streams = realloc((void *)involvement->streams, (count + 1) * sizeof *streams);
    if (!streams)
        return FAIL_MEMORY();
    streams[involvement->stream_count++] = stream;
    involvement->streams = streams;
    return ncclSuccess;
}

ncclResult_t calls_batch(struct comm *comm, byway_batch **batch, void **stream)
{
    if (current.depth) {
        struct involvement *involvement = involve(comm);
        TRY(involvement ? add_stream(involvement, *stream) : FAIL_MEMORY());
        *stream = involvement->streams[0];
        if (!current.batch)
            TRY(error_from(byway_batch_create(&current.batch)));
    }
    *batch = current.batch;
    return ncclSuccess;
}

void calls_add_task(struct task *task)
{
    struct task **link = &current.tasks;
    while (*link)
        link = &(*link)->next;
    *link = task;
}

int calls_count_tasks(const struct comm *parent)
{
    int count = 0;
    for (const struct task *task = current.tasks; task; task = task->next)
        count += task->parent == parent;
    return count;
}

/* While this waits the handle is still good, so that another thread can abort it. */
static ncclResult_t settle(struct comm *comm)
{
    bool waits = comm->doomed || (comm->finalized && comm->blocking);
    ncclResult_t result = ncclSuccess;
    if (waits && comm->group && !comm->forgiven)
        result = error_from(byway_group_wait(comm->group));
    else if (!waits && comm->finalized)
        result = comm_state(comm);
    if (comm->doomed)
        comm_unlist(comm);
    return result;
}

/* An error outweighs ncclInProgress, and that outweighs success. */
static ncclResult_t graver(ncclResult_t first, ncclResult_t second)
{
    return first == ncclSuccess || (first == ncclInProgress && second != ncclSuccess) ? second
                                                                                      : first;
}

/* Makes each communicator's first stream wait for its others, or with `back` the reverse. */
static ncclResult_t tie_streams(const struct calls *calls, bool back)
{
    for (const struct involvement *each = calls->involved; each; each = each->next)
        for (size_t i = 1; i < each->stream_count; i++)
            TRY(driver_follow(driver_gpu_of(each->comm->group), each->streams[back ? i : 0],
                              each->streams[back ? 0 : i]));
    return ncclSuccess;
}

/* A post that fails may have issued some of the operations, so the streams are tied back anyway. */
static ncclResult_t post(const struct calls *calls)
{
    TRY(tie_streams(calls, false));
    ncclResult_t result = error_from(byway_batch_post(calls->batch));
    return graver(result, tie_streams(calls, true));
}

static ncclResult_t carry_out(const struct calls *calls)
{
    ncclResult_t result = calls->refusal;
    if (result == ncclSuccess && calls->batch)
        result = post(calls);
    byway_batch_destroy(calls->batch);
    if (result == ncclSuccess)
        result = tasks_run(calls->tasks);
    else
        tasks_cancel(calls->tasks, result);
    for (struct involvement *each = calls->involved, *next; each; each = next) {
        next = each->next;
        result = comm_tell(each->comm, graver(result, settle(each->comm)));
        comm_release(each->comm);
        free((void *)each->streams);
        free(each);
    }
    return result;
}

ncclResult_t calls_end(ncclResult_t result)
{
    calls_note(result);
    if (--current.depth)
        return result;
    struct calls calls = current;
    current = (struct calls){0};
    return carry_out(&calls);
}

NCCL_CALL(ncclGroupStart, void)
{
    calls_begin();
    return ncclSuccess;
}

NCCL_CALL(ncclGroupEnd, void)
{
    if (!current.depth)
        return FAIL(ncclInvalidUsage, "ncclGroupEnd has no ncclGroupStart on this thread");
    return calls_end(ncclSuccess);
}

/* No operation is carried out. The time is NCCL's for calls that it has no model of, from which
 * PyTorch's compiler goes on to a model of its own. */
NCCL_CALL(ncclGroupSimulateEnd, ncclSimInfo_t *estimate)
{
    if (!current.depth)
        return FAIL(ncclInvalidUsage, "ncclGroupSimulateEnd has no ncclGroupStart on this thread");
    if (estimate && estimate->magic != SIM_INFO_MAGIC)
        return calls_end(
            FAIL(ncclInvalidArgument, "the estimate did not start from NCCL_SIM_INFO_INITIALIZER"));
    if (estimate)
        estimate->estimatedTime = NCCL_UNDEF_FLOAT;
    if (current.depth == 1) {
        byway_batch_destroy(current.batch);
        current.batch = NULL;
    }
    return calls_end(ncclSuccess);
}
