// What has to happen before the application looks at, changes or destroys one of its signals.
#include "hsa/functions.h"
#include "signals/copy_times.h"
#include "signals/forwarders.h"
#include "signals/loans.h"
#include "state/request.h"
#include "state/service.h"

namespace wavespan {
namespace signals {
namespace {

enum class Use : std::uint8_t { kRead, kChange, kDestroy };

template <const auto& kFunction>
hsa::Hook<kFunction> next;

template <const auto& kFunction, Use kUse, class Result, class... Arguments>
[[gnu::noinline]] Result prepare(hsa::Signal signal, Arguments... arguments) {
  SignalForwarder::pass_on_finished();
  if constexpr (kUse == Use::kChange) loans::settle(signal);
  if constexpr (kUse == Use::kDestroy) {
    loans::give_up(signal);
    copy_times::forget(signal);
  }
  return next<kFunction>(signal, arguments...);
}

// Each doorbell comes through here, so the usual case saves no registers.
template <const auto& kFunction, Use kUse, class Result, class... Arguments>
Result prepare_if_needed(hsa::Signal signal, Arguments... arguments) {
  const bool is_needed = kUse == Use::kDestroy || SignalForwarder::any_pending() ||
                         (kUse == Use::kChange && loans::may_be_lent(signal));
  return is_needed ? prepare<kFunction, kUse, Result>(signal, arguments...)
                   : next<kFunction>(signal, arguments...);
}

template <const auto& kFunction>
void add(hsa::Signal signal, std::int64_t amount) {
  SignalForwarder::pass_on_finished();
  const loans::HostChange change(signal, amount);
  next<kFunction>(signal, amount);
}

template <const auto&... kFunctions>
void hook_adds() {
  (next<kFunctions>.install(add<kFunctions>), ...);
}

template <Use kUse, const auto&... kFunctions>
void hook() {
  (next<kFunctions>.install(prepare_if_needed<kFunctions, kUse>), ...);
}

hsa::Status get_dispatch_time(hsa::Agent agent, hsa::Signal signal, hsa::Interval* ns) {
  SignalForwarder::pass_on_finished();
  return next<hsa::profiling_get_dispatch_time>(agent, signal, ns);
}

hsa::Status get_copy_time(hsa::Signal signal, hsa::Interval* ns) {
  SignalForwarder::pass_on_finished();
  if (ns != nullptr && copy_times::find(signal, *ns)) return hsa::kSuccess;
  return next<hsa::profiling_get_async_copy_time>(signal, ns);
}

class SignalHooksService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(category::kKernel | category::kPcSample | category::kCopy)) return;
    using namespace hsa;
    copy_times::forget_all();
    hook<Use::kRead, signal_load_relaxed, signal_load_scacquire, signal_wait_relaxed,
         signal_wait_scacquire>();
    hook<Use::kChange, signal_store_relaxed, signal_store_screlease, signal_silent_store_relaxed,
         signal_silent_store_screlease, signal_exchange_relaxed, signal_exchange_scacquire,
         signal_exchange_screlease, signal_exchange_scacq_screl>();
    hook_adds<signal_add_relaxed, signal_add_scacquire, signal_add_screlease,
              signal_add_scacq_screl>();
    hook<Use::kDestroy, signal_destroy>();
    next<profiling_get_dispatch_time>.install(get_dispatch_time);
    next<profiling_get_async_copy_time>.install(get_copy_time);
  }
};

}  // namespace
}  // namespace signals

Service& signal_hooks_service() {
  static signals::SignalHooksService service;
  return service;
}

}  // namespace wavespan
