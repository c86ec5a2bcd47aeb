// Gives a CPU build of PyTorch a "cuda" device on the simulated GPU, with real streams and events.
// Small copies are asynchronous. Every other operator waits for its stream and runs on the CPU.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>

#include <map>
#include <mutex>

extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void **, int);
int cuCtxSetCurrent(void *);
int cuCtxSynchronize();
int cuMemAlloc_v2(void **, size_t);
int cuMemcpyAsync(void *, const void *, size_t, void *);
int cuStreamCreate(void **, unsigned);
int cuStreamQuery(void *);
int cuStreamSynchronize(void *);
int cuStreamWaitEvent(void *, void *, unsigned);
int cuEventCreate(void **, unsigned);
int cuEventRecord(void *, void *);
int cuEventQuery(void *);
int cuEventDestroy_v2(void *);
}

namespace
{

constexpr int NOT_READY = 600;
constexpr int NON_BLOCKING = 1;
constexpr int NO_TIMING = 2;
constexpr size_t SPOILT_BYTES = 1 << 20;
constexpr int64_t FEW_ELEMENTS = 128;
const c10::Device GPU(c10::kCUDA, 0);

thread_local void *current = nullptr;

void enter()
{
    static void *const context = [] {
        void *made = nullptr;
        TORCH_CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&made, 0), "no simulated GPU");
        return made;
    }();
    cuCtxSetCurrent(context);
}

bool is_ready(int result, const char *call)
{
    TORCH_CHECK(!result || result == NOT_READY, call, " gave ", result);
    return !result;
}

#define CALL(call) (enter(), is_ready(call, #call))

c10::Stream stream_of(void *handle)
{
    return c10::Stream(c10::Stream::UNSAFE, GPU, reinterpret_cast<c10::StreamId>(handle));
}

void *handle_of(c10::Stream stream)
{
    return reinterpret_cast<void *>(stream.id());
}

// As PyTorch's does, it gives a freed block to later work on the same stream, without waiting. To
// show a block that was freed too soon, the first such work always spoils it.
class Allocator : public c10::Allocator
{
  public:
    struct Block {
        void *address;
        size_t bytes;
        void *stream;
        bool shared; // with another stream, and so never used again
    };

    c10::DataPtr allocate(size_t bytes) override
    {
        if (!bytes)
            return {nullptr, GPU};
        std::lock_guard lock(mutex_);
        auto *block = new Block{nullptr, bytes, current, false};
        if (auto node = free_.extract({current, bytes}))
            block->address = node.mapped();
        else
            CALL(cuMemAlloc_v2(&block->address, bytes));
        return {block->address, block, release, GPU};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override
    {
        CALL(cuMemcpyAsync(to, from, bytes, current));
    }

  private:
    static void release(void *context)
    {
        std::unique_ptr<Block> block(static_cast<Block *>(context));
        if (block->shared)
            return;
        std::lock_guard lock(mutex_);
        static void *rubbish = nullptr; // new memory is not zero
        if (!rubbish)
            CALL(cuMemAlloc_v2(&rubbish, SPOILT_BYTES));
        CALL(cuMemcpyAsync(block->address, rubbish, std::min(block->bytes, SPOILT_BYTES),
                           block->stream));
        free_.insert({{block->stream, block->bytes}, block->address});
    }

    static inline std::mutex mutex_;
    static inline auto &free_ = *new std::multimap<std::pair<void *, size_t>, void *>;
} allocator;

struct Runtime : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
    c10::Device exchangeDevice(c10::Device) const override
    {
        return GPU;
    }
    c10::Device getDevice() const override
    {
        return GPU;
    }
    c10::Stream getStream(c10::Device) const noexcept override
    {
        return stream_of(current);
    }
    c10::Stream getDefaultStream(c10::Device) const override
    {
        return stream_of(nullptr);
    }
    c10::Stream getNewStream(c10::Device, int) const override
    {
        void *made;
        CALL(cuStreamCreate(&made, NON_BLOCKING));
        return stream_of(made);
    }
    c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override
    {
        return getNewStream(device, 0);
    }
    c10::Stream exchangeStream(c10::Stream stream) const noexcept override
    {
        return stream_of(std::exchange(current, handle_of(stream)));
    }
    void *getStreamNativeHandle(c10::Stream stream) const override
    {
        return handle_of(stream);
    }
    bool queryStream(const c10::Stream &stream) const override
    {
        return CALL(cuStreamQuery(handle_of(stream)));
    }
    void synchronizeStream(const c10::Stream &stream) const override
    {
        CALL(cuStreamSynchronize(handle_of(stream)));
    }
    void synchronizeDevice(c10::DeviceIndex) const override
    {
        CALL(cuCtxSynchronize());
    }
    void record(void **event, const c10::Stream &stream, c10::DeviceIndex,
                c10::EventFlag) const override
    {
        if (!*event)
            CALL(cuEventCreate(event, NO_TIMING));
        CALL(cuEventRecord(*event, handle_of(stream)));
    }
    void block(void *event, const c10::Stream &stream) const override
    {
        CALL(cuStreamWaitEvent(handle_of(stream), event, 0));
    }
    bool queryEvent(void *event) const override
    {
        return CALL(cuEventQuery(event));
    }
    void destroyEvent(void *event, c10::DeviceIndex) const noexcept override
    {
        enter();
        cuEventDestroy_v2(event);
    }
    void recordDataPtrOnStream(const c10::DataPtr &data, const c10::Stream &stream) const override
    {
        if (auto *block = static_cast<Allocator::Block *>(data.get_context()))
            block->shared |= block->stream != handle_of(stream);
    }
};

