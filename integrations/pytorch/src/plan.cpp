#include "plan.hpp"

#include "reserved.hpp"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>

namespace byway_torch
{

// One element of a tensor, as Byway's elements.
struct Element {
    byway_type type;
    size_t count;
};

namespace
{

std::optional<byway_type> type_of(at::ScalarType type)
{
    switch (c10::toRealValueType(type)) {
    case at::kChar:
        return BYWAY_INT8;
    case at::kByte:
    case at::kBool:
        return BYWAY_UINT8;
    case at::kInt:
        return BYWAY_INT32;
    case at::kUInt32:
        return BYWAY_UINT32;
    case at::kLong:
        return BYWAY_INT64;
    case at::kUInt64:
        return BYWAY_UINT64;
    case at::kHalf:
        return BYWAY_FLOAT16;
    case at::kBFloat16:
        return BYWAY_BFLOAT16;
    case at::kFloat8_e4m3fn:
        return BYWAY_FLOAT8_E4M3;
    case at::kFloat8_e5m2:
        return BYWAY_FLOAT8_E5M2;
    case at::kFloat:
        return BYWAY_FLOAT32;
    case at::kDouble:
        return BYWAY_FLOAT64;
    default:
        return std::nullopt;
    }
}

// A type that Byway does not know moves as bytes.
Element element_of(at::ScalarType scalar)
{
    byway_type type = type_of(scalar).value_or(BYWAY_UINT8);
    return {type, c10::elementSize(scalar) / byway_type_bytes(type)};
}

byway_reduction reduction_for_bool(c10d::ReduceOp::RedOpType op)
{
    using Op = c10d::ReduceOp;
    if (op == Op::SUM || op == Op::MAX || op == Op::BOR)
        return BYWAY_MAX;
    TORCH_CHECK_VALUE(op == Op::PRODUCT || op == Op::MIN || op == Op::BAND,
                      "byway: bool tensors reduce by SUM, PRODUCT, MIN, MAX, BAND, BOR or BXOR");
    return BYWAY_MIN;
}

byway_reduction reduction_for_numbers(c10d::ReduceOp::RedOpType op)
{
    switch (op) {
    case c10d::ReduceOp::SUM:
        return BYWAY_SUM;
    case c10d::ReduceOp::AVG:
        return BYWAY_AVERAGE;
    case c10d::ReduceOp::PRODUCT:
        return BYWAY_PRODUCT;
    case c10d::ReduceOp::MIN:
        return BYWAY_MIN;
    case c10d::ReduceOp::MAX:
        return BYWAY_MAX;
    case c10d::ReduceOp::PREMUL_SUM:
        return BYWAY_PREMULTIPLIED_SUM;
    default:
        C10_THROW_ERROR(ValueError, "byway: BAND, BOR and BXOR are for integers and bool");
    }
}

// A bool is a bit already, except that a sum must be cut back to one.
std::optional<byway_reduction> reduction_for_bits(at::ScalarType type, c10d::ReduceOp::RedOpType op)
{
    if (op == c10d::ReduceOp::BXOR && c10::isIntegralType(type, true))
        return BYWAY_SUM;
    if (op == c10d::ReduceOp::BAND && c10::isIntegralType(type, false))
        return BYWAY_MIN;
    if (op == c10d::ReduceOp::BOR && c10::isIntegralType(type, false))
        return BYWAY_MAX;
    return std::nullopt;
}

bool all_have(const Tensors &tensors, int64_t numel)
{
    return std::all_of(tensors.begin(), tensors.end(),
                       [&](const at::Tensor &tensor) { return tensor.numel() == numel; });
}

void check_numel(const char *name, const at::Tensor &tensor, int64_t numel)
{
    TORCH_CHECK_VALUE(tensor.numel() == numel, "byway: ", name, " has ", tensor.numel(),
                      " elements, and needs ", numel);
}

} // namespace

// How Byway is given a tensor's elements.
struct Plan::Form {
    at::ScalarType type;
    bool as_bits = false; // as in Use

    // Room for `numel` elements, with the same number of rows for each.
    at::Tensor make_room(const at::Tensor &like, int64_t numel) const
    {
        return as_bits ? at::empty({numel * like.element_size(), CHAR_BIT},
                                   like.options().dtype(at::kByte))
                       : at::empty({numel}, like.options().dtype(type));
    }

