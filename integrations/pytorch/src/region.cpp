#include "region.hpp"

#include <algorithm>

namespace byway_torch
{

Region::Region(const at::Tensor &tensor)
    : start_(reinterpret_cast<uintptr_t>(tensor.const_data_ptr())), span_(tensor.nbytes())
{
    if (!span_ || tensor.is_contiguous())
        return;
    size_t item = tensor.itemsize();
    for (int64_t i = 0; i < tensor.dim(); i++)
        if (tensor.size(i) > 1)
            axes_.push_back({size_t(tensor.size(i)), tensor.stride(i) * item});
    std::sort(axes_.begin(), axes_.end(), [](Axis a, Axis b) { return a.stride < b.stride; });
    span_ = item;
    auto gapped = axes_.begin();
    for (auto axis = axes_.begin(); axis != axes_.end(); axis++) {
        gapped += axis == gapped && axis->stride <= span_;
        span_ += (axis->size - 1) * axis->stride;
    }
    axes_.erase(axes_.begin(), gapped);
}

// A region, or a run of its slices along the outermost axis that is left.
struct Region::Part {
    uintptr_t start;
    size_t span;
    c10::ArrayRef<Axis> axes;
    size_t count; // of slices

    Part(uintptr_t first, size_t bytes, c10::ArrayRef<Axis> left)
        : start(first), span(bytes), axes(left), count(left.empty() ? 1 : left.back().size)
    {
    }

    Part slices(size_t first, size_t taken) const
    {
        size_t stride = axes.back().stride;
        Part part(start + first * stride, span - (count - taken) * stride,
                  axes.slice(0, axes.size() - (taken == 1)));
        if (taken > 1)
            part.count = taken;
        return part;
    }

    // Halves the wider part until the two lie apart, or neither has gaps.
    bool overlaps(const Part &other) const
    {
        if (std::max(start, other.start) >= std::min(start + span, other.start + other.span))
            return false;
        if (axes.empty() || (!other.axes.empty() && other.span > span))
            return other.axes.empty() || other.overlaps(*this);
        size_t half = count / 2;
        return slices(0, half).overlaps(other) || slices(half, count - half).overlaps(other);
    }
};

bool Region::overlaps(const Region &other) const
{
    return Part(start_, span_, axes_).overlaps(Part(other.start_, other.span_, other.axes_));
}

} // namespace byway_torch
