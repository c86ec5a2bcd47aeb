// A failure holds the GPU's streams, and a host that then waits for one is ended. So the host sees
// how each operation ended before it is likely to: in wait(), at the end of the backward pass, or
// failing those in Channel::check_exposed().
#include "work.hpp"

#include "failure.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/engine.h>

#include <algorithm>

namespace byway_torch
{

std::atomic<Blocking> blocking{Blocking::ON_DEFAULT_STREAM};

namespace
{

bool in_backward()
{
    return torch::autograd::get_current_graph_task_id() != -1;
}

// Queued twice, so as to come after the callbacks in which DDP and FSDP enqueue their last work.
void after_backward(std::function<void()> callback)
{
    torch::autograd::Engine::get_default_engine().queue_callback([callback = std::move(callback)] {
        torch::autograd::Engine::get_default_engine().queue_callback(callback);
    });
}

// A barrier fails with the collectives before it, since their outputs are then missing.
std::exception_ptr first_error(const std::vector<std::shared_ptr<Operation>> &operations)
{
    for (const auto &operation : operations)
        if (std::exception_ptr error = operation->error())
            return error;
    return nullptr;
}

} // namespace

Work::Work(int rank, c10d::OpType type, const char *title, Tensors results)
    : c10d::Work(rank, type, title), results_(std::move(results))
{
}

void Work::start(std::shared_ptr<Channel> channel, Plan plan, LaneId lane, bool aside)
{
    channel_ = std::move(channel);
    is_collective_ = lane == COLLECTIVE_LANE;
    operation_ = channel_->post(std::move(plan), lane, aside);
    finish();
    follows_post_ = !aside;
    if (!aside)
        expose();
}

void Work::make_barrier(std::vector<std::shared_ptr<Operation>> earlier,
                        std::chrono::milliseconds timeout)
{
    earlier_ = std::move(earlier);
    timeout_ = timeout;
}

c10::Stream Work::current_stream() const
{
    return c10::impl::VirtualGuardImpl(channel_->device.type()).getStream(channel_->device);
}

bool Work::blocks() const
{
    if (!operation_->streams || opType_ == c10d::OpType::BARRIER || blocking == Blocking::ALWAYS)
        return true;
    return blocking == Blocking::ON_DEFAULT_STREAM && !in_backward() &&
           current_stream() == c10::Stream(c10::Stream::DEFAULT, channel_->device);
}

void Work::expose()
{
    if (!operation_->streams || operation_->exposed.exchange(true) || !in_backward())
        return;
    after_backward([channel = channel_, operation = operation_] {
        operation->wait();
        telling([&] { channel->report(*operation); });
    });
}

void Work::await(std::chrono::milliseconds timeout)
{
    if (timeout <= kNoTimeout)
        operation_->wait();
    else
        TORCH_CHECK_WITH(DistBackendError, operation_->wait_for(timeout), "byway: rank ", rank_,
                         "'s ", c10d::opTypeToString(opType_), " has not ended after ",
                         timeout.count(), " ms, the timeout given for it; it is still in flight");
    for (const auto &operation : earlier_)
        operation->wait();
}

bool Work::wait(std::chrono::milliseconds timeout)
{
    timeout = timeout > kNoTimeout ? timeout : timeout_;
    bool follows_post = follows_post_.exchange(false);
    if (timeout > kNoTimeout || blocks())
        await(timeout);
    bool was_exposed = operation_->exposed && !follows_post;
    synchronize();
    // The script gets this failure before it can use the output.
    if (operation_->error())
        operation_->exposed = was_exposed;
    telling([&] {
        channel_->report(*operation_);
        if (std::exception_ptr error = first_error(earlier_))
            std::rethrow_exception(error);
    });
    return true;
}

void Work::synchronize()
{
    if (operation_->streams)
        channel_->join(*operation_, current_stream());
    expose();
    c10d::Work::synchronize();
}

// A caller may take "completed" for "good" without ever calling wait(). So this exposes the
// operation too, and holds the caller's stream behind one that has failed.
bool Work::isCompleted()
{
    if (!std::all_of(earlier_.begin(), earlier_.end(), std::mem_fn(&Operation::test)) ||
        !(operation_->is_over() || operation_->error()))
        return false;
    if (operation_->streams && operation_->error())
        channel_->join(*operation_, current_stream());
    operation_->exposed = true;
    return true;
}

bool Work::isSuccess() const
{
    return !exception();
}

std::exception_ptr Work::exception() const
{
    operation_->test();
    std::exception_ptr error = operation_->error();
    return error ? error : first_error(earlier_);
}

int Work::sourceRank() const
{
    int source = operation_->source();
    TORCH_CHECK_VALUE(source != NO_PEER, "byway: only a CPU receive that has ended has a source");
    return source;
}

Tensors Work::result()
{
    return results_;
}

void Work::abort()
{
    channel_->abort();
}

// As with NCCL, a GPU operation's future is complete at once, and orders the streams that use it.
c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture()
{
    std::lock_guard lock(mutex_);
    if (future_)
        return future_;
    bool on_stream = operation_->streams && opType_ != c10d::OpType::BARRIER;
    future_ = c10::make_intrusive<c10::ivalue::Future>(
        c10::ListType::ofTensors(),
        on_stream ? std::vector<at::Device>{channel_->device} : std::vector<at::Device>{});
    if (on_stream) {
        expose();
        c10::StreamGuard guard(operation_->streams->own);
        future_->markCompleted(at::IValue(results_));
        return future_;
    }
    channel_->notifier->run(
        [operation = operation_, earlier = earlier_, future = future_, results = results_] {
            for (const auto &each : earlier)
                each->wait();
            operation->wait();
            std::exception_ptr error = operation->error();
            if (error || (error = first_error(earlier)))
                future->setError(error);
            else
                future->markCompleted(at::IValue(results));
        },
        is_collective_);
    return future_;
}

} // namespace byway_torch
