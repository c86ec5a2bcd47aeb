// NIXL's statuses carry no text, so the causes of failures go to Byway's log.
#pragma once

#include <byway/agent.h>

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <unistd.h>

namespace byway_nixl
{

inline void report(const std::string &text)
{
    byway_log(("NIXL: " + text).c_str());
}

inline void check(byway_status status)
{
    if (status != BYWAY_OK)
        throw std::runtime_error(byway_last_error());
}

// NIXL has no status for BYWAY_ERR_LENT. It ignores the result of a deregistration, and that of a
// release unless it is the first of a pending request. So no such call returns, and no request
// ends, while its memory is lent. This bounds that wait.
class LentTimer
{
  public:
    // For the call that has just returned BYWAY_ERR_LENT on this thread.
    void note()
    {
        auto now = std::chrono::steady_clock::now();
        if (!since_) {
            since_ = now;
            report(byway_last_error() + std::string("; waiting up to 10 minutes for the memory"));
        } else if (now - *since_ > std::chrono::minutes(10)) {
            report(byway_last_error() + std::string("; ending the process, which would reuse it"));
            _exit(70);
        }
    }

  private:
    std::optional<std::chrono::steady_clock::time_point> since_;
};

} // namespace byway_nixl
