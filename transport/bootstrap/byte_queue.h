/* A FIFO of bytes, in a ring that grows. All zeros is an empty one. */
#ifndef BW_TRANSPORT_BOOTSTRAP_BYTE_QUEUE_H
#define BW_TRANSPORT_BOOTSTRAP_BYTE_QUEUE_H

#include <stdbool.h>
#include <sys/uio.h>

struct bw_byte_queue {
    char *ring;
    size_t room; /* a power of two, or 0 */
    size_t first;
    size_t count;
};

/* Makes room for so many more. False if there is no memory. */
bool bw_byte_queue_reserve(struct bw_byte_queue *queue, size_t bytes);

/* Where the bytes from `offset` on lie. They may be in the room behind the last one. */
void bw_byte_queue_locate(const struct bw_byte_queue *queue, size_t offset, size_t bytes,
                          struct iovec parts[2]);

/* Adds `bytes` of the parts, after their first `skipped`. False if there is no memory. */
bool bw_byte_queue_append(struct bw_byte_queue *queue, const struct iovec *parts, size_t skipped,
                          size_t bytes);

/* Moves the oldest bytes to the parts, and gives how many. */
size_t bw_byte_queue_take(struct bw_byte_queue *queue, const struct iovec *parts, size_t count);

/* Drops all but the newest `bytes`. */
void bw_byte_queue_keep(struct bw_byte_queue *queue, size_t bytes);

/* Leaves it empty. */
void bw_byte_queue_free(struct bw_byte_queue *queue);

#endif
