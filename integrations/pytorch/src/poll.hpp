// Waiting for what can only be polled.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace byway_torch
{

// The sleep between two polls. It adds little to a wait of any length.
inline void pause_after(std::chrono::nanoseconds waited)
{
    std::this_thread::sleep_for(
        std::min<std::chrono::nanoseconds>(waited / 64, std::chrono::milliseconds(1)));
}

// Returns false if the time runs out first.
template <typename Condition>
bool poll_until(Condition condition,
                std::chrono::milliseconds timeout = std::chrono::milliseconds::max())
{
    using Clock = std::chrono::steady_clock;
    for (Clock::time_point start = Clock::now(); !condition();) {
        Clock::duration waited = Clock::now() - start;
        if (std::chrono::duration_cast<std::chrono::milliseconds>(waited) >= timeout)
            return false;
        pause_after(waited);
    }
    return true;
}

} // namespace byway_torch
