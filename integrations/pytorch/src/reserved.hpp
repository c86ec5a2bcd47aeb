// The backend's own operations. Each has a form that no call of the user's takes.
#pragma once

#include <byway/byway.h>

#include <climits>
#include <string>

namespace byway_torch
{

// A user's tag is an int.
enum : int64_t {
    CONNECT_TAG = int64_t{INT_MAX} + 1,
    ID_TAG,
    BARRIER_TAG,
};

// Before their GPUs join, the ranks all-gather 0 of these. A user's empty all-gather is of bytes,
// so Byway's check of matching calls fails the group if the two ever meet.
constexpr byway_type JOIN_TYPE = BYWAY_UINT64;

// What to add to Byway's account of a mismatch, which knows that operation only by its form.
inline std::string explain_mismatch(const std::string &text)
{
    if (text.find(std::string("all-gather of 0 ") + byway_type_name(JOIN_TYPE)) != text.npos)
        return ". That all-gather stands for the process group's first CUDA collective or batch, "
               "which every rank must call. To do without that, give the group a `device_id`";
    return "";
}

} // namespace byway_torch
