// Making Byway groups.
#pragma once

#include "members.hpp"
#include "route.hpp"

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace byway_torch
{

// What every group of the backend's is made with.
byway_group_options options_for(const Members &members);

// These block until every member has come.
Group create_group(const byway_id &id, const Members &members, at::Device device);
Group meet_at_store(c10d::Store &store, const Members &members);

} // namespace byway_torch
