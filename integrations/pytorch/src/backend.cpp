// A process group's channels: which there are, and which one a call takes.
#include "backend.hpp"

#include "connector.hpp"
#include "failure.hpp"

#include <algorithm>

namespace byway_torch
{

namespace
{

// The peers of a plan's sends and receives that a route does not reach.
std::set<int> unreached(const Plan &plan, const Route &route)
{
    std::set<int> peers;
    for (const Step &step : plan.steps)
        if (!route.group && !route.pairs.contains(step.peer))
            peers.insert(step.peer);
    return peers;
}

bool suffices(const Route &route, const Plan &plan, bool needs_all)
{
    return route.group || (!needs_all && unreached(plan, route).empty());
}

} // namespace

Backend::Backend(Group group, Members members)
    : c10d::Backend(members.rank, members.size()), members_(std::move(members)),
      host_(Channel::open({std::move(group), {}}, at::kCPU, members_))
{
    init();
}

std::shared_ptr<Channel> Backend::gpu() const
{
    std::lock_guard lock(mutex_);
    return gpu_;
}

std::vector<std::shared_ptr<Channel>> Backend::channels() const
{
    if (std::shared_ptr<Channel> made = gpu())
        return {made, host_};
    return {host_};
}

// Scripts choose their GPU after init_process_group(), so a GPU's channel is made at its first use.
std::shared_ptr<Channel> Backend::connect(const Plan &plan, bool needs_all)
{
    at::Device device = *plan.device;
    TORCH_CHECK_WITH(NotImplementedError, device.is_cuda(), "byway: tensors on ", device,
                     " are not supported: XPU builds of PyTorch are not covered");
    std::lock_guard connecting(connecting_);
    std::shared_ptr<Channel> made = gpu();
    Route route = made ? *made->route() : Route{};
    if (made && (made->device != device || suffices(route, plan, needs_all)))
        return made;
    Connector connector(host_, members_, device, route);
    route = needs_all ? connector.join_all() : connector.pair_with(unreached(plan, route));
    if (made) {
        made->extend(std::move(route));
        return made;
    }
    made = Channel::open(std::move(route), device, members_);
    std::lock_guard lock(mutex_);
    return gpu_ = made;
}

std::shared_ptr<Channel> Backend::channel_for(const Plan &plan, bool needs_all)
{
    if (plan.device->is_cpu())
        return host_;
    std::shared_ptr<Channel> found = gpu();
    if (!found || !suffices(*found->route(), plan, needs_all))
        found = telling([&] { return connect(plan, needs_all); });
    TORCH_CHECK_VALUE(found->device == *plan.device, "byway: a tensor is on ", *plan.device,
                      ", but rank ", members_.label(), " uses ", found->device,
                      " in this process group");
    return found;
}

std::shared_ptr<Channel> Backend::channel(at::Device device)
{
    Plan plan(rank_, size_);
    plan.device = device;
    return channel_for(plan, true);
}

// As with NCCL, every rank takes part in a batch that is the group's first call.
c10::intrusive_ptr<Work> Backend::start(Call call, Plan plan)
{
    bool is_batch = call.type == c10d::OpType::COALESCED;
    LaneId lane = plan.has_collective              ? COLLECTIVE_LANE
                  : is_batch || plan.steps.empty() ? BATCH_LANE
                                                   : plan.steps.front().lane();
    bool needs_all = plan.has_collective || (is_batch && !has_met_);
    collectives_ += plan.has_collective;
    if (plan.has_collective)
        has_met_ = true;
    plan.device = plan.device.value_or(at::kCPU);
    auto work =
        c10::make_intrusive<Work>(members_.label(), call.type, call.title, std::move(call.results));
    std::shared_ptr<Channel> taken = channel_for(plan, needs_all);
    telling([&] { work->start(std::move(taken), std::move(plan), lane, call.is_async); });
    return work;
}

// While calls are being coalesced they have no work of their own, as with NCCL.
Backend::Handle Backend::submit(Call call, c10::function_ref<void(Plan &)> fill)
{
    at::AutoDispatchBelowADInplaceOrView unrecorded;
    if (!coalesced_) {
        Plan plan(rank_, size_);
        fill(plan);
        return start(std::move(call), std::move(plan));
    }
    try {
        fill(*coalesced_);
    } catch (...) {
        // PyTorch does not end the coalescing after an exception.
        coalesced_.reset();
        throw;
    }
    coalesced_results_.insert(coalesced_results_.end(), call.results.begin(), call.results.end());
    return {};
}

bool Backend::supportsCoalescing() const
{
    return true;
}

void Backend::startCoalescing()
{
    coalesced_.emplace(rank_, size_);
    coalesced_results_.clear();
}

Backend::Handle Backend::endCoalescing()
{
    TORCH_CHECK_VALUE(coalesced_, "byway: no coalescing has been started, or a call in it failed");
    Plan plan = *std::exchange(coalesced_, std::nullopt);
    // PyTorch also coalesces around the abort of all its groups.
    if (plan.steps.empty())
        return {};
    return start(
        {c10d::OpType::COALESCED, "byway:coalesced", std::exchange(coalesced_results_, {}), true},
        std::move(plan));
}

// It comes after the current stream, as NCCL's does, and after host collectives, as Gloo's does.
Backend::Handle Backend::barrier(const c10d::BarrierOptions &options)
{
    Plan plan(rank_, size_);
    plan.barrier();
    if (std::shared_ptr<Channel> made = gpu(); made && made->group())
        plan.device = made->device;
    auto earlier = host_->in_flight(COLLECTIVE_LANE);
    auto work =
        start({c10d::OpType::BARRIER, "byway:barrier", {}, options.asyncOp}, std::move(plan));
    work->make_barrier(std::move(earlier), options.timeout);
    return work;
}

const std::string Backend::getBackendName() const
{
    return "byway";
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions()
{
    return c10::make_intrusive<BackendOptions>(getBackendName(), members_.timeout->load());
}

void Backend::setTimeout(std::chrono::milliseconds timeout)
{
    TORCH_CHECK_VALUE(timeout > kNoTimeout, "byway: a timeout must be more than 0");
    *members_.timeout = timeout;
    for (const auto &each : channels())
        for (const Group &group : each->groups())
            check(byway_group_set_timeout(group.get(), members_.seconds()));
}

void Backend::setSequenceNumberForGroup()
{
}

uint64_t Backend::getSequenceNumberForGroup()
{
    return collectives_;
}

void Backend::eagerConnectSingleDevice(at::Device device)
{
    channel(device);
}

c10d::ErrorType Backend::getError()
{
    for (const auto &each : channels()) {
        for (const Group &group : each->groups())
            if (byway_status status = byway_group_status(group.get()))
                return status == BYWAY_ERR_TIMEOUT ? c10d::ErrorType::TIMEOUT
                       : status == BYWAY_ERR_PEER  ? c10d::ErrorType::REMOTE_ERROR
                                                   : c10d::ErrorType::COMM_ERROR;
    }
    return c10d::ErrorType::SUCCESS;
}

void Backend::abort()
{
    for (const auto &each : channels())
        each->abort();
    shutdown();
}

void Backend::shutdown()
{
    auto unreported = channels();
    std::erase_if(unreported, std::mem_fn(&Channel::has_reported));
    check_results(unreported);
    for (const auto &each : channels()) {
        each->dismiss_failure();
        each->close();
    }
}

} // namespace byway_torch
