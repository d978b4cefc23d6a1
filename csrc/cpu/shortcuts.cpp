#include "shortcuts.h"

namespace ascend {

void bind_shortcuts(pybind11::module_&) {}

}  // namespace ascend