    // The part of such room that holds `tensor`, after `before` other elements.
    at::Tensor part_for(const at::Tensor &tensor, const at::Tensor &room, int64_t before) const
    {
        int64_t rows = as_bits ? tensor.element_size() : 1;
        at::Tensor part = room.narrow(0, before * rows, tensor.numel() * rows);
        return as_bits ? part : part.view(tensor.sizes());
    }
};

struct Plan::Reduction {
    Form form;
    Element element;
    byway_reduction op;
    at::Tensor factor;

    const byway_op_options *options(Site &site) const
    {
        site.options.factor = factor.defined() ? factor.const_data_ptr() : nullptr;
        return &site.options;
    }
};

Plan::Plan(int rank, int ranks) : rank_(rank), ranks_(ranks)
{
}

void Plan::admit(const at::Tensor &tensor, const at::Tensor &like)
{
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested() &&
                          !tensor.is_quantized(),
                      "byway: sparse, nested and quantized tensors are not supported");
    TORCH_CHECK_VALUE(!device || *device == tensor.device(), "byway: one call has tensors on ",
                      *device, " and on ", tensor.device());
    TORCH_CHECK_VALUE(tensor.scalar_type() == like.scalar_type(), "byway: one call has tensors of ",
                      like.scalar_type(), " and of ", tensor.scalar_type());
    device = tensor.device();
}

void Plan::admit_list(const Tensors &tensors, const at::Tensor &like)
{
    TORCH_CHECK_VALUE(tensors.size() == size_t(ranks_), "byway: a list has ", tensors.size(),
                      " tensors, and needs one for each of ", ranks_, " ranks");
    for (const at::Tensor &tensor : tensors)
        admit(tensor, like);
}

int Plan::check_rank(int64_t rank) const
{
    TORCH_CHECK_VALUE(rank >= 0 && rank < ranks_, "byway: there is no rank ", rank,
                      " in a group of ", ranks_);
    return static_cast<int>(rank);
}

void Plan::add_use(Use use)
{
    TORCH_CHECK_VALUE(!use.unpacks() || at::has_internal_overlap(use.tensor) != at::MemOverlap::Yes,
                      "byway: an output's elements overlap, as an expanded tensor's do");
    uses_.push_back(std::move(use));
}

// The tensor's elements, in order and in that form: its own memory if that will do.
void *Plan::place(const at::Tensor &tensor, Form form, bool reads, bool writes)
{
    admit(tensor, tensor);
    if (tensor.is_contiguous() && tensor.scalar_type() == form.type && !form.as_bits &&
        !tensor.is_conj() && !tensor.is_neg()) {
        add_use({tensor, {}, reads, writes});
        return writes ? tensor.mutable_data_ptr() : const_cast<void *>(tensor.const_data_ptr());
    }
    at::Tensor room = form.make_room(tensor, tensor.numel());
    add_use({tensor, form.part_for(tensor, room, 0), reads, writes, form.as_bits});
    return room.mutable_data_ptr();
}

// The same for tensors end to end, which are either read or written.
void *Plan::place_list(const Tensors &tensors, Form form, bool writes)
{
    int64_t numel = 0;
    for (const at::Tensor &tensor : tensors)
        numel += tensor.numel();
    at::Tensor room = form.make_room(tensors.front(), numel);
    int64_t before = 0;
    for (const at::Tensor &tensor : tensors) {
        add_use({tensor, form.part_for(tensor, room, before), !writes, writes, form.as_bits});
        before += tensor.numel();
    }
    return room.mutable_data_ptr();
}

void *Plan::source(const at::Tensor &tensor)
{
    return place(tensor, {tensor.scalar_type()}, true, false);
}

void *Plan::target(const at::Tensor &tensor)
{
    return place(tensor, {tensor.scalar_type()}, false, true);
}

