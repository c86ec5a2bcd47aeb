// From one of Byway's agents to another, made at first use and again after it has failed.
//
// Connecting and importing wait for the peer, and a server posts from its main loop. So a transfer
// that needs either is left to a thread, which runs only meanwhile.
#pragma once

#include "agent.hpp"
#include "status.hpp"

#include <deque>
#include <map>
#include <set>
#include <vector>

namespace byway_nixl
{

// One side of a transfer.
struct Side {
    struct Run { // of neighbouring pieces in one region
        std::shared_ptr<const Memory> memory;
        size_t count;
    };

    void add(const std::shared_ptr<Memory> &memory, uintptr_t address, size_t bytes);

    std::vector<byway_piece> pieces; // their regions are filled in at each post
    std::vector<Run> runs;
};

enum class State {
    RUNNING,
    LENT, // has failed, but its memory is not free yet
    FAILED,
    DONE,
};

// It can be posted again once it is FAILED or DONE.
struct Transfer {
    bool is_put = true;
    Side local, remote;

    // The rest is its connection's.
    std::optional<std::string> notification;
    bool is_detached = false; // nobody will test it
    State state = State::DONE;
    byway_transfer *handle = nullptr;
    LentTimer lent;
};

class Connection : public std::enable_shared_from_this<Connection>
{
  public:
    Connection(std::shared_ptr<Agent> agent, const byway_address &address, std::string remote);

    // Each of these logs the cause of a failure.
    void post(const std::shared_ptr<Transfer> &transfer, std::optional<std::string> notification);
    State test(Transfer &transfer);
    State cancel(Transfer &transfer);
    void notify(const std::string &notification); // in order, and without a result

    // Cancels its transfers, and disconnects once the notifications have been sent. It must be
    // called before the connection is destroyed.
    void close();

  private:
    using Lock = std::unique_lock<std::mutex>;

    void enqueue(const std::shared_ptr<Transfer> &transfer);
    void serve();
    bool connect(Lock &lock);
    void import(const Side &side, Lock &lock);
    void disconnect();
    bool bind_imports(Side &side);
    void start(Transfer &transfer);
    void stop(Transfer &transfer);
    void settle(Transfer &transfer, byway_status status);
    void fail(Transfer &transfer, const std::string &why);

    const std::shared_ptr<Agent> agent_;
    const byway_address address_;
    const std::string remote_; // its name in NIXL

    // For what follows, and its transfers. A holder may wait for this connection's GPU work to
    // stop, but not for the peer. While the thread runs, it alone changes the next two.
    std::mutex mutex_;
    byway_peer *peer_ = nullptr;
    std::map<std::weak_ptr<const Memory>, byway_region *, std::owner_less<>> imports_;
    std::deque<std::shared_ptr<Transfer>> waiting_; // for the thread
    std::set<Transfer *> started_;
    bool has_thread_ = false;
    bool is_closed_ = false;
};

} // namespace byway_nixl
