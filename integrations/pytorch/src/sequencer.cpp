#include "sequencer.hpp"

#include "poll.hpp"
#include "status.hpp"

#include <algorithm>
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

bool conflicts(const Sequencer::Entry &earlier, const Sequencer::Entry &later)
{
    // A receive may be copied from the matcher's buffer, which Byway does not order.
    bool same_lane = earlier.step.lane() == later.step.lane() && !later.step.receives;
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

Sequencer::Sequencer(byway_group *group, Members members)
    : group_(group), matcher_(group, std::move(members))
{
}

// Byway checks a call when a batch records it. This batch is never posted.
void Sequencer::check_arguments(const Entries &entries) const
{
    byway_batch *batch;
    check(byway_batch_create(&batch));
    std::unique_ptr<byway_batch, void (*)(byway_batch *)> owner(batch, byway_batch_destroy);
    for (const Entry &entry : entries) {
        Site site = host_site(group_, std::max(entry.step.peer, 0), nullptr);
        site.options.batch = batch;
        check(entry.step.post(site));
    }
}

// The reason travels as a hook's veto.
void Sequencer::fail_group(const std::string &reason) const
{
    if (byway_group_status(group_) != BYWAY_OK)
        return;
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

// Also numbers the entry.
void Sequencer::find_conflicts(Entry &entry)
{
    entry.number = ++numbered_;
    for (const auto &[id, lane] : lanes_) {
        auto last = std::find_if(lane.entries.rbegin(), lane.entries.rend(),
                                 [&](const Entry *earlier) { return conflicts(*earlier, entry); });
        if (last != lane.entries.rend())
            entry.after.emplace_back(id, (*last)->number);
    }
}

// An earlier receive that could take this one's message, and that the matcher has yet to see.
Sequencer::Entry *Sequencer::deferred_rival_of(const Entry &entry) const
{
    const Step &step = entry.step;
    for (const auto &[id, lane] : lanes_)
        if (id.receives && id.tag == step.tag && (id.peer == ANY_PEER) != (step.peer == ANY_PEER) &&
            lane.posted < lane.entries.size() && lane.entries[lane.posted]->number < entry.number)
            return lane.entries[lane.posted];
    return nullptr;
}

// The first entry of a lane, if this one cannot be posted before that has ended.
Sequencer::Entry *Sequencer::awaited_by(const Entry &entry) const
{
    for (auto [id, number] : entry.after) {
        auto lane = lanes_.find(id);
        if (lane != lanes_.end() && !lane->second.entries.empty() &&
            lane->second.entries.front()->number <= number)
            return lane->second.entries.front();
    }
    const Entry *rival = entry.step.receives ? deferred_rival_of(entry) : nullptr;
    if (!rival)
        return nullptr;
    Entry *awaited = awaited_by(*rival);
    return awaited ? awaited : lanes_.at(rival->step.lane()).entries.front();
}

void Sequencer::issue(Entry &entry)
{
    const Step &step = entry.step;
    if (step.receives)
        return matcher_.add(entry.receive, step);
    step.pack();
    entry.is_packed = true;
    Site site = host_site(group_, step.peer, &entry.request);
    if (step.peer != NO_PEER) {
        entry.header = {step.tag, step.bytes};
        check(byway_send(group_, &entry.header, sizeof entry.header, step.peer, &site.options,
                         nullptr));
    }
    check(step.post(site));
}

bool Sequencer::try_post(Entry &entry)
{
    if (awaited_by(entry))
        return false;
    issue(entry);
    return true;
}

bool Sequencer::try_end(Entry &entry)
{
    if (entry.error)
        return true;
    if (entry.step.receives ? matcher_.test(entry.receive) : is_done(entry.request)) {
        entry.step.unpack();
        return true;
    }
    const Matcher::Receive &receive = entry.receive;
    if (is_closing_ && entry.step.receives && receive.source == NO_PEER && !receive.awaited_since)
        entry.error = std::make_exception_ptr(c10::DistBackendError(
            {__func__, __FILE__, __LINE__}, "byway: the process group ended before a send came"));
    return entry.error != nullptr;
}

// Whether a step was posted or ended.
bool Sequencer::progress(Lane &lane)
{
    // Later steps would match the wrong calls or read stale data, so any error fails the group.
    auto attempt = [&](bool (Sequencer::*action)(Entry &), Entry &entry) {
        try {
            return (this->*action)(entry);
        } catch (const std::exception &error) {
            entry.error = std::current_exception();
            fail_group(text_of(error));
            return true;
        }
    };
    for (bool moved = false;; moved = true) {
        if (lane.posted < std::min(lane.entries.size(), MAX_POSTED) &&
            attempt(&Sequencer::try_post, *lane.entries[lane.posted])) {
            lane.posted++;
        } else if (lane.posted && attempt(&Sequencer::try_end, *lane.entries.front())) {
            if (lane.entries.front()->step.receives)
                matcher_.remove(lane.entries.front()->receive);
            lane.entries.front()->has_ended = true;
            lane.entries.pop_front();
            lane.posted--;
        } else {
            return moved;
        }
    }
}

// Also forgets the lanes of tags that are no longer in use.
bool Sequencer::progress_all()
{
    for (bool moved = false;; moved = true) {
        bool again = false;
        for (auto &entry : lanes_)
            again |= progress(entry.second);
        if (again)
            continue;
        std::erase_if(
            lanes_, [](const auto &lane) { return lane.first.tag && lane.second.entries.empty(); });
        return moved;
    }
}

// Waits for something without which a lane's first entry cannot end. Its result is read later.
void Sequencer::block_on(Entry *first, std::unique_lock<std::mutex> &lock)
{
    while (Entry *awaited = awaited_by(*first))
        first = awaited;
    Matcher::Receive &receive = first->receive;
    Matcher::Clock::time_point now = Matcher::Clock::now();
    if (first->step.receives && !(receive.step && receive.awaited_since)) {
        receive.awaited_since = now;
    } else {
        auto request = first->step.receives ? matcher_.next_request(receive) : first->request;
        auto waited = now - receive.awaited_since.value_or(now);
        lock.unlock();
        if (request)
            byway_wait(*request);
        else
            pause_after(waited);
        lock.lock();
    }
    progress_all();
}

bool Sequencer::needs_serving() const
{
    return matcher_.has_unmatched() || std::ranges::any_of(lanes_, [](const auto &entry) {
               return entry.second.posted < entry.second.entries.size();
           });
}

// A peer may need a deferred step or a match while the script is elsewhere. This polls, since the
// steps of several lanes wait for different requests. It stays a while for the next receive.
void Sequencer::serve()
{
    constexpr std::chrono::microseconds SHORTEST(50), LONGEST(1000);
    constexpr int IDLE_POLLS = 50;
    auto pause = SHORTEST;
    for (int idle = 0;;) {
        std::this_thread::sleep_for(pause);
        std::lock_guard lock(mutex_);
        idle = needs_serving() ? 0 : idle + 1;
        pause = !idle && progress_all() ? SHORTEST : std::min(2 * pause, LONGEST);
        is_served_ = idle < IDLE_POLLS;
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
        while (lanes_[entry.step.lane()].entries.size() >= MAX_QUEUED)
            block_on(lanes_[entry.step.lane()].entries.front(), lock);

    // Most calls are one collective that nothing holds up. Byway checks that one as it is posted.
    if (entries->size() == 1) {
        Entry &entry = entries->front();
        Lane &lane = lanes_[entry.step.lane()];
        find_conflicts(entry);
        if (entry.after.empty() && entry.step.peer == NO_PEER && lane.posted < MAX_POSTED &&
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
    if (!is_served_ && needs_serving())
        start_serving();
    return entries;
}

bool Sequencer::advance(const Entries &entries, bool blocks)
{
    std::unique_lock lock(mutex_);
    for (const Entry &entry : entries) {
        while (blocks && !entry.has_ended)
            block_on(lanes_.at(entry.step.lane()).entries.front(), lock);
        if (!entry.has_ended && progress(lanes_.at(entry.step.lane())))
            progress_all();
        if (!entry.has_ended)
            return false;
    }
    return true;
}

void Sequencer::begin_closing()
{
    std::lock_guard lock(mutex_);
    is_closing_ = true;
    progress_all();
}

std::optional<int> Sequencer::probe(int64_t tag)
{
    std::lock_guard lock(mutex_);
    return matcher_.probe(tag);
}

} // namespace byway_torch
