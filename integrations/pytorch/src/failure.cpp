#include "failure.hpp"

#include "poll.hpp"

namespace byway_torch
{

void tell(const GroupFailure &failure)
{
    std::string text = failure.msg();
    bool uses_gpu = false;
    for (const auto &channel : Channel::all()) {
        uses_gpu |= !channel->device.is_cpu();
        for (const Group &group : channel->groups())
            byway_group_acknowledge(group.get());
    }
    if (uses_gpu)
        text += "\nGPU work that was already enqueued behind a failed operation runs on undefined "
                "data. If there was any, torch.save() raises until the process group is destroyed.";
    C10_THROW_ERROR(DistBackendError, text);
}

void check_results(const std::vector<std::shared_ptr<Channel>> &channels)
{
    telling([&] {
        for (const auto &channel : channels)
            channel->check_exposed();
        // All are asked each time, since one's failure holds the stream that another looks at.
        poll_until([&] {
            bool ended = true;
            for (const auto &channel : channels)
                ended &= channel->test_replays();
            return ended;
        });
    });
}

} // namespace byway_torch
