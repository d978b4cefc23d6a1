// The kernels, written once. Each file in simd/ includes this in its own namespace.
// clang-format off
#include "formats.h"
#include "philox.h"
#include "logarithm.h"
#include "fill.h"
#include "race.h"
#include "logits.h"
// clang-format on
