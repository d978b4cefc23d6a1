// Calls that serve ordinary CPU tensors without Python.
#pragma once

#include <pybind11/pybind11.h>

namespace ascend {

void bind_shortcuts(pybind11::module_& module);

}  // namespace ascend
