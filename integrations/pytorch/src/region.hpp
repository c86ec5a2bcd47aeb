// The bytes that a tensor's elements occupy.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace byway_torch
{

class Region
{
  public:
    explicit Region(const at::Tensor &tensor);

    // Exact, so that a receive into one column of a matrix does not hold up a send of another.
    bool overlaps(const Region &other) const;

  private:
    struct Axis {
        size_t size;
        size_t stride; // in bytes
    };

    struct Part;

    uintptr_t start_;
    size_t span_;            // from the first byte to the last
    std::vector<Axis> axes_; // by rising stride; none if there are no gaps
};

} // namespace byway_torch