Plan::Reduction Plan::reduction_of(const at::Tensor &tensor, const c10d::ReduceOp &op)
{
    at::ScalarType scalar = tensor.scalar_type();
    if (std::optional<byway_reduction> bitwise = reduction_for_bits(scalar, op))
        return {{scalar, true}, {BYWAY_UINT8, c10::elementSize(scalar) * CHAR_BIT}, *bitwise, {}};
    if (scalar == at::kShort || scalar == at::kUInt16)
        scalar = at::kInt;
    TORCH_CHECK_VALUE(type_of(scalar), "byway: tensors of ", scalar, " cannot be reduced");
    Reduction how{{scalar},
                  element_of(scalar),
                  scalar == at::kBool ? reduction_for_bool(op) : reduction_for_numbers(op),
                  {}};
    TORCH_CHECK_VALUE(!c10::isComplexType(scalar) || how.op == BYWAY_SUM ||
                          how.op == BYWAY_AVERAGE || how.op == BYWAY_PREMULTIPLIED_SUM,
                      "byway: complex tensors reduce by SUM, AVG or PREMUL_SUM");
    if (how.op != BYWAY_PREMULTIPLIED_SUM)
        return how;
    auto *given = dynamic_cast<c10d::NCCLPreMulSumSupplement *>(op.supplement_.get());
    TORCH_CHECK_VALUE(given, "byway: PREMUL_SUM needs a factor");
    at::ScalarType real = c10::toRealValueType(scalar);
    const at::Tensor &factor = given->tensor_factor;
    if (!factor.defined()) {
        how.factor = at::scalar_tensor(given->double_factor, real);
    } else if (tensor.is_cpu() && factor.is_cpu()) {
        // Byway reads it during the call, so it is an input that is packed.
        how.factor = at::empty(factor.sizes(), tensor.options().dtype(real));
        add_use({factor, how.factor, true, false});
    } else {
        how.factor = factor.to(factor.is_cpu() ? factor.device() : tensor.device(), real);
    }
    return how;
}

bool Plan::any_use(bool (Use::*is_so)() const) const
{
    return std::any_of(steps.begin(), steps.end(), [&](const Step &step) {
        return std::any_of(step.uses.begin(), step.uses.end(), std::mem_fn(is_so));
    });
}

Step &Plan::add_step(std::function<byway_status(Site &)> post)
{
    Step &step = steps.emplace_back();
    step.post = std::move(post);
    step.uses = std::move(uses_);
    uses_.clear();
    return step;
}

void Plan::add_collective(std::function<byway_status(Site &)> post)
{
    add_step(std::move(post));
    has_collective = true;
}

void Plan::all_reduce(const at::Tensor &tensor, const c10d::ReduceOp &op)
{
    Reduction how = reduction_of(tensor, op);
    void *data = place(tensor, how.form, true, true);
    size_t count = tensor.numel() * how.element.count;
    add_collective([=](Site &site) {
        return byway_all_reduce(site.group, data, data, count, how.element.type, how.op,
                                how.options(site), site.request);
    });
}

void Plan::add_reduce(const void *from, void *to, int64_t numel, const Reduction &how, int root)
{
    add_collective([=](Site &site) {
        return byway_reduce(site.group, from, to, numel * how.element.count, how.element.type,
                            how.op, root, how.options(site), site.request);
    });
}

void Plan::reduce(const at::Tensor &tensor, const c10d::ReduceOp &op, int64_t root)
{
    Reduction how = reduction_of(tensor, op);
    void *data = place(tensor, how.form, true, root == rank_);
    add_reduce(data, data, tensor.numel(), how, check_rank(root));
}

void Plan::add_broadcast(const void *from, void *to, const at::Tensor &like, int root)
{
    Element element = element_of(like.scalar_type());
    size_t count = like.numel() * element.count;
    add_collective([=](Site &site) {
        return byway_broadcast(site.group, from, to, count, element.type, root, &site.options,
                               site.request);
    });
}

void Plan::broadcast(const at::Tensor &tensor, int64_t root)
{
    void *data = root == rank_ ? source(tensor) : target(tensor);
    add_broadcast(data, data, tensor, check_rank(root));
}

void Plan::add_all_gather(void *to, const at::Tensor &input)
{
    const void *from = source(input);
    Element element = element_of(input.scalar_type());
    size_t count = input.numel() * element.count;
    byway_type type = count ? element.type : BYWAY_UINT8; // never JOIN_TYPE
    add_collective([=](Site &site) {
        return byway_all_gather(site.group, from, to, count, type, &site.options, site.request);
    });
}

