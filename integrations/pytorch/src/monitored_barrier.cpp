// A barrier that names the ranks that are late.
#include "backend.hpp"
#include "failure.hpp"

#include <ATen/ops/empty.h>

namespace byway_torch
{

// Rank 0 hears from each rank, so that it can name all that are late, and then answers.
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool)
{
    auto deadline = std::chrono::steady_clock::now() +
                    (options.timeout > kNoTimeout ? options.timeout : members_.timeout->load());
    auto post = [&](int peer, bool receives) {
        Plan plan(rank_, size_);
        at::Tensor nothing = at::empty({0}, at::kByte);
        receives ? plan.receive(nothing, peer, BARRIER_TAG) : plan.send(nothing, peer, BARRIER_TAG);
        return host_->post(std::move(plan), BATCH_LANE, false);
    };
    telling([&] {
        std::vector<std::shared_ptr<Operation>> messages;
        for (int peer = 1; !rank_ && peer < size_; peer++)
            messages.push_back(post(peer, true));
        std::vector<int> late;
        for (size_t i = 0; i < messages.size(); i++) {
            auto left = deadline - std::chrono::steady_clock::now();
            if (!messages[i]->wait_for(std::chrono::ceil<std::chrono::milliseconds>(left)))
                late.push_back(members_.labels[i + 1]);
        }
        if (!late.empty())
            host_->fail_group(c10::str("ranks ", at::ArrayRef(late),
                                       " did not reach monitored_barrier() in time"));
        for (int peer = 1; !rank_ && peer < size_; peer++)
            messages.push_back(post(peer, false));
        if (rank_)
            messages = {post(0, false), post(0, true)};
        for (const auto &message : messages) {
            message->wait();
            host_->report(*message);
        }
    });
    has_met_ = true;
}

} // namespace byway_torch
