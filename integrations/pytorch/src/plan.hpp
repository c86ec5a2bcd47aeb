// Turns PyTorch's calls into Byway's, with the copies that tensors need before and after.
#pragma once

#include "step.hpp"

#include <torch/csrc/distributed/c10d/Types.hpp>

#include <functional>
#include <optional>
#include <vector>

namespace byway_torch
{

using Tensors = std::vector<at::Tensor>;

// Calls that are posted together. Adding one checks it, and neither reads nor posts anything.
class Plan
{
  public:
    Plan(int rank, int ranks);

    void all_reduce(const at::Tensor &tensor, const c10d::ReduceOp &op);
    void reduce(const at::Tensor &tensor, const c10d::ReduceOp &op, int64_t root);
    void broadcast(const at::Tensor &tensor, int64_t root);
    void all_gather(const at::Tensor &output, const at::Tensor &input);
    void all_gather(const Tensors &outputs, const at::Tensor &input);
    void reduce_scatter(const at::Tensor &output, const at::Tensor &input,
                        const c10d::ReduceOp &op);
    void reduce_scatter(const at::Tensor &output, const Tensors &inputs, const c10d::ReduceOp &op);
    void all_to_all(const at::Tensor &output, const at::Tensor &input,
                    const std::vector<int64_t> &output_rows,
                    const std::vector<int64_t> &input_rows);
    void all_to_all(const Tensors &outputs, const Tensors &inputs);
    void gather(const at::Tensor &output, const at::Tensor &input, int64_t root);
    void gather(const Tensors &outputs, const at::Tensor &input, int64_t root);
    void scatter(const at::Tensor &output, const Tensors &inputs, int64_t root);
    void barrier();
    void join_gpus();
    void send(const at::Tensor &tensor, int peer, int64_t tag);
    void receive(const at::Tensor &tensor, int peer, int64_t tag);
    void receive_from_any(const at::Tensor &tensor, int tag);

    // Whether any of its tensors is so used.
    bool any_use(bool (Use::*is_so)() const) const;

    std::optional<at::Device> device; // of every tensor
    std::vector<Step> steps;
    bool has_collective = false;

  private:
    using Counts = std::vector<size_t>;
    struct Form;
    struct Reduction;

    void admit(const at::Tensor &tensor, const at::Tensor &like);
    void admit_list(const Tensors &tensors, const at::Tensor &like);
    int check_rank(int64_t rank) const;
    void add_use(Use use);
    void *place(const at::Tensor &tensor, Form form, bool reads, bool writes);
    void *place_list(const Tensors &tensors, Form form, bool writes);
    void *source(const at::Tensor &tensor);
    void *target(const at::Tensor &tensor);
    Reduction reduction_of(const at::Tensor &tensor, const c10d::ReduceOp &op);
    Counts split_counts(const at::Tensor &tensor, const std::vector<int64_t> &rows) const;
    void add_all_gather(void *to, const at::Tensor &input);
    void add_gather(void *to, const at::Tensor &input, int root);
    void add_reduce(const void *from, void *to, int64_t numel, const Reduction &how, int root);
    void add_reduce_scatter(const void *from, const at::Tensor &output, const Reduction &how);
    void add_broadcast(const void *from, void *to, const at::Tensor &like, int root);
    void add_uneven(const void *from, Counts sent, void *to, Counts received, at::ScalarType type);
    Step &add_step(std::function<byway_status(Site &)> post);
    void add_collective(std::function<byway_status(Site &)> post);
    void add_transfer(const at::Tensor &tensor, int peer, int64_t tag, bool receives);

    int rank_;
    int ranks_;
    Uses uses_; // of the step that is being added
};

} // namespace byway_torch
