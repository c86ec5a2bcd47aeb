// Makes a group's CPU steps take effect in posting order, as a stream does for a GPU's.
//
// Byway orders the steps of a lane, but knows nothing of other lanes, packed copies or tags. So a
// step is deferred while an earlier one conflicts with it over memory, and a receive until its tag
// has been checked. The later steps of its lane queue behind it. Steps are unpacked in lane order.
#pragma once

#include "region.hpp"
#include "step.hpp"

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace byway_torch
{

// Thread-safe. It owns no tensor, so its thread never needs Python's lock.
class Sequencer : public std::enable_shared_from_this<Sequencer>
{
  public:
    struct Entry {
        explicit Entry(Step &&posted);

        Step step;
        c10::SmallVector<Region, 2> regions;         // one for each use
        std::vector<std::pair<int, uint64_t>> after; // lanes, and how many of each must have ended
        std::vector<char> header;                    // empty until it is posted
        byway_request request{};                     // the header's, and then the step's
        bool is_packed = false;
        bool has_ended = false;
        std::exception_ptr error;
    };
    using Entries = c10::SmallVector<Entry, 1>;

    explicit Sequencer(byway_group *group);

    // The caller keeps the entries and the group until they have ended. A bad call posts nothing.
    std::shared_ptr<Entries> post(std::vector<Step> steps);

    // Whether they have ended, and with them the earlier steps of their lanes.
    bool advance(const Entries &entries, bool blocks);

  private:
    struct Lane {
        std::deque<Entry *> entries;
        size_t posted = 0; // of `entries`; the rest are deferred
        uint64_t ended = 0;
    };

    Site site_for(byway_request *request) const;
    void check_arguments(const Entries &entries) const;
    void fail_group(const std::string &reason) const;
    void find_conflicts(Entry &entry) const;
    const Lane *awaited_by(const Entry &entry) const;
    bool exchange_header(Entry &entry) const;
    void issue(Entry &entry) const;
    bool try_post(Entry &entry) const;
    bool try_end(Entry &entry) const;
    bool progress(Lane &lane);
    bool progress_all();
    void block_on(const Lane &lane, std::unique_lock<std::mutex> &lock);
    bool has_deferred() const;
    void serve();
    void start_serving();

    byway_group *const group_;
    std::mutex mutex_;
    std::map<int, Lane> lanes_;
    bool is_served_ = false; // a thread is posting the deferred steps
};

} // namespace byway_torch
