// What PyTorch holds of an operation, and the rules for when a failure is thrown.
#pragma once

#include "channel.hpp"

#include <torch/csrc/distributed/c10d/Work.hpp>

namespace byway_torch
{

// Whether wait() holds the host until a GPU operation has ended.
enum class Blocking {
    NEVER,
    ON_DEFAULT_STREAM, // except in a backward pass
    ALWAYS,
};

extern std::atomic<Blocking> blocking;

class Work : public c10d::Work
{
  public:
    // The profiler sees `title` from here until start().
    Work(int rank, c10d::OpType type, const char *title, Tensors results);
    void start(std::shared_ptr<Channel> channel, Plan plan, LaneId lane, bool aside);

    // Makes this a barrier's work: it ends after `earlier`, and wait() blocks, for `timeout` at
    // most.
    void make_barrier(std::vector<std::shared_ptr<Operation>> earlier,
                      std::chrono::milliseconds timeout);

    bool isCompleted() override;
    bool isSuccess() const override;
    std::exception_ptr exception() const override;
    int sourceRank() const override;
    Tensors result() override;
    void synchronize() override;
    bool wait(std::chrono::milliseconds timeout) override;
    void abort() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

  private:
    c10::Stream current_stream() const;
    bool blocks() const;
    void await(std::chrono::milliseconds timeout);
    void expose();

    const Tensors results_;
    std::shared_ptr<Channel> channel_;
    std::shared_ptr<Operation> operation_;
    bool is_collective_ = false;
    // It is on the caller's stream, and PyTorch has yet to call wait(), as it does straight away.
    std::atomic<bool> follows_post_{false};
    std::vector<std::shared_ptr<Operation>> earlier_;
    std::chrono::milliseconds timeout_ = kNoTimeout;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
};

} // namespace byway_torch
