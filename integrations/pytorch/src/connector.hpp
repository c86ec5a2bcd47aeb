// Connects a process group's GPUs when a call first needs them: all of them, or some pairs.
//
// Only a rank's own script knows its GPU, so both ranks of a pair must be in such a call. They need
// not be in it for each other: while a rank waits, it also connects with whoever asks. So a ring of
// sends connects, although each rank asks the next. Requests and ids go over the CPU's channel.
#pragma once

#include "channel.hpp"

#include <future>
#include <set>

namespace byway_torch
{

// For one call. If that throws, the process group has failed on every rank.
class Connector
{
  public:
    Connector(std::shared_ptr<Channel> host, Members members, at::Device device, Route route);

    // Each returns the route with the groups that it has gained. Every rank calls the first.
    Route join_all();
    Route pair_with(const std::set<int> &peers);

  private:
    struct Request {
        at::Tensor asks_all; // the peer's flag, as below
        std::shared_ptr<Operation> arrival;
        std::future<Group> group; // once it is being made
    };

    void ask(int peer);
    bool serve();
    std::future<Group> start_group(const std::vector<int> &ranks) const;
    void await_whole(std::future<Group> whole);
    Route finish(c10::function_ref<void()> connect);

    const std::shared_ptr<Channel> host_;
    const Members members_;
    const at::Device device_;
    Route route_;
    std::map<int, Request> requests_; // by peer
    // This rank asks every other, and so has each that it has heard from. If that holds for all,
    // one group takes the place of the pairs.
    bool asks_all_ = false;
};

} // namespace byway_torch
