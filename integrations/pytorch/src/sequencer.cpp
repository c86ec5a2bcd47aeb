#include "sequencer.hpp"

#include "status.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

namespace byway_torch
{

namespace
{

// Byway's posts block once 192 collectives or 1,024 messages of a pair are in flight. Steps are
// posted under the lock, so a lane stays below that.
constexpr size_t MAX_POSTED = 128;
// A caller's post waits while its lane is this long.
constexpr size_t MAX_QUEUED = 1024;

bool has_header(const Step &step)
{
    return step.peer >= 0 && (step.tag || step.bytes == HEADER_BYTES);
}

bool is_done(byway_request request)
{
    bool done = false;
    check(byway_test(request, &done));
    return done;
}

bool conflicts(const Sequencer::Entry &earlier, const Sequencer::Entry &later)
{
    bool same_lane = earlier.step.lane() == later.step.lane();
    for (size_t i = 0; i < earlier.regions.size(); i++) {
        const Use &first = earlier.step.uses[i];
        if (first.packs() && !first.writes && earlier.is_packed)
            continue;
        for (size_t k = 0; k < later.regions.size(); k++) {
            const Use &second = later.step.uses[k];
            bool byway_orders = same_lane && !first.packed.defined() && !second.packed.defined();
            if ((first.writes || second.writes) && !byway_orders &&
                earlier.regions[i].overlaps(later.regions[k]))
                return true;
        }
    }
    return false;
}

} // namespace

Sequencer::Entry::Entry(Step &&posted) : step(std::move(posted))
{
    for (const Use &use : step.uses)
        regions.emplace_back(use.tensor);
}

Sequencer::Sequencer(byway_group *group) : group_(group)
{
}

Site Sequencer::site_for(byway_request *request) const
{
    Site site{group_, false, BYWAY_OP_OPTIONS_INIT, request};
    site.options.host_memory = true;
    return site;
}

// Byway checks a call when a batch records it. This batch is never posted.
void Sequencer::check_arguments(const Entries &entries) const
{
    byway_batch *batch;
    check(byway_batch_create(&batch));
    std::unique_ptr<byway_batch, void (*)(byway_batch *)> owner(batch, byway_batch_destroy);
    for (const Entry &entry : entries) {
        Site site = site_for(nullptr);
        site.options.batch = batch;
        check(entry.step.post(site));
    }
}

// A hook's veto fails the group on every rank, and unlike an abort it tells them why.
void Sequencer::fail_group(const std::string &reason) const
{
    byway_hook_options options = BYWAY_HOOK_OPTIONS_INIT;
    options.name = "pytorch";
    options.context = const_cast<char *>(reason.c_str());
    options.before = [](const byway_call *, void *text) { return static_cast<const char *>(text); };
    byway_hook *hook;
    if (byway_hook_add(group_, &options, &hook) != BYWAY_OK) {
        byway_group_abort(group_);
        return;
    }
    byway_send(group_, nullptr, 0, byway_group_rank(group_), nullptr, nullptr);
    byway_hook_remove(hook);
}

void Sequencer::find_conflicts(Entry &entry) const
{
    for (const auto &[key, lane] : lanes_) {
        size_t count = lane.entries.size();
        while (count && !conflicts(*lane.entries[count - 1], entry))
            count--;
        if (count)
            entry.after.emplace_back(key, lane.ended + count);
    }
}

// A lane in which a step that conflicts with the entry has yet to end.
const Sequencer::Lane *Sequencer::awaited_by(const Entry &entry) const
{
    for (auto [key, count] : entry.after)
        if (const Lane &lane = lanes_.at(key); lane.ended < count)
            return &lane;
    return nullptr;
}

// Whether the message may follow. A receive's buffer never gets a message with another tag.
bool Sequencer::exchange_header(Entry &entry) const
{
    const Step &step = entry.step;
    if (entry.header.empty()) {
        entry.header.resize(HEADER_BYTES);
        char *data = entry.header.data();
        std::memcpy(data, &step.tag, sizeof step.tag);
        Site site = site_for(&entry.request);
        check(step.receives
                  ? byway_recv(group_, data, HEADER_BYTES, step.peer, &site.options, site.request)
                  : byway_send(group_, data, HEADER_BYTES, step.peer, &site.options, site.request));
    }
    if (!step.receives)
        return true;
    if (!is_done(entry.request))
        return false;
    int sent;
    std::memcpy(&sent, entry.header.data(), sizeof sent);
    TORCH_CHECK_WITH(DistBackendError, sent == step.tag, "byway: rank ", step.peer,
                     " sent a message with tag ", sent, ", but rank ", byway_group_rank(group_),
                     "'s receive has tag ", step.tag,
                     ". Sends and receives match in posting order, and their tags must be equal");
    return true;
}

void Sequencer::issue(Entry &entry) const
{
    entry.step.pack();
    entry.is_packed = true;
    Site site = site_for(&entry.request);
    check(entry.step.post(site));
}

bool Sequencer::try_post(Entry &entry) const
{
    if (awaited_by(entry) || (has_header(entry.step) && !exchange_header(entry)))
        return false;
    issue(entry);
    return true;
}

bool Sequencer::try_end(Entry &entry) const
{
    if (entry.error)
        return true;
    if (!is_done(entry.request))
        return false;
    entry.step.unpack();
    return true;
}

// Whether a step was posted or ended.
bool Sequencer::progress(Lane &lane)
{
    // Later steps would match the wrong calls or read stale data, so any error fails the group.
    auto attempt = [&](bool (Sequencer::*action)(Entry &) const, Entry &entry) {
        try {
            return (this->*action)(entry);
        } catch (const std::exception &error) {
            entry.error = std::current_exception();
            auto *own = dynamic_cast<const c10::Error *>(&error);
            if (byway_group_status(group_) == BYWAY_OK)
                fail_group(own ? own->what_without_backtrace() : error.what());
            return true;
        }
    };
    for (bool moved = false;; moved = true) {
        if (lane.posted < std::min(lane.entries.size(), MAX_POSTED) &&
            attempt(&Sequencer::try_post, *lane.entries[lane.posted])) {
            lane.posted++;
        } else if (lane.posted && attempt(&Sequencer::try_end, *lane.entries.front())) {
            lane.entries.front()->has_ended = true;
            lane.entries.pop_front();
            lane.posted--;
            lane.ended++;
        } else {
            return moved;
        }
    }
}

bool Sequencer::progress_all()
{
    for (bool moved = false;; moved = true) {
        bool again = false;
        for (auto &entry : lanes_)
            again |= progress(entry.second);
        if (!again)
            return moved;
    }
}

// Waits for a request without which the lane's first step cannot end. Its result is read later.
void Sequencer::block_on(const Lane &lane, std::unique_lock<std::mutex> &lock)
{
    const Entry *first = lane.entries.front();
    while (const Lane *awaited = awaited_by(*first))
        first = awaited->entries.front();
    byway_request request = first->request;
    lock.unlock();
    byway_wait(request);
    lock.lock();
    progress_all();
}

bool Sequencer::has_deferred() const
{
    return std::any_of(lanes_.begin(), lanes_.end(), [](const auto &entry) {
        return entry.second.posted < entry.second.entries.size();
    });
}

// A peer may need a deferred step while the script is elsewhere. This polls, since the steps of
// several lanes wait for different requests.
void Sequencer::serve()
{
    constexpr std::chrono::microseconds SHORTEST(50), LONGEST(1000);
    for (auto pause = SHORTEST;;) {
        std::this_thread::sleep_for(pause);
        std::lock_guard lock(mutex_);
        pause = progress_all() ? SHORTEST : std::min(2 * pause, LONGEST);
        is_served_ = has_deferred();
        if (!is_served_)
            return;
    }
}

// Not an exception, since the lanes already point to the caller's entries.
void Sequencer::start_serving()
{
    try {
        std::thread([self = shared_from_this()] { self->serve(); }).detach();
        is_served_ = true;
    } catch (const std::system_error &error) {
        fail_group(std::string("cannot start a thread: ") + error.what());
    }
}

std::shared_ptr<Sequencer::Entries> Sequencer::post(std::vector<Step> steps)
{
    // Within a batch, a send reads what its tensor held before the batch's receives.
    if (steps.size() > 1)
        std::stable_partition(steps.begin(), steps.end(),
                              [](const Step &step) { return !step.receives; });
    auto entries = std::make_shared<Entries>();
    entries->reserve(steps.size());
    for (Step &step : steps)
        entries->emplace_back(std::move(step));
    std::unique_lock lock(mutex_);
    for (const Entry &entry : *entries)
        for (const Lane &lane = lanes_[entry.step.lane()]; lane.entries.size() >= MAX_QUEUED;)
            block_on(lane, lock);

    // Most calls are one step that nothing holds up. Byway checks that one as it is posted.
    if (entries->size() == 1) {
        Entry &entry = entries->front();
        Lane &lane = lanes_[entry.step.lane()];
        find_conflicts(entry);
        if (entry.after.empty() && !has_header(entry.step) && lane.posted < MAX_POSTED &&
            lane.posted == lane.entries.size()) {
            issue(entry);
            lane.entries.push_back(&entry);
            lane.posted++;
            return entries;
        }
    }
    check_arguments(*entries);
    for (Entry &entry : *entries) {
        Lane &lane = lanes_[entry.step.lane()];
        if (entries->size() > 1)
            find_conflicts(entry);
        lane.entries.push_back(&entry);
        progress(lane);
    }
    if (has_deferred() && !is_served_)
        start_serving();
    return entries;
}

bool Sequencer::advance(const Entries &entries, bool blocks)
{
    std::unique_lock lock(mutex_);
    for (const Entry &entry : entries) {
        Lane &lane = lanes_.at(entry.step.lane());
        while (blocks && !entry.has_ended)
            block_on(lane, lock);
        if (!entry.has_ended && progress(lane))
            progress_all();
        if (!entry.has_ended)
            return false;
    }
    return true;
}

} // namespace byway_torch
