// A tensor that a step reads or writes, and the copy that Byway may be given in its place.
#pragma once

#include <ATen/core/Tensor.h>

namespace byway_torch
{

struct Use {
    at::Tensor tensor;
    at::Tensor packed; // the copy, if Byway cannot be given the tensor
    bool reads;
    bool writes;
    // The copy has a byte for each bit, so that a minimum, maximum or sum is an AND, OR or XOR.
    bool as_bits = false;

    bool packs() const
    {
        return reads && packed.defined();
    }

    bool unpacks() const
    {
        return writes && packed.defined();
    }

    void pack() const;
    void unpack() const;
};

using Uses = c10::SmallVector<Use, 2>;

} // namespace byway_torch
