// A NIXL request. It is one of Byway's transfers, unless its lists span several GPUs or are longer
// than BYWAY_PIECES_MAX.
#pragma once

#include "connection.hpp"

#include <backend/backend_aux.h>

namespace byway_nixl
{

class Request : public nixlBackendReqH
{
  public:
    // `notifier` is a connection to the same NIXL agent.
    Request(bool is_put, std::shared_ptr<Connection> notifier);

    // Cancels it, and returns once nothing can touch its memory.
    ~Request() override;

    // The transfer that takes the next piece over this connection.
    Transfer &transfer_on(const std::shared_ptr<Connection> &connection);

    // Each reports a failure only once nothing can touch the memory.
    nixl_status_t post(std::optional<std::string> notification);
    nixl_status_t test();

  private:
    struct Part {
        std::shared_ptr<Connection> connection;
        std::shared_ptr<Transfer> transfer = std::make_shared<Transfer>();
    };

    bool cancel();

    const bool is_put_;
    std::vector<Part> parts_;
    // A notification that must follow several parts is sent alone, by the test that finds them
    // done.
    const Part notifier_;
    std::optional<std::string> unsent_;
};

} // namespace byway_nixl
