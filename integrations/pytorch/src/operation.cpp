#include "operation.hpp"

#include "poll.hpp"
#include "status.hpp"
#include "vendor.hpp"

#include <c10/core/StreamGuard.h>

#include <algorithm>

namespace byway_torch
{

namespace
{

void follow(const c10::Stream &follower, const c10::Stream &leader)
{
    if (follower == leader)
        return;
    c10::Event event(leader.device_type());
    event.record(leader);
    event.block(follower);
}

} // namespace

Operation::Operation(std::shared_ptr<const Route> route, Plan plan, Streams where)
    : streams(where), requests_(plan.steps.size()), route_(std::move(route))
{
    post_on_stream(plan);
    // As for any kernel, the allocator gives freed memory only to later work on the same stream.
    if (streams->own != streams->caller)
        held_ = std::move(plan.steps);
}

Operation::Operation(std::shared_ptr<const Route> route, std::shared_ptr<Sequencer> sequencer,
                     Plan plan)
    : sequencer_(std::move(sequencer)), route_(std::move(route)),
      entries_(sequencer_->post(std::move(plan.steps)))
{
}

void Operation::post(const Plan &plan)
{
    byway_op_options options = BYWAY_OP_OPTIONS_INIT;
    options.stream = {gpu_vendor(), streams->own.native_handle()};
    if (plan.steps.size() > 1)
        check(byway_batch_create(&options.batch));
    std::unique_ptr<byway_batch, void (*)(byway_batch *)> batch(options.batch, byway_batch_destroy);
    for (size_t i = 0; i < plan.steps.size(); i++) {
        Site site{route_->group.get(), plan.steps[i].peer, options, &requests_[i]};
        if (auto pair = route_->pairs.find(plan.steps[i].peer); pair != route_->pairs.end()) {
            site.group = pair->second.get();
            site.peer = byway_group_size(site.group) - 1 - byway_group_rank(site.group);
        }
        check(plan.steps[i].post(site));
    }
    if (batch)
        check(byway_batch_post(batch.get()));
}

void Operation::post_on_stream(const Plan &plan)
{
    c10::StreamGuard guard(streams->own);
    follow(streams->own, streams->caller);
    try {
        for (const Step &step : plan.steps)
            step.pack();
        post(plan);
        for (const Step &step : plan.steps)
            step.unpack();
    } catch (...) {
        // Some of the work may be on the stream, and its tensors are about to be freed.
        follow(streams->caller, streams->own);
        throw;
    }
    end_.emplace(streams->own.device_type());
    end_->record(streams->own);
}

bool Operation::is_captured() const
{
    return streams && std::none_of(requests_.begin(), requests_.end(), [](byway_request request) {
               return request.opaque[0] || request.opaque[1];
           });
}

bool Operation::advance(bool blocks)
{
    std::unique_lock lock(mutex_);
    std::shared_ptr<const Route> route = route_;
    std::shared_ptr<Sequencer::Entries> entries = entries_;
    lock.unlock();
    if (!route)
        return true;
    std::exception_ptr error;
    if (entries && !sequencer_->advance(*entries, blocks))
        return false;
    for (size_t i = 0; entries && i < entries->size() && !error; i++)
        error = (*entries)[i].error;
    for (size_t i = 0; i < requests_.size() && !error; i++) {
        bool done = true;
        byway_status status = blocks ? byway_wait(requests_[i]) : byway_test(requests_[i], &done);
        if (status != BYWAY_OK)
            error = exception_for(status);
        else if (!done)
            return false;
    }
    std::lock_guard ending(mutex_);
    if (std::exchange(route_, nullptr))
        error_ = error;
    if (entries && entries->size() == 1)
        source_ = entries->front().receive.source;
    if (!error_)
        entries_ = nullptr;
    return true;
}

bool Operation::test()
{
    return advance(false);
}

void Operation::wait()
{
    advance(true);
}

bool Operation::wait_for(std::chrono::milliseconds timeout)
{
    return poll_until([this] { return test(); }, timeout);
}

std::exception_ptr Operation::error() const
{
    std::lock_guard lock(mutex_);
    return error_;
}

int Operation::source() const
{
    std::lock_guard lock(mutex_);
    return source_;
}

bool Operation::is_over()
{
    return test() && (!end_ || is_captured() || end_->query());
}

void Operation::join(const c10::Stream &stream)
{
    if (stream != streams->own)
        end_->block(stream);
    if (stream != streams->caller)
        return;
    // Keeping the tensors any longer would pin memory for as far as the host runs ahead.
    std::vector<Step> held;
    std::lock_guard lock(mutex_);
    held.swap(held_);
}

} // namespace byway_torch
