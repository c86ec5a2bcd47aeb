// Whose GPUs PyTorch's "cuda" devices are. A ROCm build gives AMD's that name, with HIP's streams.
#pragma once

#include "status.hpp"

#include <ATen/Context.h>

namespace byway_torch
{

inline byway_vendor gpu_vendor()
{
    return at::Context::hasROCM() ? BYWAY_VENDOR_AMD : BYWAY_VENDOR_NVIDIA;
}

// The `gpu` of a group's options.
inline int gpu_index(at::Device device)
{
    int index = BYWAY_GPU_NONE;
    if (!device.is_cpu())
        check(byway_gpu_index(gpu_vendor(), device.index(), &index));
    return index;
}

} // namespace byway_torch
