// The Python module byway_torch._C.
#include "backend.hpp"
#include "failure.hpp"
#include "meeting.hpp"

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

namespace byway_torch
{

namespace
{

// Keeps a tensor's memory registered, and so alive.
class Registration
{
  public:
    Registration(Backend &backend, const at::Tensor &tensor)
    {
        TORCH_CHECK_VALUE(tensor.layout() == at::kStrided &&
                              tensor.is_non_overlapping_and_dense() && tensor.numel(),
                          "byway: a tensor to be registered must be dense, and not empty");
        Group group = backend.channel(tensor.device())->group();
        telling([&] {
            check(byway_memory_register(group.get(), tensor.data_ptr(), tensor.nbytes(), &memory_,
                                        nullptr));
        });
        group_ = group;
        storage_ = tensor.storage();
    }

    Registration(const Registration &) = delete;

    ~Registration()
    {
        close();
    }

    // A group that has been destroyed has withdrawn it already.
    void close()
    {
        if (Group group = std::exchange(group_, {}).lock())
            byway_memory_deregister(memory_, nullptr);
        storage_ = {};
    }

  private:
    std::weak_ptr<byway_group> group_;
    byway_memory *memory_ = nullptr;
    c10::Storage storage_;
};

void check_all()
{
    check_results(Channel::all());
}

// Ranks that leave without a goodbye would be taken for dead.
void leave_all(bool crashed)
{
    auto channels = Channel::all();
    for (const auto &channel : channels)
        for (const auto &operation : channel->in_flight())
            if (crashed && !operation->test())
                channel->abort();
    for (const auto &channel : channels)
        channel->close();
    if (!channels.empty())
        Notifier::await_all(std::chrono::seconds(10));
}

void set_blocking_wait(std::optional<bool> on)
{
    blocking = !on ? Blocking::ON_DEFAULT_STREAM : *on ? Blocking::ALWAYS : Blocking::NEVER;
}

// PyTorch's exceptions keep their Python classes, and other threads run meanwhile.
template <typename Result, typename... Arguments> auto exported(Result (*function)(Arguments...))
{
    return [function](Arguments... arguments) -> Result {
        try {
            pybind11::gil_scoped_release released;
            return function(std::forward<Arguments>(arguments)...);
        } catch (...) {
            torch::translate_exception_to_python(std::current_exception());
            throw pybind11::error_already_set();
        }
    };
}

c10::intrusive_ptr<Backend> create(const c10::intrusive_ptr<c10d::Store> &store, int rank,
                                   const std::vector<int> &labels,
                                   std::chrono::milliseconds timeout)
{
    Members members{rank, labels, std::make_shared<Timeout>(timeout)};
    Group group = telling([&] { return meet_at_store(*store, members); });
    return c10::make_intrusive<Backend>(std::move(group), std::move(members));
}

std::pair<c10::intrusive_ptr<Backend>, std::vector<int>> recover(Backend &backend)
{
    return backend.recover();
}

std::unique_ptr<Registration> register_tensor(Backend &backend, const at::Tensor &tensor)
{
    return std::make_unique<Registration>(backend, tensor);
}

} // namespace

PYBIND11_MODULE(_C, module)
{
    pybind11::module_::import("torch.distributed");
    pybind11::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
        .def_property_readonly("options", &Backend::getBackendOptions)
        // PyTorch calls this on the ranks that a new group leaves out. They have nothing to do.
        .def("perform_nocolor_split", [](const Backend &, const pybind11::object &) {});
    pybind11::class_<BackendOptions, c10d::Backend::Options, c10::intrusive_ptr<BackendOptions>>(
        module, "Options")
        .def("__deepcopy__", [](const BackendOptions &options, const pybind11::object &) {
            return c10::make_intrusive<BackendOptions>(options);
        });
    pybind11::class_<Registration>(module, "Registration").def("close", &Registration::close);
    module.def("create", exported(create));
    module.def("recover", exported(recover));
    module.def("register_tensor", exported(register_tensor));
    module.def("check", exported(check_all));
    module.def("leave", exported(leave_all));
    module.def("set_blocking_wait", set_blocking_wait);
}

} // namespace byway_torch
