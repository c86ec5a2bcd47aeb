// Makes a group's CPU steps take effect in posting order, as a stream does for a GPU's.
//
// Byway orders the steps of a lane, but knows nothing of other lanes or packed copies. So a step is
// deferred while an earlier one conflicts with it over memory, and the later steps of its lane
// queue behind it. Steps are unpacked in lane order.
#pragma once

#include "matcher.hpp"
#include "region.hpp"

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
        c10::SmallVector<Region, 2> regions;            // one for each use
        uint64_t number = 0;                            // in posting order
        std::vector<std::pair<LaneId, uint64_t>> after; // the entries that must have ended
        Header header{};                                // a send's
        Matcher::Receive receive;
        byway_request request{}; // unless it is a receive
        bool is_packed = false;
        bool has_ended = false;
        std::exception_ptr error;
    };
    using Entries = c10::SmallVector<Entry, 1>;

    Sequencer(byway_group *group, Members members);

    // The caller keeps the entries and the group until they have ended. A bad call posts nothing.
    std::shared_ptr<Entries> post(std::vector<Step> steps);

    // Whether they have ended, and with them the earlier steps of their lanes.
    bool advance(const Entries &entries, bool blocks);

    // As with Gloo, receives that have no send and that nobody waits for now end, with an error.
    void begin_closing();

    // As Matcher::probe().
    std::optional<int> probe(int64_t tag);

    // Unlike an abort, this tells every rank why. A group that has failed keeps its cause.
    void fail_group(const std::string &reason) const;

  private:
    struct Lane {
        std::deque<Entry *> entries;
        size_t posted = 0; // of `entries`; the rest are deferred
    };

    void check_arguments(const Entries &entries) const;
    void find_conflicts(Entry &entry);
    Entry *deferred_rival_of(const Entry &entry) const;
    Entry *awaited_by(const Entry &entry) const;
    void issue(Entry &entry);
    bool try_post(Entry &entry);
    bool try_end(Entry &entry);
    bool progress(Lane &lane);
    bool progress_all();
    void block_on(Entry *first, std::unique_lock<std::mutex> &lock);
    bool needs_serving() const;
    void serve();
    void start_serving();

    byway_group *const group_;
    std::mutex mutex_;
    Matcher matcher_;
    std::map<LaneId, Lane> lanes_;
    uint64_t numbered_ = 0;
    bool is_closing_ = false;
    bool is_served_ = false; // a thread posts the deferred steps, and matches the receives
};

} // namespace byway_torch
