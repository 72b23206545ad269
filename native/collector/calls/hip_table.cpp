// Records HIP's calls through its dispatch table, which any number of profilers can share.
#include "calls/hip_table.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "calls/hip_arguments.h"
#include "calls/hip_names.h"
#include "calls/hooks.h"
#include "calls/rccl_group.h"
#include "state/activation.h"
#include "state/request.h"

namespace wavespan {
namespace calls {
namespace {

// Profilers call these, not programs.
constexpr std::array<std::string_view, 4> kForTools{
    "hipApiName", "hipKernelNameRef", "hipKernelNameRefByPtr", "hipGetStreamDeviceId"};

std::atomic<bool> hooked{false};

Word record_with_arguments(const Invocation& invocation) {
  state::activate();
  if (!context::wanted(category::kHip)) return invocation.forward();
  const auto& arguments = *static_cast<const HipArguments*>(invocation.hook.detail);
  OpenCall call(invocation.hook.name, arguments.read(invocation));
  rccl_group::launching_on(call.row().stream);
  return invocation.forward();
}

class HipTableService final : public Service {
  void patch_library(const LibraryTables& library) override {
    if (library.name != "hip" || !state::may_need(category::kHip)) return;
    for (const auto& [name, slot] : name_slots(library, kHipNames)) {
      if (std::find(kForTools.begin(), kForTools.end(), name) != kForTools.end()) continue;
      if (const HipArguments* arguments = HipArguments::of(name)) {
        install_hook(slot, name, record_with_arguments, arguments);
      } else {
        install_hook(slot, name, record_call<category::kHip, schema::Api::kHip>);
      }
      hooked = true;
    }
  }
};

}  // namespace

bool hip_table_is_hooked() noexcept { return hooked.load(std::memory_order_relaxed); }

}  // namespace calls

Service& hip_table_service() {
  static calls::HipTableService service;
  return service;
}

}  // namespace wavespan
