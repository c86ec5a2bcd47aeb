// The backend's own operations. Each has a form that no call of the user's takes, so Byway's check
// of matching calls fails the group if the two ever meet.
#pragma once

#include <byway/byway.h>

#include <string>

namespace byway_torch
{

// A CPU message with a tag follows a header of this size, which holds the tag. So does one that has
// this size itself. Other messages have no header, and cost nothing extra.
constexpr size_t HEADER_BYTES = 1021;

// Before their GPUs join, the ranks all-gather 0 of these. A user's empty all-gather is of bytes.
constexpr byway_type JOIN_TYPE = BYWAY_UINT64;

// What to add to Byway's account of a mismatch, which knows these operations only by their form.
inline std::string explain_mismatch(const std::string &text)
{
    std::string header = std::to_string(HEADER_BYTES);
    if (text.find("has " + header + " bytes") != text.npos ||
        text.find("has " + header + ";") != text.npos)
        return ". On the CPU a tag is sent as " + header +
               " bytes, so check that the send and the receive have the same tag: they match in "
               "posting order";
    if (text.find(std::string("all-gather of 0 ") + byway_type_name(JOIN_TYPE)) != text.npos)
        return ". That all-gather stands for the process group's first CUDA collective or batch, "
               "which every rank must call. To do without that, give the group a `device_id`";
    return "";
}

} // namespace byway_torch
