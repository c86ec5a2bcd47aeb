// A plan that has been posted. It owns the tensors for as long as Byway may touch them.
#pragma once

#include "plan.hpp"
#include "route.hpp"
#include "sequencer.hpp"

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>

namespace byway_torch
{

struct Streams {
    c10::Stream caller;
    c10::Stream own; // on which the operation runs; may be the caller's
};

// Thread-safe. Tensors are let go outside the lock, since that can take Python's.
class Operation
{
  public:
    // Posts a GPU's plan, behind the caller's stream.
    Operation(std::shared_ptr<const Route> route, Plan plan, Streams streams);
    // Posts the CPU's.
    Operation(std::shared_ptr<const Route> route, std::shared_ptr<Sequencer> sequencer, Plan plan);

    // These say whether the operation has ended, well or not, and do not throw.
    bool test();
    void wait();
    bool wait_for(std::chrono::milliseconds timeout);
    std::exception_ptr error() const;
    // The sender, once a lone CPU receive has ended.
    int source() const;

    // It has ended, and so have the copies behind it on its stream.
    bool is_over();

    // Makes a stream wait for the operation.
    void join(const c10::Stream &stream);

    bool is_captured() const;

    const std::optional<Streams> streams;
    // The caller may have gone on to use the results, and nobody has seen whether they are good.
    std::atomic<bool> exposed{false};

  private:
    void post(const Plan &plan);
    void post_on_stream(const Plan &plan);
    bool advance(bool blocks);

    const std::shared_ptr<Sequencer> sequencer_;
    std::vector<byway_request> requests_;
    std::optional<c10::Event> end_;
    mutable std::mutex mutex_;
    std::shared_ptr<const Route> route_;          // until it has ended
    std::shared_ptr<Sequencer::Entries> entries_; // until it has succeeded; the CPU's tensors
    std::vector<Step> held_;                      // a GPU's tensors
    std::exception_ptr error_;
    int source_ = NO_PEER;
};

} // namespace byway_torch