struct Hooks : at::CUDAHooksInterface {
    void init() const override
    {
    }
    bool hasCUDA() const override
    {
        return true;
    }
    bool hasROCM() const override
    {
        return getenv("TEST_ROCM");
    }
    bool isBuilt() const override
    {
        return true;
    }
    bool isAvailable() const override
    {
        return true;
    }
    bool hasPrimaryContext(c10::DeviceIndex) const override
    {
        return true;
    }
};

void copy_and_wait(void *to, const void *from, size_t bytes)
{
    CALL(cuMemcpyAsync(to, from, bytes, current));
    CALL(cuStreamSynchronize(current));
}

// With the same layout, gaps and all.
at::Tensor on_host(const at::Tensor &tensor)
{
    if (tensor.is_cpu())
        return tensor;
    at::Tensor copy =
        at::detail::empty_strided_cpu(tensor.sizes(), tensor.strides(), tensor.scalar_type());
    copy_and_wait(copy.data_ptr(), tensor.const_data_ptr(), copy.storage().nbytes());
    return copy;
}

void enqueue_copy(const at::Tensor &to, const at::Tensor &from)
{
    if (to.is_contiguous() && from.is_contiguous())
        return allocator.copy_data(to.data_ptr(), from.const_data_ptr(), to.nbytes());
    for (int64_t row = 0; row < to.size(0); row++)
        enqueue_copy(to[row], from[row]);
}

at::Tensor &copy_(at::Tensor &to, const at::Tensor &from, bool)
{
    if (!to.numel())
        return to;
    if (to.device() == from.device() && to.dtype() == from.dtype() && to.sizes() == from.sizes() &&
        (to.numel() <= FEW_ELEMENTS || (to.is_contiguous() && from.is_contiguous()))) {
        enqueue_copy(to, from);
        return to;
    }
    at::Tensor result = on_host(to).copy_(on_host(from));
    if (!to.is_cpu())
        copy_and_wait(to.data_ptr(), result.const_data_ptr(), result.storage().nbytes());
    return to;
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                 std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                 std::optional<at::MemoryFormat> format)
{
    return at::detail::empty_generic(sizes, &allocator, c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                     c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<at::ScalarType> type, std::optional<at::Layout>,
                         std::optional<at::Device>, std::optional<bool>)
{
    return at::detail::empty_strided_generic(sizes, strides, &allocator,
                                             c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                             c10::dtype_or_default(type));
}

// How the fallback returns its results.
at::Tensor copy_from_and_resize(const at::Tensor &from, const at::Tensor &to)
{
    if (to.sizes() != from.sizes()) {
        at::Tensor room = at::empty(from.sizes(), to.options());
        to.unsafeGetTensorImpl()->set_storage_keep_dtype(room.storage());
        to.unsafeGetTensorImpl()->set_sizes_and_strides(room.sizes(), room.strides(), 0);
    }
    return to.copy_(from);
}

void record_stream(at::Tensor &tensor, c10::Stream stream)
{
    Runtime().recordDataPtrOnStream(tensor.storage().data_ptr(), stream);
}

void on_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack)
{
    at::native::cpu_fallback(op, stack, true);
}

} // namespace

// For Python's UntypedStorage.resize_(), with which FSDP frees and regains memory.
extern "C" void resize_storage(c10::StorageImpl *storage, size_t bytes)
{
    storage->set_data_ptr_noswap(allocator.allocate(bytes));
    storage->set_nbytes(bytes);
}

// It takes the place of PyTorch's own, which has answered before any library could register hooks.
const at::CUDAHooksInterface &at::detail::getCUDAHooks()
{
    static const Hooks *const hooks = new Hooks;
    return *hooks;
}

namespace at
{
C10_REGISTER_GUARD_IMPL(CUDA, Runtime)
REGISTER_ALLOCATOR(kCUDA, &allocator)
} // namespace at

TORCH_LIBRARY_IMPL(aten, CUDA, library)
{
    library.impl("empty.memory_format", empty);
    library.impl("empty_strided", empty_strided);
    library.impl("copy_", copy_);
    library.impl("_copy_from_and_resize", copy_from_and_resize);
    library.impl("record_stream", record_stream);
    library.impl("as_strided", at::native::as_strided_tensorimpl);
    library.impl("set_.source_Storage", at::native::set_);
    library.impl("set_.source_Storage_storage_offset", at::native::set_storage_cpu_);
    library.impl("view", at::native::view);
    library.impl("_reshape_alias", at::native::_reshape_alias);
    library.impl("view_as_real", at::native::view_as_real);
    library.impl("view_as_complex", at::native::view_as_complex);
}

TORCH_LIBRARY_IMPL(_, CUDA, library)
{
    library.fallback(torch::CppFunction::makeFromBoxedFunction<on_cpu>());
}
