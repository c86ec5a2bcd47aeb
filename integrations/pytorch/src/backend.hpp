// The c10d backend of one process group.
#pragma once

#include "work.hpp"

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace byway_torch
{

// A type of its own, which Python can copy: split_group() does so in PyTorch 2.11.
struct BackendOptions : c10d::Backend::Options {
    using Options::Options;
};

class Backend : public c10d::Backend
{
  public:
    using Handle = c10::intrusive_ptr<c10d::Work>;
    using Lists = std::vector<Tensors>;

    // `group` is the members', without GPUs.
    Backend(Group group, Members members);

    // The channel that all the ranks share for a device. They all call this for a GPU's first use.
    std::shared_ptr<Channel> channel(at::Device device);

    // The survivors' backend, and the rank that each of them had in this one.
    std::pair<c10::intrusive_ptr<Backend>, std::vector<int>> recover();

    const std::string getBackendName() const override;
    c10::intrusive_ptr<Options> getBackendOptions() override;
    void setSequenceNumberForGroup() override;
    uint64_t getSequenceNumberForGroup() override;
    void eagerConnectSingleDevice(at::Device device) override;
    bool supportsSplitting() const override;
    c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store> &store,
                                            const std::vector<int> &ranks,
                                            const c10::intrusive_ptr<Options> &options) override;
    bool supportsShrinking() const override;
    c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t> &excluded, int flags,
                                             const c10::intrusive_ptr<Options> &options) override;
    void setTimeout(std::chrono::milliseconds timeout) override;
    c10d::ErrorType getError() override;
    void abort() override;
    void shutdown() override;

    bool supportsCoalescing() const override;
    void startCoalescing() override;
    Handle endCoalescing() override;

    Handle allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    Handle allreduce_coalesced(Tensors &tensors,
                               const c10d::AllreduceCoalescedOptions &options) override;
    Handle reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
    Handle broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
    Handle allgather(Lists &outputs, Tensors &inputs,
                     const c10d::AllgatherOptions &options) override;
    Handle _allgather_base(at::Tensor &output, at::Tensor &input,
                           const c10d::AllgatherOptions &options) override;
    Handle allgather_coalesced(Lists &outputs, Tensors &inputs,
                               const c10d::AllgatherOptions &options) override;
    Handle allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                           const c10d::AllgatherOptions &options) override;
    Handle reduce_scatter(Tensors &outputs, Lists &inputs,
                          const c10d::ReduceScatterOptions &options) override;
    Handle _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                const c10d::ReduceScatterOptions &options) override;
    Handle reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                           const c10d::ReduceScatterOptions &options) override;
    Handle alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &output_rows,
                         std::vector<int64_t> &input_rows,
                         const c10d::AllToAllOptions &options) override;
    Handle alltoall(Tensors &outputs, Tensors &inputs,
                    const c10d::AllToAllOptions &options) override;
    Handle gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options) override;
    // Overrides in the versions of PyTorch that have it.
    Handle gather_into_tensor(at::Tensor &output, at::Tensor &input,
                              const c10d::GatherOptions &options);
    Handle scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options) override;
    Handle barrier(const c10d::BarrierOptions &options) override;
    void monitoredBarrier(const c10d::BarrierOptions &options, bool) override;
    Handle send(Tensors &tensors, int peer, int tag) override;
    Handle recv(Tensors &tensors, int peer, int tag) override;
    Handle recvAnysource(Tensors &tensors, int tag) override;

  private:
    struct Call {
        c10d::OpType type;
        const char *title;
        Tensors results;
        bool is_async;
    };

    using Derive =
        c10::function_ref<byway_status(byway_group *, const byway_group_options *, byway_group **)>;

    Handle submit(Call call, c10::function_ref<void(Plan &)> fill);
    c10::intrusive_ptr<Work> start(Call call, Plan plan);
    std::shared_ptr<Channel> channel_for(const Plan &plan, bool needs_all);
    std::shared_ptr<Channel> connect(const Plan &plan, bool needs_all);
    std::shared_ptr<Channel> gpu() const;
    std::vector<std::shared_ptr<Channel>> channels() const;
    c10::intrusive_ptr<Backend> succeed(bool aborts, std::chrono::milliseconds timeout,
                                        Derive derive);

    const Members members_;
    const std::shared_ptr<Channel> host_;
    std::atomic<uint64_t> collectives_{0};
    std::atomic<bool> has_met_{false}; // every rank has taken part in a call of the script's
    std::mutex connecting_;
    mutable std::mutex mutex_;
    std::shared_ptr<Channel> gpu_; // from its first use
    std::optional<Plan> coalesced_;
    Tensors coalesced_results_;
    // PyTorch asks for the same split once for each kind of device.
    c10::intrusive_ptr<c10d::Store> last_split_store_;
    c10::weak_intrusive_ptr<c10d::Backend> last_split_{c10::intrusive_ptr<c10d::Backend>()};
};

} // namespace byway_torch
