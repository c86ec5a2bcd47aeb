#include "channel.hpp"

#include "status.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <unistd.h>

#include <algorithm>

namespace byway_torch
{

namespace
{

constexpr double UNNOTICED_SECONDS = 10;

std::mutex list_mutex;
std::vector<std::weak_ptr<Channel>> channel_list;
std::atomic<pid_t> list_process{0}; // a fork may have caught the mutex locked

byway_id share_id(const Meeting &meeting)
{
    byway_id id;
    if (meeting.rank == 0) {
        check(byway_id_create(&id));
        meeting.store.set(meeting.key, std::vector<uint8_t>(id.bytes, std::end(id.bytes)));
        return id;
    }
    meeting.store.wait({meeting.key}, meeting.timeout);
    std::vector<uint8_t> bytes = meeting.store.get(meeting.key);
    TORCH_CHECK_WITH(DistStoreError, bytes.size() == sizeof id.bytes, "byway: the store's key ",
                     meeting.key, " holds ", bytes.size(), " bytes, which is no id");
    std::copy(bytes.begin(), bytes.end(), id.bytes);
    return id;
}

// The store can outlast the group, and the next group of this name must not find a spent id.
void withdraw_id(const Meeting &meeting)
{
    try {
        if (meeting.rank == 0)
            meeting.store.deleteKey(meeting.key);
    } catch (const std::exception &) {
        // A store need not be able to delete.
    }
}

Group meet(const Meeting &meeting, at::Device device)
{
    byway_id id = share_id(meeting);
    auto withdraw = c10::make_scope_exit([&] { withdraw_id(meeting); });
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    options.id = &id;
    options.rank = meeting.rank;
    options.ranks = meeting.ranks;
    options.gpu = device.is_cpu() ? BYWAY_GPU_NONE : device.index();
    options.timeouts.connect = std::chrono::duration<double>(meeting.timeout).count();
    options.timeouts.operation = options.timeouts.connect;
    options.default_timeouts.unnoticed = UNNOTICED_SECONDS;
    options.manual_acknowledge = 1;
    byway_group *group;
    check(byway_group_create(&options, &group));
    return Group(group, byway_group_destroy);
}

} // namespace

std::shared_ptr<Channel> Channel::open(const Meeting &meeting, at::Device device,
                                       std::map<int, Group> pairs)
{
    Group group = meet(meeting, device);
    // Nobody goes on to another meeting before the id has been withdrawn. This is the group's
    // first collective on every rank, so it cannot match one of the user's.
    byway_request request;
    check(byway_barrier(group.get(), nullptr, &request));
    check(byway_wait(request));
    auto channel = std::make_shared<Channel>(
        Route{std::move(group), meeting.is_pair, std::move(pairs)}, device);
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

Channel::Channel(Route route, at::Device where)
    : device(where),
      sequencer_(where.is_cpu() ? std::make_shared<Sequencer>(route.group.get()) : nullptr),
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

Group Channel::group_if_open() const
{
    std::lock_guard lock(mutex_);
    return route_ ? route_->group : nullptr;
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

Streams Channel::streams_for(int lane, bool aside)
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
std::shared_ptr<Operation> Channel::post_on_gpu(Plan plan, int lane, bool aside)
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

std::shared_ptr<Operation> Channel::post(Plan plan, int lane, bool aside)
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

void Channel::note_failure(const Operation &operation)
{
    if (operation.exposed && !exposed_error_)
        exposed_error_ = operation.error();
}

// Also lets go of the operations that are over.
void Channel::keep(std::shared_ptr<Operation> operation, int lane)
{
    std::vector<std::shared_ptr<Operation>> over;
    std::lock_guard lock(mutex_);
    auto &own = lanes_[lane].operations;
    own.push_back(std::move(operation));
    for (auto &entry : lanes_) {
        auto &operations = entry.second.operations;
        while (operations.size() > (&operations == &own) && operations.front()->is_over()) {
            note_failure(*operations.front());
            over.push_back(std::move(operations.front()));
            operations.pop_front();
        }
    }
}

std::vector<std::shared_ptr<Operation>> Channel::in_flight(std::optional<int> lane) const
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
    std::unique_lock lock(mutex_);
    std::shared_ptr<const Route> route = route_;
    lock.unlock();
    if (!route || !in_graph_)
        return true;
    bool idle = c10::impl::VirtualGuardImpl(device.type()).getStream(device).query();
    byway_status status = byway_group_status(route->group.get());
    for (const auto &pair : route->pairs)
        status = status ? status : byway_group_status(pair.second.get());
    if (status)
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
    Group group = group_if_open();
    if (!group || byway_group_abort(group.get()) == BYWAY_OK)
        return;
    byway_log(byway_last_error());
    // The GPU may yet touch these tensors, so they are never freed.
    static auto *const lent = new std::vector<std::map<int, Lane>>;
    std::scoped_lock lock(mutex_, list_mutex);
    lent->push_back(std::exchange(lanes_, {}));
}

void Channel::close()
{
    if (process_ != getpid())
        return;
    std::unique_lock lock(mutex_);
    std::shared_ptr<const Route> route = std::exchange(route_, nullptr);
    std::map<int, Lane> lanes = std::exchange(lanes_, {});
    lock.unlock();
    for (const auto &entry : lanes) {
        for (const auto &operation : entry.second.operations) {
            operation->wait();
            // Whatever reuses the tensors' memory must come after the copies into them.
            if (operation->streams)
                operation->join(operation->streams->caller);
            std::lock_guard noting(mutex_);
            note_failure(*operation);
        }
    }
}

} // namespace byway_torch
