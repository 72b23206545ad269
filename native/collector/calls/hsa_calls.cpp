// Records the calls to the HSA runtime, which are mostly HIP's.
#include <string_view>

#include "calls/hooks.h"
#include "calls/hsa_names.h"
#include "hsa/tables.h"
#include "state/request.h"

namespace wavespan {
namespace calls {
namespace {

// A launch makes several of these calls, and a wait may make millions.
bool is_signal_or_index_access(std::string_view name) {
  return name.find("_signal_") != name.npos || name.find("_index_") != name.npos;
}

Returns hsa_returns(std::string_view name) {
  constexpr std::int32_t kInfoBreak = 1;       // a callback ended an iteration
  constexpr std::int32_t kCuMaskReduced = 44;  // the mask was set, within the process's own
  const auto starts = [&](std::string_view prefix) { return name.rfind(prefix, 0) == 0; };
  // These give a value, an index or nothing.
  const bool operates_on_signal = starts("hsa_signal_") && !starts("hsa_signal_group_") &&
                                  name != "hsa_signal_create" && name != "hsa_signal_destroy";
  if (operates_on_signal || starts("hsa_amd_signal_wait_") || name.find("_index_") != name.npos) {
    return kNoStatus;
  }
  return {true, {kInfoBreak, kCuMaskReduced}};
}

void hook_table(hsa::Table table, std::string_view library, std::string_view names,
                bool with_signals) {
  for (const NamedSlot& function : known_slots(hsa::live_slot(table, 0), hsa::function_count(table),
                                               {library, category::kHsa, names})) {
    if (!with_signals && is_signal_or_index_access(function.name)) continue;
    install_hook(function, hsa_returns(function.name),
                 record_call<category::kHsa, schema::Api::kHsa, Arrows::kFromOutermostCall>,
                 nullptr, category::kHsa);
  }
}

class HsaCallsService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(category::kHsa)) return;
    const bool with_signals = state::environment().flag("HSA_SIGNALS");
    hook_table(hsa::Table::kCore, "HSA", kHsaCoreNames, with_signals);
    hook_table(hsa::Table::kAmd, "HSA's AMD extension", kHsaAmdNames, with_signals);
    hook_table(hsa::Table::kImage, "HSA's image extension", kHsaImageNames, with_signals);
  }
};

}  // namespace
}  // namespace calls

Service& hsa_calls_service() {
  static calls::HsaCallsService service;
  return service;
}

}  // namespace wavespan
