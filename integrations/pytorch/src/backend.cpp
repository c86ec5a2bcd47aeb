// A process group's channels: which there are, and which one a call takes.
#include "backend.hpp"

#include "failure.hpp"

#include <algorithm>

namespace byway_torch
{

namespace
{

constexpr int HOST = -1;
constexpr int GPU = -2;

} // namespace

Backend::Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                 std::chrono::milliseconds timeout, bool has_cuda)
    : c10d::Backend(rank, size), store_(std::move(store)), timeout_(timeout), has_cuda_(has_cuda)
{
    Meeting meeting{*store_, "byway/host", rank, size, false, timeout};
    channels_[HOST] = telling([&] { return Channel::open(meeting, at::kCPU); });
    init();
}

std::shared_ptr<Channel> Backend::find(int key) const
{
    std::lock_guard lock(mutex_);
    auto found = channels_.find(key);
    return found == channels_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<Channel>> Backend::channels() const
{
    std::vector<std::shared_ptr<Channel>> all;
    std::lock_guard lock(mutex_);
    for (const auto &entry : channels_)
        all.push_back(entry.second);
    return all;
}

// Scripts choose their GPU after init_process_group(), so a GPU's channel is made at its first use.
std::shared_ptr<Channel> Backend::connect(int key, at::Device device)
{
    TORCH_CHECK_WITH(NotImplementedError, device.is_cuda() && has_cuda_, "byway: tensors on ",
                     device, " are not supported: ROCm and XPU builds of PyTorch are not covered");
    std::lock_guard connecting(connecting_);
    if (std::shared_ptr<Channel> made = find(key))
        return made;
    std::shared_ptr<Channel> host = find(HOST);
    std::map<int, Group> pairs;
    Meeting meeting{*store_, "byway/gpu", rank_, size_, key != GPU, timeout_};
    if (meeting.is_pair) {
        check(byway_group_status(host->group().get()));
        meeting.key += c10::str("/", std::min(rank_, key), "-", std::max(rank_, key));
        meeting.rank = rank_ > key;
        meeting.ranks = 2;
    } else {
        // A dead rank is named here at once, where the meeting would wait out its deadline.
        Plan plan(rank_, size_);
        plan.join_gpus();
        std::shared_ptr<Operation> arrival = host->post(std::move(plan), COLLECTIVE_LANE, false);
        arrival->wait();
        host->report(*arrival);
        std::lock_guard lock(mutex_);
        for (const auto &[peer, channel] : channels_)
            if (peer >= 0)
                pairs[peer] = channel->group();
    }
    std::shared_ptr<Channel> made = Channel::open(meeting, device, std::move(pairs));
    std::lock_guard lock(mutex_);
    return channels_[key] = made;
}

// Before the whole group has used its GPUs, a lone send or receive can count on its peer alone.
std::shared_ptr<Channel> Backend::channel_to(int peer, at::Device device)
{
    if (device.is_cpu())
        return find(HOST);
    bool is_pair = peer >= 0 && peer != rank_ && size_ > 2 && (find(peer) || !find(GPU));
    int key = is_pair ? peer : GPU;
    std::shared_ptr<Channel> found = find(key);
    if (!found)
        found = telling([&] { return connect(key, device); });
    TORCH_CHECK_VALUE(found->device == device, "byway: a tensor is on ", device, ", but rank ",
                      rank_, " uses ", found->device, " in this process group");
    return found;
}

std::shared_ptr<Channel> Backend::channel(at::Device device)
{
    return channel_to(-1, device);
}

c10::intrusive_ptr<Work> Backend::start(Call call, Plan plan)
{
    int lane = plan.has_collective ? COLLECTIVE_LANE
               : call.peer < 0     ? BATCH_LANE
                                   : transfer_lane(call.peer, call.type == c10d::OpType::RECV);
    collectives_ += plan.has_collective;
    auto work = c10::make_intrusive<Work>(rank_, call.type, call.title, std::move(call.results));
    std::shared_ptr<Channel> taken = channel_to(call.peer, plan.device.value_or(at::kCPU));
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
    return start(
        {c10d::OpType::COALESCED, "byway:coalesced", std::exchange(coalesced_results_, {}), true},
        std::move(plan));
}

// It comes after the current stream, as NCCL's does, and after host collectives, as Gloo's does.
Backend::Handle Backend::barrier(const c10d::BarrierOptions &options)
{
    Plan plan(rank_, size_);
    plan.barrier();
    if (std::shared_ptr<Channel> gpu = find(GPU))
        plan.device = gpu->device;
    auto earlier = find(HOST)->in_flight(COLLECTIVE_LANE);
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
    return c10::make_intrusive<Options>(getBackendName(), timeout_);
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

bool Backend::supportsSplitting() const
{
    return true;
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store> &store,
                                                 const std::vector<int> &ranks,
                                                 const c10::intrusive_ptr<Options> &options)
{
    auto place = std::find(ranks.begin(), ranks.end(), rank_);
    if (place == ranks.end())
        return {};
    c10::intrusive_ptr<c10d::Backend> child = last_split_.lock();
    if (child && static_cast<Backend &>(*child).store_ == store)
        return child;
    child =
        c10::make_intrusive<Backend>(store, static_cast<int>(place - ranks.begin()),
                                     static_cast<int>(ranks.size()), options->timeout, has_cuda_);
    last_split_ = child;
    return child;
}

c10d::ErrorType Backend::getError()
{
    for (const auto &each : channels()) {
        Group group = each->group_if_open();
        byway_status status = group ? byway_group_status(group.get()) : BYWAY_OK;
        if (status != BYWAY_OK)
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
