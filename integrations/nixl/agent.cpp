#include "agent.hpp"

#include "status.hpp"

#include <utility>

namespace byway_nixl
{

Agent::Agent(const std::string &name, int gpu)
{
    byway_agent_options options = BYWAY_AGENT_OPTIONS_INIT;
    options.name = name.c_str();
    options.gpu = gpu;
    check(byway_agent_create(&options, &handle));
    check(byway_agent_address(handle, &address));
}

// NIXL has deregistered all memory by now, so none can stay lent.
Agent::~Agent()
{
    byway_agent_destroy(handle);
}

Memory::Memory(uintptr_t base, const PublicData &published) : base(base), published(published)
{
}

Memory::Memory(std::shared_ptr<Agent> owner, uintptr_t base, size_t bytes)
    : base(base), agent(std::move(owner))
{
    published.owner = agent->address;
    if (!bytes) // an empty tensor, which no piece will name
        return;
    // NIXL gives no rights, and weights may be mapped read-only.
    void *buffer = reinterpret_cast<void *>(base);
    byway_status status =
        byway_region_register(agent->handle, buffer, bytes, BYWAY_READ | BYWAY_WRITE, &region);
    if (status == BYWAY_ERR_ARGUMENT)
        status = byway_region_register(agent->handle, buffer, bytes, BYWAY_READ, &region);
    check(status);
    check(byway_region_key(region, &published.key));
}

void Memory::withdraw()
{
    std::unique_lock lock(agent->mutex);
    byway_region *own = std::exchange(region, nullptr);
    lock.unlock();
    LentTimer timer;
    while (own && byway_region_withdraw(own, 0) == BYWAY_ERR_LENT)
        timer.note();
}

} // namespace byway_nixl
