// Making a process group's backend from another's.
#include "backend.hpp"
#include "failure.hpp"
#include "meeting.hpp"

#include <algorithm>
#include <numeric>

namespace byway_torch
{

namespace
{

constexpr int SHRINK_ABORT = 1; // as in torch.distributed

} // namespace

bool Backend::supportsSplitting() const
{
    return true;
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store> &store,
                                                 const std::vector<int> &ranks,
                                                 const c10::intrusive_ptr<Options> &options)
{
    if (std::ranges::find(ranks, rank_) == ranks.end())
        return {};
    c10::intrusive_ptr<c10d::Backend> child = last_split_.lock();
    if (child && last_split_store_ == store)
        return child;
    Members members = members_.some(ranks);
    members.timeout = std::make_shared<Timeout>(options->timeout);
    Group group = telling([&] { return meet_at_store(*store, members); });
    child = c10::make_intrusive<Backend>(std::move(group), std::move(members));
    if (std::optional<at::Device> bound = getBoundDeviceId())
        child->eagerConnectSingleDevice(*bound);
    last_split_ = child;
    last_split_store_ = store;
    return child;
}

// The GPUs leave first, which releases their streams however long the other ranks take. The CPU's
// group stays until it has a successor, so a call that fails can be made again.
c10::intrusive_ptr<Backend> Backend::succeed(bool aborts, std::chrono::milliseconds timeout,
                                             Derive derive)
{
    if (std::shared_ptr<Channel> made = gpu()) {
        if (aborts)
            made->abort();
        for (const Group &group : made->groups())
            byway_group_acknowledge(group.get());
        made->dismiss_failure();
        made->close();
    }
    if (aborts)
        host_->abort();
    Members members{0, {}, std::make_shared<Timeout>(timeout)};
    byway_group_options options = options_for(members);
    byway_group *derived;
    telling([&] { check(derive(host_->group().get(), &options, &derived)); });
    Group group(derived, byway_group_destroy);
    host_->dismiss_failure();
    host_->close();

    members.rank = byway_group_rank(derived);
    members.labels.resize(byway_group_size(derived));
    std::iota(members.labels.begin(), members.labels.end(), 0);
    auto child = c10::make_intrusive<Backend>(std::move(group), std::move(members));
    child->has_met_ = true;
    return child;
}

bool Backend::supportsShrinking() const
{
    return true;
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<int64_t> &excluded, int flags,
                                                  const c10::intrusive_ptr<Options> &options)
{
    std::vector<int> ranks(excluded.begin(), excluded.end());
    c10::intrusive_ptr<Backend> child =
        succeed(flags & SHRINK_ABORT, options ? options->timeout : members_.timeout->load(),
                [&](byway_group *parent, const byway_group_options *how, byway_group **group) {
                    return byway_group_shrink(parent, ranks.data(), static_cast<int>(ranks.size()),
                                              how, group);
                });
    if (std::optional<at::Device> bound = getBoundDeviceId())
        child->channel(*bound);
    return child;
}

std::pair<c10::intrusive_ptr<Backend>, std::vector<int>> Backend::recover()
{
    c10::intrusive_ptr<Backend> child = succeed(true, *members_.timeout, byway_group_recover);
    std::vector<int> former(child->getSize());
    for (int rank = 0; rank < child->getSize(); rank++)
        former[rank] = byway_group_parent_rank(child->host_->group().get(), rank);
    return {child, former};
}

} // namespace byway_torch
