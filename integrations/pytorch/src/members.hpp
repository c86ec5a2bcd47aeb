// Who is in a process group, or in a pair of its ranks.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

namespace byway_torch
{

using Timeout = std::atomic<std::chrono::milliseconds>;

struct Members {
    int rank;
    std::vector<int> labels;          // each rank's number in the job, for messages
    std::shared_ptr<Timeout> timeout; // the process group's, which a script can change

    int size() const
    {
        return static_cast<int>(labels.size());
    }

    int label() const
    {
        return labels[rank];
    }

    double seconds() const
    {
        return std::chrono::duration<double>(timeout->load()).count();
    }

    // This rank is one of `ranks`.
    Members some(const std::vector<int> &ranks) const
    {
        Members part{0, {}, timeout};
        for (int each : ranks) {
            part.rank = each == rank ? part.size() : part.rank;
            part.labels.push_back(labels.at(each));
        }
        return part;
    }
};

} // namespace byway_torch
