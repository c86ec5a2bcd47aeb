// Matches a group's CPU messages to receives by source and tag, as Gloo does.
//
// Byway matches in posting order, so each message follows a header with its tag. A header is read
// only for a receive that could match it. If that receive wants another tag, the message is
// unexpected, and waits in a buffer. Any other goes straight to its tensor.
#pragma once

#include "members.hpp"
#include "step.hpp"

#include <list>
#include <optional>

namespace byway_torch
{

struct Header {
    int64_t tag;
    uint64_t bytes;
};

// Not thread-safe. After a call has thrown, the caller fails the group.
class Matcher
{
  public:
    using Clock = std::chrono::steady_clock;

    struct Receive {
        const Step *step = nullptr;
        // As with Gloo, a receive has no deadline until somebody blocks on it.
        std::optional<Clock::time_point> awaited_since;
        int source = NO_PEER; // once it is matched
        byway_request request{};
        std::unique_ptr<char[]> buffer; // if its message was unexpected
    };

    Matcher(byway_group *group, Members members);

    // The receive stays where it is until it has been removed.
    void add(Receive &receive, const Step &step);
    void remove(Receive &receive);
    bool has_unmatched() const;

    // Whether the step's data is there.
    bool test(Receive &receive);
    // What an awaited receive waits for next. One from any source has to be polled instead.
    std::optional<byway_request> next_request(const Receive &receive) const;

    // A rank that has sent a message with this tag, for which there is no receive.
    std::optional<int> probe(int64_t tag);

  private:
    struct Inbox {
        Header header;
        byway_request request;
        bool is_reading;
    };

    struct Unexpected {
        int source;
        Header header;
        byway_request request;
        std::unique_ptr<char[]> buffer;
    };

    void check_size(const Receive &receive, int source, const Header &header) const;
    void deliver(int source, const Header &header);
    bool read_header(int source, bool is_awaited);
    void read_from_any(const Receive &receive);

    byway_group *const group_;
    const Members members_;
    std::vector<Inbox> inboxes_; // by source
    int last_source_ = 0;        // so that a receive from any source starves no rank
    std::list<Receive *> unmatched_;
    std::list<Unexpected> unexpected_;
};

} // namespace byway_torch
