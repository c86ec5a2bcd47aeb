// A failure holds the GPU's streams until it has been raised to the script. Polling by the
// backend's own code leaves them held.
#pragma once

#include "channel.hpp"
#include "status.hpp"

namespace byway_torch
{

// Releases the streams of every group that has failed, and throws.
[[noreturn]] void tell(const GroupFailure &failure);

// For a call of the script's own.
template <typename Call> auto telling(Call call)
{
    try {
        return call();
    } catch (const GroupFailure &failure) {
        tell(failure);
    }
}

// Throws if any work may have used the output of a failed operation, until its process group ends.
void check_results(const std::vector<std::shared_ptr<Channel>> &channels);

} // namespace byway_torch
