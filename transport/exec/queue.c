#include "transport/exec/queue.h"

#include <stdlib.h>

/* Of the driver's 1,024. The rest are left for the application and for other groups. */
#define MOST_ENTRIES 768
#define RECORDS 1024

struct bw_queue {
    struct bw_queue *next;
    uint64_t stream;
    unsigned entries;
    unsigned first;
    unsigned count;
    struct record {
        const bw_u64 *word;
        uint64_t value;
        unsigned entries;
    } records[RECORDS];
};

static void drop_finished(struct bw_queue *queue)
{
    for (; queue->count; queue->first = (queue->first + 1) % RECORDS, queue->count--) {
        const struct record *record = &queue->records[queue->first];
        if (bw_load(record->word) < record->value)
            return;
        queue->entries -= record->entries;
    }
}

static struct bw_queue *find(const byway_group *group, uint64_t stream)
{
    struct bw_queue *queue = group->queues;
    while (queue && queue->stream != stream)
        queue = queue->next;
    return queue;
}

/* Reading what the GPU has written misses the cache, so that is put off while there is room anyway.
 */
bool bw_queue_has_room(byway_group *group, uint64_t stream, unsigned entries)
{
    struct bw_queue *queue = find(group, stream);
    if (!queue || queue->entries + entries <= MOST_ENTRIES)
        return true;
    drop_finished(queue);
    return !queue->count || queue->entries + entries <= MOST_ENTRIES;
}

/* Streams come and go, so a queue that has emptied serves another. */
static struct bw_queue *take(byway_group *group, uint64_t stream)
{
    struct bw_queue *queue = group->queues;
    for (; queue; queue = queue->next) {
        drop_finished(queue);
        if (!queue->count)
            break;
    }
    if (!queue && (queue = calloc(1, sizeof *queue))) {
        queue->next = group->queues;
        group->queues = queue;
    }
    if (queue)
        queue->stream = stream;
    return queue;
}

void bw_queue_add(byway_group *group, uint64_t stream, unsigned entries, const bw_u64 *word,
                  uint64_t value)
{
    bw_lock(&group->lock);
    struct bw_queue *queue = find(group, stream);
    if (!queue)
        queue = take(group, stream);
    if (queue && queue->count < RECORDS) {
        queue->records[(queue->first + queue->count++) % RECORDS] =
            (struct record){word, value, entries};
        queue->entries += entries;
    }
    bw_unlock(&group->lock);
}

void bw_queues_free(byway_group *group)
{
    for (struct bw_queue *queue; (queue = group->queues); free(queue))
        group->queues = queue->next;
}
