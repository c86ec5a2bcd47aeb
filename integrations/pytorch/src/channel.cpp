#include "channel.hpp"

#include "status.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <unistd.h>

#include <algorithm>

namespace byway_torch
{

namespace
{

std::mutex list_mutex;
std::vector<std::weak_ptr<Channel>> channel_list;
std::atomic<pid_t> list_process{0}; // a fork may have caught the mutex locked

} // namespace

std::shared_ptr<Channel> Channel::open(Route route, at::Device device, const Members &members)
{
    auto channel = std::make_shared<Channel>(std::move(route), device, members);
    std::lock_guard lock(list_mutex);
    if (list_process.exchange(getpid()) != getpid())
        channel_list.clear();
    channel_list.erase(std::remove_if(channel_list.begin(), channel_list.end(),
                                      [](const auto &entry) { return entry.expired(); }),
                       channel_list.end());
    channel_list.push_back(channel);
    return channel;
}

std::vector<std::shared_ptr<Channel>> Channel::all()
{
    std::vector<std::shared_ptr<Channel>> channels;
    if (list_process != getpid())
        return channels;
    std::lock_guard lock(list_mutex);
    for (const auto &entry : channel_list)
        if (auto channel = entry.lock())
            channels.push_back(std::move(channel));
    return channels;
}

Channel::Channel(Route route, at::Device where, const Members &members)
    : device(where),
      sequencer_(where.is_cpu() ? std::make_shared<Sequencer>(route.group.get(), members)
                                : nullptr),
      process_(getpid()), route_(std::make_shared<Route>(std::move(route)))
{
}

Channel::~Channel()
{
    try {
        close();
    } catch (const std::exception &error) {
        byway_log(c10::str("while closing a process group: ", error.what()).c_str());
    }
}

std::vector<Group> Channel::groups() const
{
    std::lock_guard lock(mutex_);
    return route_ ? route_->groups() : std::vector<Group>();
}

std::shared_ptr<const Route> Channel::route() const
{
    std::lock_guard lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, route_, "byway: the process group has been destroyed");
    return route_;
}

Group Channel::group() const
{
    return route()->group;
}

void Channel::extend(Route route)
{
    std::lock_guard lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, route_, "byway: the process group has been destroyed");
    route_ = std::make_shared<Route>(std::move(route));
}

std::optional<int> Channel::probe(int64_t tag)
{
    Group kept = group();
    return sequencer_->probe(tag);
}

void Channel::fail_group(const std::string &reason)
{
    reported_ = true;
    if (std::vector<Group> kept = groups(); !kept.empty())
        sequencer_->fail_group(reason);
}

Streams Channel::streams_for(LaneId lane, bool aside)
{
    c10::impl::VirtualGuardImpl runtime(device.type());
    c10::Stream caller = runtime.getStream(device);
    if (!aside)
        return Streams{caller, caller};
    std::lock_guard lock(mutex_);
    std::optional<c10::Stream> &own = lanes_[lane].stream;
    if (!own)
        own = runtime.getStreamFromGlobalPool(device);
    return Streams{caller, *own};
}

// Byway orders collectives across streams, but not the copies around them. Where those matter, a
// collective for the caller's stream goes behind the earlier ones on the lane's, and is joined.
std::shared_ptr<Operation> Channel::post_on_gpu(Plan plan, LaneId lane, bool aside)
{
    bool is_collective = lane == COLLECTIVE_LANE;
    bool unpacks = plan.any_use(&Use::unpacks);
    std::unique_lock lock(mutex_);
    bool follows =
        is_collective && !aside && unjoined_ && (unjoined_unpacks_ || plan.any_use(&Use::packs));
    lock.unlock();
    auto operation =
        std::make_shared<Operation>(route(), std::move(plan), streams_for(lane, aside || follows));
    if (is_collective && (aside || follows)) {
        std::lock_guard noting(mutex_);
        unjoined_ = operation.get();
        unjoined_unpacks_ |= unpacks;
    }
    if (follows)
        join(*operation, operation->streams->caller);
    return operation;
}

void Channel::join(Operation &operation, const c10::Stream &stream)
{
    operation.join(stream);
    std::lock_guard lock(mutex_);
    if (unjoined_ == &operation && stream == operation.streams->caller) {
        unjoined_ = nullptr;
        unjoined_unpacks_ = false;
    }
}

