/* Copying host memory. */
#ifndef BW_BASE_COPY_H
#define BW_BASE_COPY_H

#include <stddef.h>
#include <string.h>

/* Like memcpy(), for a few words, where the call would cost more than the copy. */
static inline void bw_copy_short(void *to, const void *from, size_t bytes)
{
    if (bytes < 8 || bytes > 16) {
        memcpy(to, from, bytes);
        return;
    }
    memcpy(to, from, 8);
    memcpy((char *)to + bytes - 8, (const char *)from + bytes - 8, 8);
}

/* Like memcpy(), for a part of something far larger than the cache: where the processor allows, it
 * writes without first reading the destination in. The writes are ordered before it returns. */
void bw_copy_uncached(void *to, const void *from, size_t bytes);

/*
 * Like memcpy(), into memory that another core has read, and is about to read again. Between the
 * dies of an AMD processor, taking such lines back from its cache is slow. Going round the caches
 * is then faster, though within a die it is slower.
 */
void bw_copy_to_peer(void *to, const void *from, size_t bytes);

/* Like memcpy(), out of such memory, into a buffer that may not be in cache. */
void bw_copy_from_peer(void *to, const void *from, size_t bytes);

#endif
