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

void hook_table(hsa::Table table, std::string_view names, bool with_signals) {
  for (const auto& [name, slot] :
       name_slots(hsa::live_slot(table, 0), hsa::function_count(table), names)) {
    if (!with_signals && is_signal_or_index_access(name)) continue;
    install_hook(slot, name,
                 record_call<category::kHsa, schema::Api::kHsa, Arrows::kFromOutermostCall>);
  }
}

class HsaCallsService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(category::kHsa)) return;
    const bool with_signals = state::environment().flag("HSA_SIGNALS");
    hook_table(hsa::Table::kCore, kHsaCoreNames, with_signals);
    hook_table(hsa::Table::kAmd, kHsaAmdNames, with_signals);
    hook_table(hsa::Table::kImage, kHsaImageNames, with_signals);
  }
};

}  // namespace
}  // namespace calls

Service& hsa_calls_service() {
  static calls::HsaCallsService service;
  return service;
}

}  // namespace wavespan
