// One call of Byway's, and the tensors that it reads and writes.
#pragma once

#include "use.hpp"

#include <byway/byway.h>

#include <compare>
#include <functional>

namespace byway_torch
{

constexpr int NO_PEER = -1;
constexpr int ANY_PEER = -2;

// Operations of one lane share a stream, and end in order. Other lanes than these two are a peer's
// sends, or its receives with one tag.
struct LaneId {
    int peer;
    bool receives = false;
    int64_t tag = 0;

    auto operator<=>(const LaneId &) const = default;
};

constexpr LaneId COLLECTIVE_LANE{NO_PEER};
constexpr LaneId BATCH_LANE{ANY_PEER - 1};

// Where a step is posted.
struct Site {
    byway_group *group;
    int peer; // the step's, as `group` numbers it
    byway_op_options options;
    byway_request *request;
};

inline Site host_site(byway_group *group, int peer, byway_request *request)
{
    Site site{group, peer, BYWAY_OP_OPTIONS_INIT, request};
    site.options.host_memory = true;
    return site;
}

struct Step {
    std::function<byway_status(Site &)> post;
    Uses uses;

    // The rest is for a send or a receive.
    int peer = NO_PEER;
    bool receives = false;
    int64_t tag = 0;
    void *data = nullptr;
    size_t bytes = 0;

    LaneId lane() const
    {
        return {peer, receives, receives ? tag : 0};
    }

    void pack() const
    {
        for (const Use &use : uses)
            if (use.packs())
                use.pack();
    }

    void unpack() const
    {
        for (const Use &use : uses)
            if (use.unpacks())
                use.unpack();
    }
};

} // namespace byway_torch
