#include "use.hpp"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <climits>

namespace byway_torch
{

namespace
{

at::Tensor bit_numbers(const at::Tensor &packed)
{
    return at::arange(CHAR_BIT, packed.options());
}

} // namespace

void Use::pack() const
{
    at::AutoDispatchBelowADInplaceOrView unrecorded;
    if (!as_bits) {
        packed.copy_(tensor);
        return;
    }
    at::Tensor dense = at::empty(tensor.sizes(), tensor.options()).copy_(tensor);
    at::Tensor bytes = dense.view({dense.numel(), 1}).view(at::kByte).view({packed.size(0), 1});
    packed.copy_(bytes).bitwise_right_shift_(bit_numbers(packed)).bitwise_and_(1);
}

void Use::unpack() const
{
    at::AutoDispatchBelowADInplaceOrView unrecorded;
    if (!as_bits) {
        tensor.copy_(packed);
        return;
    }
    packed.bitwise_and_(1).bitwise_left_shift_(bit_numbers(packed));
    tensor.copy_(packed.sum(1, false, at::kByte).view(tensor.scalar_type()).view(tensor.sizes()));
}

} // namespace byway_torch
