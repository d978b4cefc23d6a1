// One aclnn operator: GetWorkspaceSize plans, and the second call launches.
#pragma once

#include "descriptors.h"

namespace aclnn {

struct LaunchSite {
  void* workspace;
  void* stream;
};

template <class... Arguments>
class TwoPhase {
 public:
  TwoPhase(const std::string& name, Loader& operators, Loader& runtime)
      : plan_name_(name + "GetWorkspaceSize"), launch_name_(name), api_(operators, runtime) {
    const auto symbols = operators.find({plan_name_, launch_name_});
    if (!symbols) throw MissingSymbol(name);
    plan_ = reinterpret_cast<Plan*>(symbols->addresses[0]);
    launch_ = reinterpret_cast<Launch*>(symbols->addresses[1]);
  }

  // `prepare(workspace_bytes)` runs between the phases and returns a LaunchSite. It may throw.
  template <class Prepare>
  void operator()(Prepare prepare, const Arguments&... arguments) const {
    // A torch_npu op that failed leaves this flag set, and CANN would then cache our plan under that op's
    // key.
    if (api_.clear_cache_flag) api_.clear_cache_flag();
    run(prepare, describe(api_, arguments)...);
  }

 private:
  using Plan = Status(Passed<Arguments>..., uint64_t* workspace_bytes, aclOpExecutor** executor);
  using Launch = Status(void* workspace, uint64_t workspace_bytes, aclOpExecutor* executor, void* stream);

  template <class Prepare, class... Handles>
  void run(Prepare& prepare, const Handles&... handles) const {
    uint64_t bytes = 0;
    aclOpExecutor* planned = nullptr;
    if (const Status status = plan_(handles.get()..., &bytes, &planned)) api_.fail(plan_name_, status);

    const auto discard = [this](aclOpExecutor* unused) {
      if (api_.destroy_executor) api_.destroy_executor(unused);
    };
    std::unique_ptr<aclOpExecutor, decltype(discard)> executor(planned, discard);
    const LaunchSite site = prepare(bytes);
    // The launch frees the executor, whether it succeeds or fails.
    if (const Status status = launch_(site.workspace, bytes, executor.release(), site.stream))
      api_.fail(launch_name_, status);
  }

  std::string plan_name_, launch_name_;
  Api api_;
  Plan* plan_;
  Launch* launch_;
};

}  // namespace aclnn
