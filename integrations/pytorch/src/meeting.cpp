#include "meeting.hpp"

#include "status.hpp"
#include "vendor.hpp"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <thread>

namespace byway_torch
{

namespace
{

constexpr double UNNOTICED_SECONDS = 10;
constexpr const char *ID_KEY = "byway/host";

using Bytes = std::vector<uint8_t>;

// The store can outlast the group, and the next group of this name should not find a spent id.
void withdraw_id(c10d::Store &store)
{
    try {
        store.deleteKey(ID_KEY);
    } catch (const std::exception &) {
        // A store need not be able to delete.
    }
}

Group lead(c10d::Store &store, const Members &members)
{
    byway_id id;
    check(byway_id_create(&id));
    store.set(ID_KEY, Bytes(id.bytes, std::end(id.bytes)));
    auto withdraw = c10::make_scope_exit([&] { withdraw_id(store); });
    return create_group(id, members, at::kCPU);
}

byway_id id_in(const Bytes &bytes)
{
    byway_id id;
    TORCH_CHECK_WITH(DistStoreError, bytes.size() == sizeof id.bytes, "byway: the store's key ",
                     ID_KEY, " holds ", bytes.size(), " bytes, which is no id");
    std::ranges::copy(bytes, id.bytes);
    return id;
}

bool await_new_id(c10d::Store &store, const Bytes &old, std::chrono::steady_clock::time_point end)
{
    while (!store.check({ID_KEY}) || store.get(ID_KEY) == old) {
        if (std::chrono::steady_clock::now() > end)
            return false;
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    return true;
}

// A rank 0 that was killed has left its id, and after an elastic restart its successor may be late.
Group join_leader(c10d::Store &store, const Members &members)
{
    auto end = std::chrono::steady_clock::now() + members.timeout->load();
    store.wait({ID_KEY}, *members.timeout);
    for (;;) {
        Bytes bytes = store.get(ID_KEY);
        try {
            return create_group(id_in(bytes), members, at::kCPU);
        } catch (const GroupFailure &failure) {
            if (failure.msg().find("found nobody at the id's address") == std::string::npos)
                throw;
            byway_log(c10::str("rank ", members.label(), " waits for rank ", members.labels[0],
                               " to replace the id in the store, at which nobody answers")
                          .c_str());
            if (!await_new_id(store, bytes, end))
                throw;
        }
    }
}

} // namespace

byway_group_options options_for(const Members &members)
{
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    options.timeouts.connect = members.seconds();
    options.timeouts.operation = members.seconds();
    options.default_timeouts.unnoticed = UNNOTICED_SECONDS;
    options.manual_acknowledge = 1;
    return options;
}

Group create_group(const byway_id &id, const Members &members, at::Device device)
{
    byway_group_options options = options_for(members);
    options.id = &id;
    options.rank = members.rank;
    options.ranks = members.size();
    options.labels = members.labels.data();
    options.gpu = gpu_index(device);
    byway_group *group;
    check(byway_group_create(&options, &group));
    return Group(group, byway_group_destroy);
}

Group meet_at_store(c10d::Store &store, const Members &members)
{
    Group group = members.rank ? join_leader(store, members) : lead(store, members);
    // Nobody goes on to another meeting before the id has been withdrawn. This is the group's
    // first collective on every rank, so it cannot match one of the user's.
    byway_request request;
    check(byway_barrier(group.get(), nullptr, &request));
    check(byway_wait(request));
    return group;
}

} // namespace byway_torch
