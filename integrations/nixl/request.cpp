#include "request.hpp"

#include <thread>
#include <utility>

namespace byway_nixl
{

Request::Request(bool is_put, std::shared_ptr<Connection> notifier)
    : is_put_(is_put), notifier_{std::move(notifier)}
{
}

Request::~Request()
{
    while (!cancel())
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

Transfer &Request::transfer_on(const std::shared_ptr<Connection> &connection)
{
    for (const Part &part : parts_)
        if (part.connection == connection && part.transfer->local.pieces.size() < BYWAY_PIECES_MAX)
            return *part.transfer;
    parts_.push_back({connection});
    parts_.back().transfer->is_put = is_put_;
    return *parts_.back().transfer;
}

nixl_status_t Request::post(std::optional<std::string> notification)
{
    notifier_.transfer->state = State::DONE;
    unsent_ = std::move(notification);
    for (const Part &part : parts_)
        part.connection->post(part.transfer,
                              parts_.size() == 1 ? std::exchange(unsent_, {}) : std::nullopt);
    return test();
}

nixl_status_t Request::test()
{
    bool is_running = false;
    for (const Part &part : parts_) {
        State state = part.connection->test(*part.transfer);
        if (state == State::FAILED || state == State::LENT)
            return cancel() ? NIXL_ERR_BACKEND : NIXL_IN_PROG;
        is_running |= state == State::RUNNING;
    }
    if (is_running)
        return NIXL_IN_PROG;
    if (unsent_)
        notifier_.connection->post(notifier_.transfer, std::exchange(unsent_, {}));
    State state = notifier_.connection->test(*notifier_.transfer);
    return state == State::DONE     ? NIXL_SUCCESS
           : state == State::FAILED ? NIXL_ERR_BACKEND
                                    : NIXL_IN_PROG;
}

// Whether the memory is free.
bool Request::cancel()
{
    bool is_free = notifier_.connection->cancel(*notifier_.transfer) != State::LENT;
    for (const Part &part : parts_)
        is_free &= part.connection->cancel(*part.transfer) != State::LENT;
    return is_free;
}

} // namespace byway_nixl
