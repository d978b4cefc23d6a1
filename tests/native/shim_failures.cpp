// Fails each step of a call in turn. The sanitizers and the stand-in's counters see a leak or a double free.
#include <cstdio>
#include <cstdlib>

#include "aclnn/two_phase.h"
#include "cann_standin/standin.h"

namespace {

int calls = 0, failures = 0;

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "call %d: %s\n", calls, what);
  std::exit(1);
}

// `expected` is the function that must be blamed, or empty if the call must succeed.
template <class Call>
void attempt(const std::string& expected, Call call) {
  ++calls;
  std::string blamed;
  try {
    call();
  } catch (const aclnn::CallFailed& failure) {
    blamed = failure.function;
    require(failure.status != 0 && *failure.what(), "a failure without a status or a text");
  } catch (const std::bad_alloc&) {
    blamed = "the workspace";
  }
  failures += !blamed.empty();
  require(blamed == expected, "the wrong outcome");
  require(standin::get("live_descriptors") == 0, "a descriptor leaked");
  require(standin::get("live_executors") == 0, "an executor leaked");
}

}  // namespace

int main(int, char** arguments) {
  using namespace aclnn;
  Loader operators({"no_such_library.so", arguments[1], "libopapi.so"}), runtime({"libascendcl.so"});
  const TwoPhase<TensorList, int64_t, Tensor> stack("aclnnStack", operators, runtime);
  const TwoPhase<Tensor, Ints, bool, Tensor> any("aclnnAny", operators, runtime);

  float input[2] = {1, 2}, stacked[4] = {};
  bool found = false;
  const Tensor in{{2}, {1}, 0, 0, 2, 2, reinterpret_cast<uintptr_t>(input)};
  const Tensor out{{2, 2}, {2, 1}, 0, 0, 2, 4, reinterpret_cast<uintptr_t>(stacked)};
  const Tensor flag{{}, {}, 0, 12, 2, 1, reinterpret_cast<uintptr_t>(&found)};
  std::vector<char> workspace;
  standin::add("workspace_bytes", 100);
  const auto prepare = [&](uint64_t bytes) { return workspace.resize(bytes), LaunchSite{workspace.data(), nullptr}; };
  const auto call_stack = [&] { stack(prepare, {in, in}, 1, out); };
  const auto call_any = [&] { any(prepare, in, {0}, false, flag); };

  // Four descriptors are made, in an order that the compiler chooses. One of them is the list.
  int lists = 0;
  for (int nth = 1; nth <= 4; ++nth) {
    standin::add("fail_create", nth);
    attempt("aclCreateTensor", [&] {
      try {
        call_stack();
      } catch (CallFailed& failure) {
        if (failure.function == "aclCreateTensorList") ++lists, failure.function = "aclCreateTensor";
        throw;
      }
    });
  }
  require(lists == 1, "the list's creation never failed");
  standin::add("fail_create", 2);
  attempt("aclCreateIntArray", call_any);
  standin::add("fail_phase1", 1);
  attempt("aclnnStackGetWorkspaceSize", call_stack);
  attempt("aclnnStackGetWorkspaceSize", [&] { stack(prepare, {in, in}, 5, out); });
  attempt("the workspace", [&] { stack([](uint64_t) -> LaunchSite { throw std::bad_alloc(); }, {in, in}, 1, out); });
  standin::add("fail_phase2", 1);
  attempt("aclnnStack", call_stack);
  standin::add("fail_phase2", 1);
  attempt("aclnnAny", call_any);
  require(stacked[0] == 0 && !found, "a failed call wrote");

  attempt("", call_stack);
  attempt("", call_any);
  attempt("", [&] { any(prepare, in, {}, false, flag); });
  require(stacked[1] == 1 && stacked[2] == 2 && found, "a wrong result");
  std::printf("%d calls, %d failed\n", calls, failures);
}
