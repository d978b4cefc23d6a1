// The legacy operators that torch_npu compiles under jit_compile=True, the default on every chip before the A2.
// Here are those behind the torch ops that the package and its tests use there. Any other fails, and names itself.
#include <map>

#include "elements.h"

using namespace elements;

namespace {

using Attributes = std::map<std::string, Ints>;
using Tensors = std::vector<aclTensor>;

struct Buffer {
  char* data;
  size_t bytes;
};

Ints dense_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

Ints values_of(const aclTensor& tensor) {
  Ints values(tensor.numel());
  tensor.load(0, values.size(), values.data());
  return values;
}

aclTensor strided(aclTensor storage, const aclTensor& shape, const aclTensor& strides, const aclTensor& offset) {
  storage.shape = values_of(shape), storage.strides = values_of(strides), storage.offset = offset.at(0);
  return storage;
}

aclTensor view_of(const std::string& name, const Tensors& in, const Ints& shape) {
  if (name == "AsStrided") return strided(in[0], in[1], in[2], in[3]);
  aclTensor view = in[0];
  view.shape = shape;
  const Ints by_dim = values_of(in[1]);
  for (size_t d = 0; d < by_dim.size(); ++d) {
    if (name == "Transpose") view.strides[d] = in[0].strides[by_dim[d]];
    if (name == "Slice") view.offset += by_dim[d] * view.strides[d];
  }
  return view;
}

Work work_of(const std::string& name, const Tensors& in, const aclTensor* out, const Attributes& attributes) {
  static const auto& functions = *new std::map<std::string, Function>{
      {"Add", FUNCTION(a + b)},
      {"Sub", FUNCTION(a - b)},
      {"Mul", FUNCTION(a * b)},
      {"Neg", FUNCTION(-a)},
      {"Log", FUNCTION(std::log(a))},
      {"Less", FUNCTION(a < b)},
      {"LessEqual", FUNCTION(a <= b)},
      {"Greater", FUNCTION(a > b)},
      {"GreaterEqual", FUNCTION(a >= b)},
      {"Equal", FUNCTION(a == b)},
      {"NotEqual", FUNCTION(a != b)},
      {"Select", FUNCTION(a ? b : c)},
      {"SelectV2", FUNCTION(a ? b : c)},
      {"MaskedFill", FUNCTION(b ? c : a)},
      {"Round", FUNCTION(std::nearbyint(a))},
      {"BitwiseAnd", FUNCTION(int64_t(a) & int64_t(b))},
      {"BitwiseXor", FUNCTION(int64_t(a) ^ int64_t(b))},
      {"LogicalAnd", FUNCTION(a && b)},
  };
  if (name.rfind("Select", 0) == 0 && standin::is_310b()) return nullptr;
  if (functions.count(name)) {
    std::vector<Operand> operands;
    for (const aclTensor& each : in) operands.emplace_back(&each);
    return map(out, functions.at(name), operands);
  }
  if (name == "RealDiv") return divide(out, &in[0], &in[1]);
  if (name == "Cast" || name == "Identity" || name == "BroadcastTo") return copy(out, &in[0]);
  if (name == "Fill") return copy(out, &in[1]);
  if (name == "ZerosLike" || name == "OnesLike") return sequence(out, name == "OnesLike", 0);
  if (name == "SoftmaxV2") return by_line(&in[0], attributes.at("axes")[0], out, softmax);
  if (name == "ArgMaxV2") return reduction(&in[0], values_of(in[1]), out, place_of_largest);
  if (name == "ReduceMax") return reduction(&in[0], values_of(in[1]), out, largest);
  if (name == "ReduceSum") return reduction(&in[0], values_of(in[1]), out, sum);
  if (name == "ReduceAll") return reduction(&in[0], values_of(in[1]), out, all_true);
  if (name == "Range") return sequence(out, in[0].at(0), in[2].at(0));
  if (name == "ScatterElements") return both(copy(out, &in[0]), scatter(out, attributes.at("axis")[0], &in[1], &in[2]));
  if (name == "AsStrided" || name == "Transpose" || name == "Slice") {
    const aclTensor from = view_of(name, in, out->shape);
    return copy(out, &from);
  }
  if (name == "ViewCopy") {
    const aclTensor to = strided(*out, in[1], in[2], in[3]), from = strided(in[4], in[5], in[6], in[7]);
    return copy(&to, &from);
  }
  return nullptr;
}

Tensors tensors_of(int count, aclTensor** descriptors, Buffer** buffers) {
  Tensors tensors;
  for (int i = 0; i < count; ++i) {
    tensors.push_back(*descriptors[i]);
    tensors.back().data = buffers[i]->data;
  }
  return tensors;
}

}  // namespace

extern "C" {

aclTensor* aclCreateTensorDesc(int dtype, int rank, const int64_t* sizes, int format) {
  const Ints shape(sizes, sizes + rank);
  return new aclTensor{shape, dense_strides(shape), shape, 0, dtype, format, nullptr};
}
void aclDestroyTensorDesc(aclTensor* descriptor) { delete descriptor; }
Buffer* aclCreateDataBuffer(char* data, size_t bytes) { return new Buffer{data, bytes}; }
int aclDestroyDataBuffer(Buffer* buffer) { return delete buffer, 0; }

Attributes* aclopCreateAttr() { return new Attributes; }
void aclopDestroyAttr(Attributes* attributes) { delete attributes; }
int aclopSetAttrListInt(Attributes* attributes, const char* name, int count, const int64_t* values) {
  return (*attributes)[name].assign(values, values + count), 0;
}
int aclopSetAttrInt(Attributes* attributes, const char* name, int64_t value) {
  return aclopSetAttrListInt(attributes, name, 1, &value);
}

int aclopCompileAndExecute(const char* name, int inputs, aclTensor** input_descriptors, Buffer** input_buffers,
                           int outputs, aclTensor** output_descriptors, Buffer** output_buffers, Attributes* attributes,
                           int, int, const char*, void* stream) {
  const Tensors in = tensors_of(inputs, input_descriptors, input_buffers);
  const Tensors out = tensors_of(outputs, output_descriptors, output_buffers);
  const Work work = outputs ? work_of(name, in, &out[0], attributes ? *attributes : Attributes{}) : nullptr;
  if (!work) return standin::fail(500002, std::string("the stand-in has no legacy operator ") + name);
  standin::log_launch(name, stream, standin::vector_cores(), false, "");
  standin::submit(stream, work);
  return 0;
}
}
