// Waiting for what can only be polled.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace byway_torch
{

// Returns false if the time runs out first. Its sleeps add little to a wait of any length.
template <typename Condition>
bool poll_until(Condition condition,
                std::chrono::milliseconds timeout = std::chrono::milliseconds::max())
{
    using Clock = std::chrono::steady_clock;
    for (Clock::time_point start = Clock::now(); !condition();) {
        Clock::duration waited = Clock::now() - start;
        if (std::chrono::duration_cast<std::chrono::milliseconds>(waited) >= timeout)
            return false;
        std::this_thread::sleep_for(
            std::min<Clock::duration>(waited / 64, std::chrono::milliseconds(1)));
    }
    return true;
}

} // namespace byway_torch
