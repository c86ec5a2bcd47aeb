// Byway's statuses as PyTorch's exceptions.
#pragma once

#include "reserved.hpp"

#include <byway/byway.h>
#include <c10/util/Exception.h>

#include <exception>
#include <string>

namespace byway_torch
{

// It reaches the script through telling(), in failure.hpp.
struct GroupFailure : c10::DistBackendError {
    using DistBackendError::DistBackendError;
};

// For the call that has just failed on this thread.
inline std::exception_ptr exception_for(byway_status status)
{
    c10::SourceLocation here{__func__, __FILE__, __LINE__};
    std::string text = std::string("byway: ") + byway_last_error();
    if (status == BYWAY_ERR_MISMATCH)
        text += explain_mismatch(text);
    if (status == BYWAY_ERR_ARGUMENT)
        return std::make_exception_ptr(c10::ValueError(here, text));
    if (status == BYWAY_ERR_UNSUPPORTED)
        return std::make_exception_ptr(c10::DistBackendError(here, text));
    return std::make_exception_ptr(GroupFailure(here, text));
}

inline void check(byway_status status)
{
    if (status != BYWAY_OK)
        std::rethrow_exception(exception_for(status));
}

inline bool is_done(byway_request request)
{
    bool done = false;
    check(byway_test(request, &done));
    return done;
}

// Without the backtrace.
inline std::string text_of(const std::exception &error)
{
    auto *own = dynamic_cast<const c10::Error *>(&error);
    return own ? own->what_without_backtrace() : error.what();
}

} // namespace byway_torch
