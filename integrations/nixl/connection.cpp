#include "connection.hpp"

#include <algorithm>
#include <future>
#include <pthread.h>
#include <thread>
#include <utility>

namespace byway_nixl
{

namespace
{

// Returns false if some memory has no region.
template <typename RegionOf> bool bind(Side &side, RegionOf region_of)
{
    byway_piece *piece = side.pieces.data();
    for (const Side::Run &run : side.runs) {
        byway_region *region = region_of(run.memory);
        if (!region)
            return false;
        for (size_t i = 0; i < run.count; i++)
            piece++->region = region;
    }
    return true;
}

template <typename Call> byway_status unlocked(std::unique_lock<std::mutex> &lock, Call call)
{
    lock.unlock();
    byway_status status = call();
    lock.lock();
    return status;
}

} // namespace

void Side::add(const std::shared_ptr<Memory> &memory, uintptr_t address, size_t bytes)
{
    if (runs.empty() || runs.back().memory != memory)
        runs.push_back({memory, 0});
    pieces.push_back({nullptr, address - memory->base, bytes});
    runs.back().count++;
}

Connection::Connection(std::shared_ptr<Agent> agent, const byway_address &address,
                       std::string remote)
    : agent_(std::move(agent)), address_(address), remote_(std::move(remote))
{
}

void Connection::post(const std::shared_ptr<Transfer> &transfer,
                      std::optional<std::string> notification)
{
    Lock lock(mutex_);
    transfer->notification = std::move(notification);
    transfer->state = State::RUNNING;
    transfer->lent = {};
    try {
        if (is_closed_)
            fail(*transfer, "that agent was removed after the request was made");
        else if (peer_ && byway_peer_status(peer_) == BYWAY_OK && bind_imports(transfer->remote))
            start(*transfer);
        else
            enqueue(transfer);
    } catch (const std::exception &error) {
        fail(*transfer, error.what());
    }
}

void Connection::notify(const std::string &notification)
{
    auto transfer = std::make_shared<Transfer>();
    transfer->notification = notification;
    transfer->is_detached = true;
    transfer->state = State::RUNNING;
    Lock lock(mutex_);
    enqueue(transfer);
}

State Connection::test(Transfer &transfer)
{
    Lock lock(mutex_);
    if (transfer.handle) {
        bool done = false;
        byway_status status = byway_transfer_test(transfer.handle, &done);
        if (status != BYWAY_OK || done)
            settle(transfer, status);
    }
    return transfer.state;
}

State Connection::cancel(Transfer &transfer)
{
    Lock lock(mutex_);
    stop(transfer);
    lock.unlock();
    return test(transfer);
}

// On a hung GPU each cancel lasts until `stall`, so they must all begin together. The peer's handle
// cannot be freed while the thread may be in a call on it.
void Connection::close()
{
    Lock lock(mutex_);
    is_closed_ = true;
    std::vector<std::future<byway_status>> cancels;
    if (has_thread_) {
        for (Transfer *transfer : started_)
            if (!transfer->is_detached)
                cancels.push_back(std::async(byway_transfer_cancel, transfer->handle));
    } else {
        disconnect();
    }
    cancels.clear();
    std::set<Transfer *> transfers = started_;
    for (const std::shared_ptr<Transfer> &transfer : waiting_)
        transfers.insert(transfer.get());
    for (Transfer *transfer : transfers)
        if (!transfer->is_detached)
            stop(*transfer);
}

void Connection::enqueue(const std::shared_ptr<Transfer> &transfer)
{
    if (!has_thread_) {
        std::thread(&Connection::serve, shared_from_this()).detach();
        has_thread_ = true;
        std::lock_guard counting(agent_->mutex);
        agent_->threads++;
    }
    waiting_.push_back(transfer);
}

// Whenever the mutex is let go, the first transfer may be cancelled, and so leave the queue.
void Connection::serve()
{
    pthread_setname_np(pthread_self(), "byway-nixl");
    Lock lock(mutex_);
    while (!waiting_.empty() && connect(lock) && !waiting_.empty()) {
        std::shared_ptr<Transfer> transfer = waiting_.front();
        try {
            import(transfer->remote, lock);
            if (!std::erase(waiting_, transfer))
                continue;
            bind_imports(transfer->remote);
            start(*transfer);
            if (transfer->is_detached && transfer->handle)
                settle(*transfer,
                       unlocked(lock, [&] { return byway_transfer_wait(transfer->handle); }));
        } catch (const std::exception &error) {
            std::erase(waiting_, transfer);
            if (transfer->state == State::RUNNING && !transfer->handle)
                fail(*transfer, error.what());
        }
    }
    if (is_closed_)
        disconnect();
    has_thread_ = false;
    std::lock_guard counting(agent_->mutex);
    agent_->threads--;
    agent_->thread_ended.notify_all();
}

// A failure is that of all the transfers that wait, lest each wait out a deadline in turn.
bool Connection::connect(Lock &lock)
{
    if (peer_ && byway_peer_status(peer_) == BYWAY_OK)
        return true;
    disconnect();
    byway_peer *peer = nullptr;
    if (unlocked(lock, [&] { return byway_peer_connect(agent_->handle, &address_, &peer); }) ==
        BYWAY_OK) {
        peer_ = peer;
        return true;
    }
    std::string why = byway_last_error();
    for (const std::shared_ptr<Transfer> &transfer : std::exchange(waiting_, {}))
        fail(*transfer, why);
    return false;
}

void Connection::import(const Side &side, Lock &lock)
{
    std::erase_if(imports_, [](const auto &import) {
        return import.first.expired() && byway_region_release(import.second) == BYWAY_OK;
    });
    for (const Side::Run &run : side.runs) {
        if (imports_.contains(run.memory))
            continue;
        const byway_key *key = &run.memory->published.key;
        byway_region *region = nullptr;
        check(unlocked(lock, [&] { return byway_region_import(peer_, key, &region); }));
        imports_[run.memory] = region;
    }
}

// A transfer whose memory stays lent says so itself.
void Connection::disconnect()
{
    byway_peer_disconnect(std::exchange(peer_, nullptr));
    imports_.clear();
}

bool Connection::bind_imports(Side &side)
{
    return bind(side, [&](const auto &memory) {
        auto import = imports_.find(memory);
        return import == imports_.end() ? nullptr : import->second;
    });
}

void Connection::start(Transfer &transfer)
{
    std::lock_guard registered(agent_->mutex);
    if (!bind(transfer.local, [](const auto &memory) { return memory->region; }))
        return fail(transfer, "its memory was deregistered after the request was made");
    byway_list local{transfer.local.pieces.data(), nullptr, nullptr};
    byway_list remote{transfer.remote.pieces.data(), nullptr, nullptr};
    byway_transfer_options options = BYWAY_TRANSFER_OPTIONS_INIT;
    if (transfer.notification) {
        options.notification = transfer.notification->data();
        options.notification_bytes = transfer.notification->size();
    }
    started_.insert(&transfer);
    byway_status status = (transfer.is_put ? byway_put : byway_get)(
        peer_, &local, &remote, transfer.local.pieces.size(), &options, &transfer.handle);
    if (status != BYWAY_OK)
        settle(transfer, status);
}

void Connection::stop(Transfer &transfer)
{
    if (transfer.state != State::RUNNING)
        return;
    if (transfer.handle)
        return settle(transfer, byway_transfer_cancel(transfer.handle));
    transfer.state = State::FAILED;
    std::erase_if(waiting_, [&](const auto &each) { return each.get() == &transfer; });
}

void Connection::settle(Transfer &transfer, byway_status status)
{
    if (status == BYWAY_ERR_LENT) {
        transfer.state = State::LENT;
        return transfer.lent.note();
    }
    transfer.state = status == BYWAY_OK ? State::DONE : State::FAILED;
    if (status != BYWAY_OK && status != BYWAY_ERR_CANCELLED)
        fail(transfer, byway_last_error());
    byway_transfer_free(std::exchange(transfer.handle, nullptr));
    started_.erase(&transfer);
}

void Connection::fail(Transfer &transfer, const std::string &why)
{
    transfer.state = State::FAILED;
    const char *what = transfer.local.pieces.empty() ? "a notification to '"
                       : transfer.is_put             ? "a write to '"
                                                     : "a read from '";
    report(what + remote_ + "' failed: " + why);
}

} // namespace byway_nixl
