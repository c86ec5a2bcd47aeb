/* The loops for x86 processors with AVX2 and F16C. */
#include "device/combine/sets.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define VECTOR 32
#define TARGET __attribute__((target("avx2,f16c")))
#define LOOPS bw_avx2_loops
#include "device/combine/loops.h"

INLINE struct wide widen_half(vector halves)
{
    return (struct wide){{_mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)halves)),
                          _mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)halves, 1))}};
}

INLINE vector narrow_half(struct wide wide)
{
    return (vector)_mm256_set_m128i(_mm256_cvtps_ph(wide.part[1], _MM_FROUND_TO_NEAREST_INT),
                                    _mm256_cvtps_ph(wide.part[0], _MM_FROUND_TO_NEAREST_INT));
}

INLINE vector choose(vector mask, vector yes, vector no)
{
    return (vector)_mm256_blendv_epi8((__m256i)no, (__m256i)yes, (__m256i)mask);
}

INLINE bool any(vector mask)
{
    return _mm256_movemask_epi8((__m256i)mask);
}
#endif
