#include "transport/exec/kernel/pool.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Unpinning would wait for the GPU, so chunks are kept and used again. */
#define SMALLEST_CHUNK (256 * BW_KIB)

/* Work is stored from the start of the memory, and the counters that free it from the end. */
struct bw_work_pool {
    struct bw_work_pool *next;
    char *memory;
    uint64_t on_gpu;
    size_t bytes;
    size_t used;
    size_t end_count;
};

static struct bw_run_end *ends_of(const struct bw_work_pool *chunk)
{
    return (struct bw_run_end *)(chunk->memory + chunk->bytes) - chunk->end_count;
}

static bool has_room(struct bw_work_pool *chunk, size_t bytes)
{
    if (chunk->used + chunk->end_count * sizeof(struct bw_run_end) + bytes <= chunk->bytes)
        return true;
    const struct bw_run_end *ends = ends_of(chunk);
    for (size_t i = 0; i < chunk->end_count; i++)
        if (bw_load(ends[i].word) < ends[i].value)
            return false;
    chunk->used = chunk->end_count = 0;
    return bytes <= chunk->bytes;
}

static byway_status add_chunk(byway_group *group, size_t bytes)
{
    struct bw_work_pool *chunk = calloc(1, sizeof *chunk);
    bytes = bw_round_up(bytes, SMALLEST_CHUNK);
    void *memory =
        chunk ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)
              : MAP_FAILED;
    if (memory == MAP_FAILED) {
        free(chunk);
        return bw_fail_memory();
    }

    madvise(memory, bytes, MADV_DONTFORK);
    *chunk = (struct bw_work_pool){group->kernel.pool, memory, .bytes = bytes};
    byway_status status = group->device->ops->pin(group->device, memory, bytes, &chunk->on_gpu);
    if (status != BYWAY_OK) {
        munmap(memory, bytes);
        free(chunk);
        return status;
    }
    group->footprint.pinned += bytes;
    group->kernel.pool = chunk;
    return BYWAY_OK;
}

static byway_status store(byway_group *group, const bw_u64 *words, size_t bytes,
                          const struct bw_run_end *ends, size_t end_count, uint64_t *on_gpu)
{
    size_t padded = bw_round_up(bytes, 128);
    size_t needed = padded + end_count * sizeof *ends;
    struct bw_work_pool *chunk = group->kernel.pool;
    while (chunk && !has_room(chunk, needed))
        chunk = chunk->next;
    if (!chunk) {
        BW_TRY(add_chunk(group, needed));
        chunk = group->kernel.pool;
    }

    memcpy(chunk->memory + chunk->used, words, bytes);
    *on_gpu = chunk->on_gpu + chunk->used;
    chunk->used += padded;
    chunk->end_count += end_count;
    memcpy(ends_of(chunk), ends, end_count * sizeof *ends);
    return BYWAY_OK;
}

byway_status bw_pool_store(byway_group *group, const bw_u64 *words, size_t count,
                           const struct bw_run_end *ends, size_t end_count, uint64_t *on_gpu)
{
    pthread_mutex_lock(&group->kernel.pool_lock);
    byway_status status = store(group, words, count * sizeof *words, ends, end_count, on_gpu);
    pthread_mutex_unlock(&group->kernel.pool_lock);
    return status;
}

void bw_pool_unpin(byway_group *group)
{
    for (const struct bw_work_pool *chunk = group->kernel.pool; chunk; chunk = chunk->next)
        group->device->ops->unpin(group->device, chunk->memory);
}

void bw_pool_free(byway_group *group)
{
    for (struct bw_work_pool *chunk; (chunk = group->kernel.pool); free(chunk)) {
        group->kernel.pool = chunk->next;
        munmap(chunk->memory, chunk->bytes);
    }
}