void Plan::all_gather(const at::Tensor &output, const at::Tensor &input)
{
    admit(output, input);
    check_numel("the all-gather's output", output, input.numel() * ranks_);
    add_all_gather(target(output), input);
}

void Plan::all_gather(const Tensors &outputs, const at::Tensor &input)
{
    admit_list(outputs, input);
    check_numel("this rank's output of the all-gather", outputs[rank_], input.numel());
    if (all_have(outputs, input.numel()))
        return add_all_gather(place_list(outputs, {input.scalar_type()}, true), input);
    for (int root = 0; root < ranks_; root++)
        add_broadcast(root == rank_ ? source(input) : nullptr, target(outputs[root]), outputs[root],
                      root);
}

void Plan::add_reduce_scatter(const void *from, const at::Tensor &output, const Reduction &how)
{
    void *to = place(output, how.form, false, true);
    size_t count = output.numel() * how.element.count;
    add_collective([=](Site &site) {
        return byway_reduce_scatter(site.group, from, to, count, how.element.type, how.op,
                                    how.options(site), site.request);
    });
}

void Plan::reduce_scatter(const at::Tensor &output, const at::Tensor &input,
                          const c10d::ReduceOp &op)
{
    admit(output, input);
    check_numel("the reduce-scatter's input", input, output.numel() * ranks_);
    Reduction how = reduction_of(input, op);
    add_reduce_scatter(place(input, how.form, true, false), output, how);
}

void Plan::reduce_scatter(const at::Tensor &output, const Tensors &inputs, const c10d::ReduceOp &op)
{
    admit_list(inputs, output);
    check_numel("the reduce-scatter's output", output, inputs[rank_].numel());
    Reduction how = reduction_of(output, op);
    if (all_have(inputs, output.numel()))
        return add_reduce_scatter(place_list(inputs, how.form, false), output, how);
    for (int root = 0; root < ranks_; root++)
        add_reduce(place(inputs[root], how.form, true, false),
                   root == rank_ ? place(output, how.form, false, true) : nullptr,
                   inputs[root].numel(), how, root);
}

// The elements for each rank. No rows mean equal shares.
Plan::Counts Plan::split_counts(const at::Tensor &tensor, const std::vector<int64_t> &rows) const
{
    int64_t left = tensor.dim() ? tensor.size(0) : 1;
    if (rows.empty()) {
        TORCH_CHECK_VALUE(left % ranks_ == 0, "byway: ", left, " rows do not divide among ", ranks_,
                          " ranks");
        return Counts(ranks_, tensor.numel() / ranks_);
    }
    int64_t row = left ? tensor.numel() / left : 0;
    Counts counts;
    for (int64_t share : rows) {
        if (share < 0 || share > left)
            break;
        left -= share;
        counts.push_back(share * row);
    }
    TORCH_CHECK_VALUE(!left && counts.size() == rows.size() && rows.size() == size_t(ranks_),
                      "byway: the split sizes ", at::IntArrayRef(rows),
                      " do not share out a tensor of ", tensor.sizes(), " among ", ranks_,
                      " ranks");
    return counts;
}

void Plan::add_uneven(const void *from, Counts sent, void *to, Counts received, at::ScalarType type)
{
    Element element = element_of(type);
    for (int rank = 0; rank < ranks_; rank++) {
        sent[rank] *= element.count;
        received[rank] *= element.count;
    }
    add_collective([=](Site &site) {
        return byway_all_to_all_uneven(site.group, from, sent.data(), nullptr, to, received.data(),
                                       nullptr, element.type, &site.options, site.request);
    });
}

void Plan::all_to_all(const at::Tensor &output, const at::Tensor &input,
                      const std::vector<int64_t> &output_rows,
                      const std::vector<int64_t> &input_rows)
{
    admit(output, input);
    Counts sent = split_counts(input, input_rows);
    Counts received = split_counts(output, output_rows);
    const void *from = source(input);
    void *to = target(output);
    if (!input_rows.empty() || !output_rows.empty())
        return add_uneven(from, std::move(sent), to, std::move(received), input.scalar_type());
    check_numel("the all-to-all's output", output, input.numel());
    Element element = element_of(input.scalar_type());
    size_t count = sent.front() * element.count;
    add_collective([=](Site &site) {
        return byway_all_to_all(site.group, from, to, count, element.type, &site.options,
                                site.request);
    });
}

