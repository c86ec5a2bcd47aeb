#include "notifier.hpp"

#include <atomic>
#include <thread>
#include <utility>

namespace byway_torch
{

namespace
{

std::atomic<int> thread_count{0}; // await_all() acquires what the threads did
thread_local bool is_notifying = false;

// Detached, since a task may need Python's lock, and whoever destroys a group may hold it.
void start_thread(std::function<void()> body)
{
    std::shared_ptr<void> counted(nullptr, [](void *) { thread_count--; });
    thread_count++;
    std::thread([counted, body = std::move(body)]() mutable {
        is_notifying = true;
        std::exchange(body, nullptr)();
    }).detach();
}

} // namespace

void Notifier::run(std::function<void()> task, bool in_turn)
{
    // A future's callback may wait for a future of its own, whose turn would never come.
    if (!in_turn || is_notifying)
        return start_thread(std::move(task));
    std::lock_guard lock(mutex_);
    if (!busy_)
        start_thread([self = shared_from_this()] { self->take_turns(); });
    busy_ = true;
    tasks_.push_back(std::move(task));
}

void Notifier::take_turns()
{
    for (;;) {
        std::unique_lock lock(mutex_);
        busy_ = !tasks_.empty();
        if (!busy_)
            return;
        std::function<void()> task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        task();
    }
}

void Notifier::await_all(std::chrono::milliseconds timeout)
{
    auto deadline = std::chrono::steady_clock::now() + timeout;
    while (thread_count > 0 && std::chrono::steady_clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

} // namespace byway_torch
