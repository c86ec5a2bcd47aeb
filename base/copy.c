#include "base/copy.h"

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <emmintrin.h>

#define LINE 64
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

void bw_copy_to_peer(void *to, const void *from, size_t bytes)
{
    if (bytes >= STRIDE && __builtin_cpu_is("amd"))
        copy_abreast(to, from, bytes, (uintptr_t)from);
    else
        memcpy(to, from, bytes);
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
