// Holds HIP's one place for a tracer's callback while a session needs it. roctracer, and with it
// older torch.profiler, takes the place without asking: we give way, say so, and come back after.
#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "calls/hip_activity.h"
#include "calls/hip_callback.h"
#include "calls/hip_library.h"
#include "calls/hip_table.h"
#include "capture/capture.h"
#include "hsa/functions.h"
#include "state/request.h"
#include "state/service.h"
#include "state/switches.h"
#include "support/clock.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan {
namespace calls {
namespace {

constexpr std::int64_t kWatchPeriodNs = kNsPerSecond / 5;

struct TracerState {
  std::mutex mutex;
  std::optional<HipLibrary> hip;
  bool active = false;  // between gpu_started() and gpu_stopping()
  bool claimed = false;
  bool watching = false;
  bool conflict_noted = false;
};

Worker watcher;
hsa::Hook<hsa::init> next_init;

bool needs_calls() { return state::enabled(category::kHip) && !hip_table_is_hooked(); }

void note_conflict(const HipLibrary& hip, bool still_there) {
  const std::string who =
      still_there ? "another profiler (" + hip.holder() + ")" : "another profiler";
  const char* missing = !hip_activity::needed() ? "HIP calls"
                        : needs_calls()         ? "HIP calls and kernels"
                                                : "kernels";
  capture::note("HIP has room for one tracer, and " + who + " took it for some time. The " +
                missing + " of that time are missing.");
  warn_once(
      "HIP has room for one tracer, and %s took it. That profiler is not disturbed, but wavespan "
      "misses the %s while it runs. For a full trace, turn it off.",
      who.c_str(), missing);
}

// Returns whether the callback is needed.
bool claim_or_release(TracerState& state) {
  if (!state.hip) return false;
  if (!state.active || !(needs_calls() || hip_activity::needed())) {
    state.hip->release(hip_callback::report);
    return state.claimed = false;
  }
  // roctracer leaves the place empty when it stops.
  const bool displaced = state.claimed && state.hip->is_vacant();
  state.claimed = state.hip->claim(hip_callback::report);
  if ((displaced || !state.claimed) && !state.conflict_noted) {
    note_conflict(*state.hip, !state.claimed);
    state.conflict_noted = true;
  }
  return true;
}

void watch(Worker& worker) {
  auto& state = forever<TracerState>();
  for (bool needed = true; !worker.stopping();) {
    worker.sleep(needed ? kWatchPeriodNs : -1);
    const std::lock_guard lock(state.mutex);
    needed = claim_or_release(state);
  }
}

void start_watching(TracerState& state) {
  if (claim_or_release(state) && !state.watching) {
    state.watching = watcher.start("wavespan-hip", watch);
  }
}

void look_for_hip() {
  // Outside the lock: it takes the loader's, which a thread holds while a library starts HIP.
  const std::optional<HipLibrary> found = HipLibrary::find();
  auto& state = forever<TracerState>();
  const std::lock_guard lock(state.mutex);
  if (state.hip || !found) return;
  hip_callback::prepare(state.hip.emplace(*found));
  start_watching(state);
}

// Something else, such as MPI, may have started HSA before HIP was loaded.
hsa::Status init_again() {
  if (hsa::usable()) guarded(look_for_hip);
  return next_init();
}

class HipTracerService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(category::kHip | category::kKernel)) return;
    next_init.install(init_again);
    look_for_hip();
  }

  void gpu_started(const Settings& /*settings*/) override {
    auto& state = forever<TracerState>();
    const std::lock_guard lock(state.mutex);
    state.active = true;
    state.conflict_noted = false;
    start_watching(state);
  }

  void gpu_stopping() override {
    auto& state = forever<TracerState>();
    {
      const std::lock_guard lock(state.mutex);
      claim_or_release(state);  // notices a conflict since the last look
      state.active = state.watching = false;
      claim_or_release(state);
    }
    watcher.stop(kNsPerSecond);
  }

  void after_fork_in_child() override { watcher.forget(); }
};

}  // namespace
}  // namespace calls

Service& hip_tracer_service() {
  static calls::HipTracerService service;
  return service;
}

}  // namespace wavespan
