// One call of Byway's, and the tensors that it reads and writes.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <byway/byway.h>

#include <functional>

namespace byway_torch
{

// Operations of one lane share a stream, and end in order. Other lanes are a peer's sends, or its
// receives.
constexpr int COLLECTIVE_LANE = -1;
constexpr int BATCH_LANE = -2;

inline int transfer_lane(int peer, bool receives)
{
    return 2 * peer + receives;
}

// Where a step is posted.
struct Site {
    byway_group *group;
    bool is_pair; // the group holds only this rank and the step's peer
    byway_op_options options;
    byway_request *request;
};

struct Use {
    at::Tensor tensor;
    at::Tensor packed; // the copy that Byway is given, if it cannot be given the tensor
    bool reads;
    bool writes;

    bool packs() const
    {
        return reads && packed.defined();
    }

    bool unpacks() const
    {
        return writes && packed.defined();
    }
};

using Uses = c10::SmallVector<Use, 2>;

struct Step {
    std::function<byway_status(Site &)> post;
    Uses uses;

    // The rest is for a send or a receive.
    int peer = -1;
    bool receives = false;
    int tag = 0;
    size_t bytes = 0;

    int lane() const
    {
        return peer < 0 ? COLLECTIVE_LANE : transfer_lane(peer, receives);
    }

    void pack() const
    {
        for (const Use &use : uses)
            if (use.packs())
                copy(use.packed, use.tensor);
    }

    void unpack() const
    {
        for (const Use &use : uses)
            if (use.unpacks())
                copy(use.tensor, use.packed);
    }

  private:
    static void copy(const at::Tensor &to, const at::Tensor &from)
    {
        at::AutoDispatchBelowADInplaceOrView unrecorded;
        to.copy_(from);
    }
};

} // namespace byway_torch
