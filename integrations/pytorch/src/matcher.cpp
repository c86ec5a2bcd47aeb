#include "matcher.hpp"

#include "status.hpp"

#include <algorithm>

namespace byway_torch
{

namespace
{

bool accepts(const Step &step, int source, const Header &header)
{
    return source != NO_PEER && step.tag == header.tag &&
           (step.peer == source || step.peer == ANY_PEER);
}

} // namespace

Matcher::Matcher(byway_group *group, Members members)
    : group_(group), members_(std::move(members)), inboxes_(members_.size())
{
}

void Matcher::check_size(const Receive &receive, int source, const Header &header) const
{
    TORCH_CHECK_WITH(DistBackendError, header.bytes == receive.step->bytes, "byway: rank ",
                     members_.labels[source], " sent ", header.bytes, " bytes with tag ",
                     header.tag, ", but rank ", members_.label(), "'s receive has ",
                     receive.step->bytes);
}

void Matcher::add(Receive &receive, const Step &step)
{
    receive.step = &step;
    // The backend's own receives are made only to be waited for.
    if (step.tag > INT_MAX)
        receive.awaited_since = Clock::now();
    auto found = std::ranges::find_if(unexpected_, [&](const Unexpected &message) {
        return accepts(step, message.source, message.header);
    });
    if (found == unexpected_.end())
        return unmatched_.push_back(&receive);
    check_size(receive, found->source, found->header);
    receive.source = found->source;
    receive.request = found->request;
    receive.buffer = std::move(found->buffer);
    unexpected_.erase(found);
}

void Matcher::remove(Receive &receive)
{
    if (receive.source == NO_PEER)
        unmatched_.remove(&receive);
}

bool Matcher::has_unmatched() const
{
    return !unmatched_.empty();
}

// A post that fails leaves no request, which would count as complete. So it matches nothing.
void Matcher::deliver(int source, const Header &header)
{
    auto found = std::ranges::find_if(
        unmatched_, [&](const Receive *each) { return accepts(*each->step, source, header); });
    if (found != unmatched_.end()) {
        Receive &receive = **found;
        check_size(receive, source, header);
        Site site = host_site(group_, source, &receive.request);
        check(receive.step->post(site));
        receive.source = source;
        unmatched_.erase(found);
        return;
    }
    Unexpected &message = unexpected_.emplace_back(
        Unexpected{NO_PEER, header, {}, std::make_unique_for_overwrite<char[]>(header.bytes)});
    Site site = host_site(group_, source, &message.request);
    check(byway_recv(group_, message.buffer.get(), header.bytes, source, &site.options,
                     site.request));
    message.source = source;
}

// Whether a header has come. Byway cannot take a receive back, so one is posted only if its send is
// there, or if the caller cannot go on without it.
bool Matcher::read_header(int source, bool is_awaited)
{
    Inbox &inbox = inboxes_[source];
    if (!inbox.is_reading) {
        bool posts = is_awaited;
        if (!posts)
            check(byway_peek(group_, source, &posts));
        if (!posts)
            return false;
        Site site = host_site(group_, source, &inbox.request);
        check(byway_recv(group_, &inbox.header, sizeof inbox.header, source, &site.options,
                         site.request));
        inbox.is_reading = true;
    }
    if (!is_done(inbox.request))
        return false;
    inbox.is_reading = false;
    deliver(source, inbox.header);
    return true;
}

void Matcher::read_from_any(const Receive &receive)
{
    for (int i = 0; i < members_.size() && receive.source == NO_PEER; i++) {
        last_source_ = (last_source_ + 1) % members_.size();
        while (receive.source == NO_PEER && read_header(last_source_, false))
            ;
    }
    bool is_late =
        receive.awaited_since && Clock::now() - *receive.awaited_since > members_.timeout->load();
    TORCH_CHECK_WITH(DistBackendError, receive.source != NO_PEER || !is_late, "byway: rank ",
                     members_.label(), " has waited ", members_.seconds(),
                     " s, the process group's timeout, for any rank to send with tag ",
                     receive.step->tag);
}

bool Matcher::test(Receive &receive)
{
    const Step &step = *receive.step;
    if (step.peer == ANY_PEER)
        read_from_any(receive);
    else
        while (receive.source == NO_PEER &&
               read_header(step.peer, receive.awaited_since.has_value()))
            ;
    if (receive.source == NO_PEER || !is_done(receive.request))
        return false;
    if (auto buffer = std::move(receive.buffer))
        std::copy_n(buffer.get(), step.bytes, static_cast<char *>(step.data));
    return true;
}

std::optional<byway_request> Matcher::next_request(const Receive &receive) const
{
    if (receive.source != NO_PEER)
        return receive.request;
    if (receive.step->peer != ANY_PEER)
        return inboxes_[receive.step->peer].request;
    return std::nullopt;
}

std::optional<int> Matcher::probe(int64_t tag)
{
    for (int source = 0; source < members_.size(); source++)
        read_header(source, false);
    for (const Unexpected &message : unexpected_)
        if (message.source != NO_PEER && message.header.tag == tag)
            return message.source;
    return std::nullopt;
}

} // namespace byway_torch