std::shared_ptr<Operation> Channel::post(Plan plan, LaneId lane, bool aside)
{
    std::shared_ptr<Operation> operation;
    try {
        operation = sequencer_ ? std::make_shared<Operation>(route(), sequencer_, std::move(plan))
                               : post_on_gpu(std::move(plan), lane, aside);
    } catch (const c10::DistBackendError &) {
        reported_ = true;
        throw;
    }
    // No event may be queried during a capture, and the graph owns the memory.
    if (operation->is_captured())
        in_graph_ = true;
    else
        keep(operation, lane);
    return operation;
}

void Channel::note_failure(const std::shared_ptr<Operation> &operation)
{
    if (operation->exposed && !exposed_error_)
        exposed_error_ = operation->error();
    if (sequencer_ && operation->error())
        failed_.push_back(operation);
}

// Also lets go of the operations that are over.
void Channel::keep(std::shared_ptr<Operation> operation, LaneId lane)
{
    std::vector<std::shared_ptr<Operation>> over;
    std::lock_guard lock(mutex_);
    auto &own = lanes_[lane].operations;
    own.push_back(std::move(operation));
    for (auto &entry : lanes_) {
        auto &operations = entry.second.operations;
        while (operations.size() > (&operations == &own) && operations.front()->is_over()) {
            note_failure(operations.front());
            over.push_back(std::move(operations.front()));
            operations.pop_front();
        }
    }
    std::erase_if(lanes_, [](const auto &entry) {
        return entry.first.tag && entry.second.operations.empty();
    });
}

std::vector<std::shared_ptr<Operation>> Channel::in_flight(std::optional<LaneId> lane) const
{
    std::vector<std::shared_ptr<Operation>> found;
    std::lock_guard lock(mutex_);
    for (const auto &[key, entry] : lanes_)
        if (!lane || key == *lane)
            found.insert(found.end(), entry.operations.begin(), entry.operations.end());
    return found;
}

void Channel::fail(std::exception_ptr error)
{
    reported_ = true;
    std::rethrow_exception(std::move(error));
}

void Channel::report(const Operation &operation)
{
    if (std::exception_ptr error = operation.error())
        fail(error);
}

void Channel::check_exposed()
{
    if (dismissed_)
        return;
    for (const auto &operation : in_flight()) {
        if (!operation->exposed)
            continue;
        operation->wait();
        report(*operation);
    }
    std::lock_guard lock(mutex_);
    if (exposed_error_)
        fail(exposed_error_);
}

// A graph's replays have no requests, so any failure may be one of theirs.
bool Channel::test_replays()
{
    std::vector<Group> open = groups();
    if (open.empty() || !in_graph_)
        return true;
    bool idle = c10::impl::VirtualGuardImpl(device.type()).getStream(device).query();
    for (const Group &group : open)
        if (byway_status status = byway_group_status(group.get()))
            fail(exception_for(status));
    return idle;
}

bool Channel::has_reported() const
{
    return reported_;
}

void Channel::dismiss_failure()
{
    dismissed_ = true;
}

void Channel::abort()
{
    reported_ = true;
    bool are_free = true;
    for (const Group &group : groups()) {
        if (byway_group_abort(group.get()) == BYWAY_OK)
            continue;
        byway_log(byway_last_error());
        are_free = false;
    }
    if (are_free)
        return;
    // The GPU may yet touch these tensors, so they are never freed.
    static auto *const lent = new std::vector<std::map<LaneId, Lane>>;
    std::scoped_lock lock(mutex_, list_mutex);
    lent->push_back(std::exchange(lanes_, {}));
}

void Channel::close()
{
    if (process_ != getpid())
        return;
    std::unique_lock lock(mutex_);
    std::shared_ptr<const Route> route = std::exchange(route_, nullptr);
    std::map<LaneId, Lane> lanes = std::exchange(lanes_, {});
    lock.unlock();
    if (route && sequencer_)
        sequencer_->begin_closing();
    for (const auto &entry : lanes) {
        for (const auto &operation : entry.second.operations) {
            operation->wait();
            // Whatever reuses the tensors' memory must come after the copies into them.
            if (operation->streams)
                operation->join(operation->streams->caller);
            std::lock_guard noting(mutex_);
            note_failure(operation);
        }
    }
    route = nullptr;
    std::vector<std::shared_ptr<Operation>> failed;
    std::lock_guard freeing(mutex_);
    failed.swap(failed_);
}

} // namespace byway_torch
