// What differs between chips and between releases of CANN.
#pragma once

#include <string>

#include "standin.h"

namespace standin {

inline bool soc_starts_with(const char* prefix) { return soc_name().rfind(prefix, 0) == 0; }

inline bool is_a5() {
  return soc_starts_with("Ascend950") || soc_starts_with("Ascend350") || soc_starts_with("Ascend960");
}

inline bool is_a2() {
  return (soc_starts_with("Ascend910B") && soc_name() != "Ascend910B") || soc_starts_with("Ascend910_93");
}

inline bool is_310p() { return soc_starts_with("Ascend310P"); }
inline bool is_310b() { return soc_starts_with("Ascend310B"); }

// Such as "9.1.0".
std::string cann_version();
// As phase 1 sees them: the limit of the stream that this thread is bound to, or else the device's.
int vector_cores();

}  // namespace standin
