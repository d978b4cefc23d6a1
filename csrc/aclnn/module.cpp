// Python bindings, and the signature of each operator.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "two_phase.h"

namespace py = pybind11;

namespace aclnn {
namespace {

// Binds a class called `name`. Its instances are called as `op(device, stream, prepare, arguments)`. Only if the
// plan needs a workspace, `prepare(device, bytes)` returns its owner, its address and the stream again.
template <class... Arguments>
void bind_operator(py::module_& module, const char* name) {
  using Operator = TwoPhase<Arguments...>;
  py::class_<Operator>(module, name)
      .def(py::init([name](Loader& operators, Loader& runtime) { return Operator(name, operators, runtime); }))
      .def("__call__", [](const Operator& op, const py::object& device, uintptr_t stream, const py::object& prepare,
                          const std::tuple<Arguments...>& arguments) {
        py::tuple prepared;  // keeps the workspace until the launch has returned
        py::gil_scoped_release release;
        const auto site = [&](uint64_t bytes) {
          if (bytes == 0) return LaunchSite{nullptr, reinterpret_cast<void*>(stream)};
          py::gil_scoped_acquire acquire;
          prepared = prepare(device, bytes);
          return LaunchSite{reinterpret_cast<void*>(prepared[1].cast<uintptr_t>()),
                            reinterpret_cast<void*>(prepared[2].cast<uintptr_t>())};
        };
        std::apply([&](const Arguments&... each) { op(site, each...); }, arguments);
      });
}

void bind_errors(py::module_& module) {
  py::register_exception<MissingSymbol>(module, "MissingSymbol");
  static const py::handle call_failed = py::exception<CallFailed>(module, "CallFailed").release();
  py::register_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const CallFailed& failure) {
      py::set_error(call_failed, py::make_tuple(failure.function, failure.status, py::bytes(failure.what())));
    }
  });
}

}  // namespace

PYBIND11_MODULE(_aclnn, module) {
  bind_errors(module);
  py::class_<Loader::Library>(module, "Library")
      .def_readonly("name", &Loader::Library::name)
      .def_readonly("error", &Loader::Library::error)
      .def_property_readonly("is_open", [](const Loader::Library& library) { return library.handle != nullptr; });
  py::class_<Loader>(module, "Loader")
      .def(py::init<const std::vector<std::string>&>())
      .def("libraries", &Loader::libraries)
      .def("file_of", [](Loader& loader, const std::vector<std::string>& names) {
        const auto symbols = loader.find(names);
        return symbols ? std::optional(symbols->file) : std::nullopt;
      });
  module.def("soc_name", soc_name);

  // self, seed, offset tensor, offset, lambd
  bind_operator<Tensor, Tensor, Tensor, int64_t, double>(module, "aclnnStatelessExponentialTensor");
  // self, element count, lambd, seed, offset
  bind_operator<Tensor, int64_t, double, int64_t, int64_t>(module, "aclnnSimThreadExponential");
  // self, from, to, seed, offset
  bind_operator<Tensor, double, double, uint64_t, uint64_t>(module, "aclnnInplaceUniform");
  // self, from, to, seed, offset tensor, offset
  bind_operator<Tensor, double, double, Tensor, Tensor, uint64_t>(module, "aclnnInplaceUniformTensor");
  // self, source
  bind_operator<Tensor, Tensor>(module, "aclnnInplaceCopy");
  // tensors, dim, out
  bind_operator<TensorList, int64_t, Tensor>(module, "aclnnStack");
  // self, dims, keepdim, out
  bind_operator<Tensor, Ints, bool, Tensor>(module, "aclnnAny");
}

}  // namespace aclnn
