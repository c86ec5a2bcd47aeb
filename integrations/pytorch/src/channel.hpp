// A process group's route for the tensors of one device, and the operations in flight on it.
#pragma once

#include "notifier.hpp"
#include "operation.hpp"

#include <deque>
#include <map>

namespace byway_torch
{

// Thread-safe.
class Channel
{
  public:
    static std::shared_ptr<Channel> open(Route route, at::Device device, const Members &members);

    // The channels of this process. A forked child has none.
    static std::vector<std::shared_ptr<Channel>> all();

    Channel(Route route, at::Device device, const Members &members);
    ~Channel();

    // On a GPU, an operation that is `aside` runs on the lane's stream and not the caller's.
    std::shared_ptr<Operation> post(Plan plan, LaneId lane, bool aside);

    // Makes a stream wait for a GPU operation.
    void join(Operation &operation, const c10::Stream &stream);

    // These throw if the channel is closed.
    std::shared_ptr<const Route> route() const;
    Group group() const;
    void extend(Route route);
    // None if it is.
    std::vector<Group> groups() const;

    // For the CPU: as in Sequencer.
    std::optional<int> probe(int64_t tag);
    void fail_group(const std::string &reason);

    std::vector<std::shared_ptr<Operation>> in_flight(std::optional<LaneId> lane = {}) const;

    // Throws the operation's error, if it has one.
    void report(const Operation &operation);

    // Waits for the exposed operations, and throws if one failed.
    void check_exposed();
    // Whether the current stream is past its replays of the channel's graphs. Throws if they may
    // have failed.
    bool test_replays();
    // The script has been given a failure of this channel's.
    bool has_reported() const;
    // The script has ended the process group, so its failure no longer bars saving.
    void dismiss_failure();

    void abort();
    // Waits for what is in flight, and leaves the group.
    void close();

    const at::Device device;
    const std::shared_ptr<Notifier> notifier = std::make_shared<Notifier>();

  private:
    struct Lane {
        std::optional<c10::Stream> stream;
        std::deque<std::shared_ptr<Operation>> operations;
    };

    Streams streams_for(LaneId lane, bool aside);
    std::shared_ptr<Operation> post_on_gpu(Plan plan, LaneId lane, bool aside);
    void keep(std::shared_ptr<Operation> operation, LaneId lane);
    void note_failure(const std::shared_ptr<Operation> &operation);
    [[noreturn]] void fail(std::exception_ptr error);

    const std::shared_ptr<Sequencer> sequencer_; // for the CPU
    const pid_t process_;
    std::atomic<bool> reported_{false};
    std::atomic<bool> dismissed_{false};
    std::atomic<bool> in_graph_{false};
    mutable std::mutex mutex_;
    std::shared_ptr<const Route> route_; // until it is closed
    // The latest collective on the lane's stream, until its caller's stream has waited for it; and
    // whether it, or one before it that is as yet unjoined, unpacks. The pointer is only compared.
    const Operation *unjoined_ = nullptr;
    bool unjoined_unpacks_ = false;
    std::map<LaneId, Lane> lanes_;
    std::vector<std::shared_ptr<Operation>> failed_; // the CPU's, whose buffers are still lent
    std::exception_ptr exposed_error_;               // of an operation that has left its lane
};

} // namespace byway_torch