void Plan::all_to_all(const Tensors &outputs, const Tensors &inputs)
{
    TORCH_CHECK_VALUE(!inputs.empty(), "byway: the all-to-all has no inputs");
    admit_list(inputs, inputs.front());
    admit_list(outputs, inputs.front());
    Counts sent;
    Counts received;
    for (int rank = 0; rank < ranks_; rank++) {
        sent.push_back(inputs[rank].numel());
        received.push_back(outputs[rank].numel());
    }
    at::ScalarType type = inputs.front().scalar_type();
    add_uneven(place_list(inputs, {type}, false), std::move(sent),
               place_list(outputs, {type}, true), std::move(received), type);
}

void Plan::add_gather(void *to, const at::Tensor &input, int root)
{
    const void *from = source(input);
    Element element = element_of(input.scalar_type());
    size_t count = input.numel() * element.count;
    add_collective([=](Site &site) {
        return byway_gather(site.group, from, to, count, element.type, root, &site.options,
                            site.request);
    });
}

void Plan::gather(const at::Tensor &output, const at::Tensor &input, int64_t root)
{
    if (root != rank_)
        return add_gather(nullptr, input, check_rank(root));
    admit(output, input);
    check_numel("the gather's output", output, input.numel() * ranks_);
    add_gather(target(output), input, rank_);
}

void Plan::gather(const Tensors &outputs, const at::Tensor &input, int64_t root)
{
    if (root != rank_)
        return add_gather(nullptr, input, check_rank(root));
    admit_list(outputs, input);
    for (const at::Tensor &output : outputs)
        check_numel("an output of the gather", output, input.numel());
    add_gather(place_list(outputs, {input.scalar_type()}, true), input, rank_);
}

void Plan::scatter(const at::Tensor &output, const Tensors &inputs, int64_t root)
{
    const void *from = nullptr;
    if (check_rank(root) == rank_) {
        admit_list(inputs, output);
        for (const at::Tensor &input : inputs)
            check_numel("an input of the scatter", input, output.numel());
        from = place_list(inputs, {output.scalar_type()}, false);
    }
    void *to = target(output);
    Element element = element_of(output.scalar_type());
    size_t count = output.numel() * element.count;
    add_collective([=](Site &site) {
        return byway_scatter(site.group, from, to, count, element.type, static_cast<int>(root),
                             &site.options, site.request);
    });
}

void Plan::barrier()
{
    add_collective(
        [](Site &site) { return byway_barrier(site.group, &site.options, site.request); });
}

void Plan::join_gpus()
{
    add_collective([](Site &site) {
        return byway_all_gather(site.group, nullptr, nullptr, 0, JOIN_TYPE, &site.options,
                                site.request);
    });
}

void Plan::add_transfer(const at::Tensor &tensor, int peer, int64_t tag, bool receives)
{
    void *data = receives ? target(tensor) : source(tensor);
    if (tag && !tensor.is_cpu()) {
        TORCH_WARN_ONCE("byway: the tags of CUDA tensors are ignored, as they are by NCCL: sends "
                        "and receives match in the order in which they are made");
    }
    size_t bytes = tensor.nbytes();
    byway_type type = element_of(tensor.scalar_type()).type;
    Step &step = add_step([=](Site &site) {
        site.options.type = type;
        return receives
                   ? byway_recv(site.group, data, bytes, site.peer, &site.options, site.request)
                   : byway_send(site.group, data, bytes, site.peer, &site.options, site.request);
    });
    step.peer = peer;
    step.receives = receives;
    step.tag = tensor.is_cpu() ? tag : 0;
    step.data = data;
    step.bytes = bytes;
}

void Plan::send(const at::Tensor &tensor, int peer, int64_t tag)
{
    add_transfer(tensor, check_rank(peer), tag, false);
}

void Plan::receive(const at::Tensor &tensor, int peer, int64_t tag)
{
    add_transfer(tensor, check_rank(peer), tag, true);
}

void Plan::receive_from_any(const at::Tensor &tensor, int tag)
{
    TORCH_CHECK_VALUE(tensor.is_cpu(),
                      "byway: a receive into a CUDA tensor must name its source, as with NCCL");
    add_transfer(tensor, ANY_PEER, tag, true);
}

} // namespace byway_torch
