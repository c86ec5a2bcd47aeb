// PyTorch's entry points, each as a plan.
#include "backend.hpp"

namespace byway_torch
{

namespace
{

using c10d::OpType;

template <typename Item> const Item &only(const std::vector<Item> &items)
{
    TORCH_CHECK_VALUE(items.size() == 1, "byway: a rank gives one tensor or one list, not ",
                      items.size());
    return items.front();
}

// Only the root has a list.
Tensors root_list(const Backend::Lists &lists)
{
    return lists.empty() ? Tensors() : only(lists);
}

void check_pairs(const Tensors &outputs, const Tensors &inputs)
{
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "byway: there are ", outputs.size(),
                      " outputs for ", inputs.size(), " inputs");
}

} // namespace

Backend::Handle Backend::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options)
{
    return submit({OpType::ALLREDUCE, "byway:all_reduce", tensors, options.asyncOp},
                  [&](Plan &plan) { plan.all_reduce(only(tensors), options.reduceOp); });
}

Backend::Handle Backend::allreduce_coalesced(Tensors &tensors,
                                             const c10d::AllreduceCoalescedOptions &options)
{
    return submit({OpType::ALLREDUCE_COALESCED, "byway:all_reduce", tensors, options.asyncOp},
                  [&](Plan &plan) {
                      for (const at::Tensor &tensor : tensors)
                          plan.all_reduce(tensor, options.reduceOp);
                  });
}

Backend::Handle Backend::reduce(Tensors &tensors, const c10d::ReduceOptions &options)
{
    return submit({OpType::REDUCE, "byway:reduce", tensors, options.asyncOp}, [&](Plan &plan) {
        plan.reduce(only(tensors), options.reduceOp, options.rootRank);
    });
}

Backend::Handle Backend::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options)
{
    return submit({OpType::BROADCAST, "byway:broadcast", tensors, options.asyncOp},
                  [&](Plan &plan) { plan.broadcast(only(tensors), options.rootRank); });
}

Backend::Handle Backend::allgather(Lists &outputs, Tensors &inputs,
                                   const c10d::AllgatherOptions &options)
{
    return submit({OpType::ALLGATHER, "byway:all_gather", only(outputs), options.asyncOp},
                  [&](Plan &plan) { plan.all_gather(only(outputs), only(inputs)); });
}

Backend::Handle Backend::_allgather_base(at::Tensor &output, at::Tensor &input,
                                         const c10d::AllgatherOptions &options)
{
    return submit({OpType::_ALLGATHER_BASE, "byway:all_gather", {output}, options.asyncOp},
                  [&](Plan &plan) { plan.all_gather(output, input); });
}

// There is a list for each rank, with an output for each input.
Backend::Handle Backend::allgather_coalesced(Lists &outputs, Tensors &inputs,
                                             const c10d::AllgatherOptions &options)
{
    Tensors results;
    for (const Tensors &list : outputs) {
        check_pairs(list, inputs);
        results.insert(results.end(), list.begin(), list.end());
    }
    return submit({OpType::ALLGATHER_COALESCED, "byway:all_gather", results, options.asyncOp},
                  [&](Plan &plan) {
                      for (size_t i = 0; i < inputs.size(); i++) {
                          Tensors by_rank;
                          for (const Tensors &list : outputs)
                              by_rank.push_back(list[i]);
                          plan.all_gather(by_rank, inputs[i]);
                      }
                  });
}

Backend::Handle Backend::allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                         const c10d::AllgatherOptions &options)
{
    return submit({OpType::COALESCED, "byway:all_gather", outputs, options.asyncOp},
                  [&](Plan &plan) {
                      check_pairs(outputs, inputs);
                      for (size_t i = 0; i < inputs.size(); i++)
                          plan.all_gather(outputs[i], inputs[i]);
                  });
}

Backend::Handle Backend::reduce_scatter(Tensors &outputs, Lists &inputs,
                                        const c10d::ReduceScatterOptions &options)
{
    return submit(
        {OpType::REDUCE_SCATTER, "byway:reduce_scatter", outputs, options.asyncOp},
        [&](Plan &plan) { plan.reduce_scatter(only(outputs), only(inputs), options.reduceOp); });
}

Backend::Handle Backend::_reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                              const c10d::ReduceScatterOptions &options)
{
    return submit({OpType::_REDUCE_SCATTER_BASE, "byway:reduce_scatter", {output}, options.asyncOp},
                  [&](Plan &plan) { plan.reduce_scatter(output, input, options.reduceOp); });
}

Backend::Handle Backend::reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                         const c10d::ReduceScatterOptions &options)
{
    return submit({OpType::COALESCED, "byway:reduce_scatter", outputs, options.asyncOp},
                  [&](Plan &plan) {
                      check_pairs(outputs, inputs);
                      for (size_t i = 0; i < inputs.size(); i++)
                          plan.reduce_scatter(outputs[i], inputs[i], options.reduceOp);
                  });
}

Backend::Handle Backend::alltoall_base(at::Tensor &output, at::Tensor &input,
                                       std::vector<int64_t> &output_rows,
                                       std::vector<int64_t> &input_rows,
                                       const c10d::AllToAllOptions &options)
{
    return submit({OpType::ALLTOALL_BASE, "byway:all_to_all", {output}, options.asyncOp},
                  [&](Plan &plan) { plan.all_to_all(output, input, output_rows, input_rows); });
}

Backend::Handle Backend::alltoall(Tensors &outputs, Tensors &inputs,
                                  const c10d::AllToAllOptions &options)
{
    return submit({OpType::ALLTOALL, "byway:all_to_all", outputs, options.asyncOp},
                  [&](Plan &plan) { plan.all_to_all(outputs, inputs); });
}

Backend::Handle Backend::gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options)
{
    Tensors list = root_list(outputs);
    return submit({OpType::GATHER, "byway:gather", list, options.asyncOp},
                  [&](Plan &plan) { plan.gather(list, only(inputs), options.rootRank); });
}

Backend::Handle Backend::gather_into_tensor(at::Tensor &output, at::Tensor &input,
                                            const c10d::GatherOptions &options)
{
    return submit({OpType::GATHER, "byway:gather", {output}, options.asyncOp},
                  [&](Plan &plan) { plan.gather(output, input, options.rootRank); });
}

Backend::Handle Backend::scatter(Tensors &outputs, Lists &inputs,
                                 const c10d::ScatterOptions &options)
{
    return submit({OpType::SCATTER, "byway:scatter", outputs, options.asyncOp}, [&](Plan &plan) {
        plan.scatter(only(outputs), root_list(inputs), options.rootRank);
    });
}

Backend::Handle Backend::send(Tensors &tensors, int peer, int tag)
{
    return submit({OpType::SEND, "byway:send", tensors, true},
                  [&](Plan &plan) { plan.send(only(tensors), peer, tag); });
}

Backend::Handle Backend::recv(Tensors &tensors, int peer, int tag)
{
    return submit({OpType::RECV, "byway:recv", tensors, true},
                  [&](Plan &plan) { plan.receive(only(tensors), peer, tag); });
}

Backend::Handle Backend::recvAnysource(Tensors &tensors, int tag)
{
    return submit({OpType::RECVANYSOURCE, "byway:recvAnySource", tensors, true},
                  [&](Plan &plan) { plan.receive_from_any(only(tensors), tag); });
}

} // namespace byway_torch
