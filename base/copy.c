#include "base/copy.h"

#include <stdint.h>
#include <string.h>

#include "base/deadline.h"
#include "base/util.h"

#if defined(__x86_64__)
#include <emmintrin.h>

#define LINE 64
#define UNCACHED_FROM 8192    /* below this, the trip through memory costs more than is saved */
#define CRAWLING_GB_PER_S 5.5 /* between dies it ran at up to 5, and within one at 7 or more */
#define DETOUR (2 * BW_MIB)
#define PAGE 4096
#define STRIDE (4 * PAGE)
#define AHEAD (4 * LINE)

void bw_copy_uncached(void *to, const void *from, size_t bytes)
{
    char *out = to;
    const char *in = from;
    size_t at = -(uintptr_t)out % LINE;
    if (at > bytes)
        at = bytes;
    memcpy(out, in, at);
    for (; at + LINE <= bytes; at += LINE)
        for (size_t i = at; i < at + LINE; i += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(out + i), _mm_loadu_si128((const __m128i *)(in + i)));
    memcpy(out + at, in + at, bytes - at);
    _mm_sfence();
}

/* `own` is whichever of the two may not be in cache. On an AMD core, working on four of its pages
 * at once brings it in a quarter faster. */
static void copy_abreast(char *to, const char *from, size_t bytes, uintptr_t own)
{
    size_t start = 0;
    for (; start + STRIDE <= bytes; start += STRIDE) {
        for (size_t line = 0; line < PAGE; line += LINE) {
            size_t ahead = line + AHEAD < PAGE ? AHEAD : AHEAD + STRIDE - PAGE;
            for (size_t at = start + line; at < start + STRIDE; at += PAGE) {
                __builtin_prefetch((const void *)(own + at + ahead));
                memcpy(to + at, from + at, LINE);
            }
        }
    }
    memcpy(to + start, from + start, bytes - start);
}

void bw_copy_from_peer(void *to, const void *from, size_t bytes)
{
    if (bytes >= STRIDE && __builtin_cpu_is("amd"))
        copy_abreast(to, from, bytes, (uintptr_t)to);
    else
        memcpy(to, from, bytes);
}

/* Where the peer is can change at any time, so the caches are tried again every so often. */
void bw_copy_to_peer(void *to, const void *from, size_t bytes)
{
    static _Thread_local size_t detour; /* bytes that are still to go round the caches */
    static _Thread_local bool crawled;  /* once alone may have been an interrupt */
    if (bytes < UNCACHED_FROM || !__builtin_cpu_is("amd")) {
        memcpy(to, from, bytes);
    } else if (detour) {
        detour -= bw_min(bytes, detour);
        bw_copy_uncached(to, from, bytes);
    } else {
        bw_time start = bw_now();
        copy_abreast(to, from, bytes, (uintptr_t)from);
        bool crawls = (double)(bw_now() - start) * CRAWLING_GB_PER_S > (double)bytes;
        detour = crawls && crawled ? DETOUR : 0;
        crawled = crawls;
    }
}

#else

void bw_copy_from_peer(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

void bw_copy_to_peer(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

void bw_copy_uncached(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

#endif
