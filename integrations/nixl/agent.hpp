// Byway's agents and their memory. A NIXL agent has one for host memory, and one for each GPU.
#pragma once

#include <byway/agent.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

namespace byway_nixl
{

struct Agent {
    Agent(const std::string &name, int gpu);
    ~Agent();

    byway_agent *handle = nullptr;
    byway_address address{};
    std::mutex mutex; // for what follows, and its memory's `region`; no holder waits
    int threads = 0;  // of its connections
    std::condition_variable thread_ended;
};

// What NIXL passes to other agents for a region.
struct PublicData {
    byway_address owner;
    byway_key key;
};

struct Memory {
    Memory(uintptr_t base, const PublicData &published); // another process's
    Memory(std::shared_ptr<Agent> agent, uintptr_t base, size_t bytes);

    // Returns once nothing can touch it. Requests may outlive that, and then fail.
    void withdraw();

    const uintptr_t base;
    PublicData published{};
    const std::shared_ptr<Agent> agent;
    byway_region *region = nullptr;
};

} // namespace byway_nixl
