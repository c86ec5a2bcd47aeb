// The Byway groups that carry a process group's steps, for one device.
#pragma once

#include <byway/byway.h>

#include <map>
#include <memory>
#include <vector>

namespace byway_torch
{

// Requests die with their group, so whoever may still use one shares it.
using Group = std::shared_ptr<byway_group>;

struct Route {
    Group group; // of all the ranks; a GPU's is null until they have joined
    // By peer, this rank included: the pairs that connected before `group` did. Each goes on
    // carrying all its messages, which therefore match in posting order.
    std::map<int, Group> pairs;

    std::vector<Group> groups() const
    {
        std::vector<Group> all;
        if (group)
            all.push_back(group);
        for (const auto &pair : pairs)
            all.push_back(pair.second);
        return all;
    }
};

} // namespace byway_torch
