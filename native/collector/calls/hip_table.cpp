// Records HIP's calls through its dispatch table, which any number of profilers can share.
#include "calls/hip_table.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "calls/hip_arguments.h"
#include "calls/hip_names.h"
#include "calls/hooks.h"
#include "calls/rccl_group.h"
#include "calls/streams.h"
#include "calls/table_search.h"
#include "state/activation.h"
#include "state/request.h"

namespace wavespan {
namespace calls {
namespace {

// Profilers call these, not programs.
constexpr std::array<std::string_view, 4> kForTools{
    "hipApiName", "hipKernelNameRef", "hipKernelNameRefByPtr", "hipGetStreamDeviceId"};

// They give a text or a structure, or report on an earlier call.
constexpr std::array<std::string_view, 6> kWithoutOwnStatus{
    "hipGetErrorName", "hipGetErrorString",  "hipCreateChannelDesc",
    "hipGetLastError", "hipExtGetLastError", "hipPeekAtLastError"};

std::atomic<bool> hooked{false};

Word record_with_arguments(const Invocation& invocation) {
  state::activate();
  const auto& arguments = *static_cast<const HipArguments*>(invocation.hook.detail);
  if (!context::wanted(category::kHip)) {
    if (arguments.bears_on_later_calls()) arguments.skip(invocation);
    return invocation.forward();
  }
  OpenCall call(invocation.hook.name, arguments.read(invocation));
  arguments.describe_work(invocation, call.row());
  rccl_group::launching_on(call.row().stream);
  return invocation.forward(call);
}

// The same for the calls that programs make most.
Word record_with_stream(const Invocation& invocation) {
  state::activate();
  if (!context::wanted(category::kHip)) return invocation.forward();
  const auto& arguments = *static_cast<const HipArguments*>(invocation.hook.detail);
  const std::uint32_t stream = stream_id(arguments.stream_handle(invocation));
  OpenCall call(invocation.hook.name, call_to(schema::Api::kHip, stream));
  rccl_group::launching_on(stream);
  return invocation.forward(call);
}

Returns hip_returns(std::string_view name) {
  constexpr std::int32_t kNotReady = 600;
  if (name == "hipEventQuery" || name == "hipStreamQuery" || name == "hipStreamQuery_spt") {
    return {true, {kNotReady}};
  }
  return {std::count(kWithoutOwnStatus.begin(), kWithoutOwnStatus.end(), name) == 0};
}

void hook_hip_table(void* table) {
  for (const NamedSlot& function : unhooked_slots(table, {"HIP", category::kHip, kHipNames})) {
    if (std::find(kForTools.begin(), kForTools.end(), function.name) != kForTools.end()) continue;
    const Returns returns = hip_returns(function.name);
    if (const HipArguments* arguments = HipArguments::of(function.name)) {
      const Categories only_for = arguments->bears_on_later_calls() ? 0 : category::kHip;
      const Handler handler =
          arguments->has_only_a_stream() ? record_with_stream : record_with_arguments;
      install_hook(function, returns, handler, arguments, only_for);
    } else {
      install_hook(function, returns, record_call<category::kHip, schema::Api::kHip>, nullptr,
                   category::kHip);
    }
    hooked = true;
  }
}

class HipTableService final : public Service {
  void patch_library(const LibraryTables& library) override {
    if (library.name == "hip" && state::may_need(category::kHip)) hook_hip_table(library.tables[0]);
  }
};

}  // namespace

bool find_hip_table(const LoadedLibrary& hip) {
  constexpr std::size_t kSynchronizeSlot = 66;
  if (offers_its_table(hip)) return true;
  void* const table = table_behind(hip, hip.function("hipDeviceSynchronize"), kSynchronizeSlot);
  hook_hip_table(table);
  return table != nullptr;
}

bool hip_table_is_hooked() noexcept { return hooked.load(std::memory_order_relaxed); }

}  // namespace calls

Service& hip_table_service() {
  static calls::HipTableService service;
  return service;
}

}  // namespace wavespan
