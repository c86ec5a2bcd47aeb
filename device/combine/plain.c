/* The loops for any processor. */
#define VECTOR 16
#define TARGET
#define LOOPS bw_plain_loops
#include "device/combine/loops.h"

INLINE f32s widen_lanes(vector half)
{
    vector size = (half & 0x7fff) << 13;
    vector special = (vector)(size >= 0x7c00 << 13) & 0x7f800000;
    return (f32s)((vector)((f32s)size * 0x1p112F) | special | (half & 0x8000) << 16);
}

INLINE vector narrow_lanes(f32s value)
{
    vector size = (vector)value & INT32_MAX;
    /* Beside 0.5, a float's last bit is worth a subnormal half's, so the addition rounds it. */
    vector subnormal = (vector)((f32s)size + 0.5F) - 0x3f000000;
    vector normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    vector special = ((vector)(size > 0x7f800000) & 0x200) | 0x7c00;
    vector finite = choose((vector)(size < 113 << 23), subnormal, normal);
    return choose((vector)(size < 143 << 23), finite, special) | ((vector)value >> 16 & 0x8000);
}

INLINE struct wide widen_half(vector halves)
{
    return (struct wide){{widen_lanes(halves), widen_lanes(halves >> 16)}};
}

INLINE vector narrow_half(struct wide wide)
{
    return narrow_lanes(wide.part[0]) | narrow_lanes(wide.part[1]) << 16;
}

INLINE vector choose(vector mask, vector yes, vector no)
{
    return (mask & yes) | (~mask & no);
}

INLINE bool any(vector mask)
{
    return ((u64s)mask)[0] | ((u64s)mask)[1];
}
