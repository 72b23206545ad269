// The runtime's own handler thread will not do. HIP runs the application's host functions there,
// which may wait for the very work that is stuck behind them. And from ROCm 6.4 to 7.2 it spins for
// as long as a handler waits for a signal that has been used before.
#include "signals/relays.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "state/request.h"
#include "state/service.h"
#include "support/clock.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/undisturbed.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan {

struct Relay::Slot {
  hsa::Signal own{};
  std::list<Slot>::iterator place;
  Work work = Work::kCopy;
  hsa::Signal application{};
  Finished finished = nullptr;
  void* data = nullptr;
  Slot* next_due = nullptr;
};

namespace {

using Slot = Relay::Slot;

// A process has 4096 interrupt events, and the runtime busy-polls once they run out.
constexpr std::size_t kMostRelays = 2048;

struct Relays {
  std::mutex forwarding;  // keeps completions in order; taken before `mutex`
  std::mutex mutex;
  std::list<Slot> in_use;  // oldest first
  std::list<Slot> spare;
  hsa::Signal news{};  // drops when `in_use` has grown; null until the thread runs
  bool waits_for_signals = false;
};

Worker forwarder;
std::atomic<std::uint32_t> dispatch_relays{0};
// Until their application's signals have been decremented: the runtime still uses a signal for a
// moment after the application has seen it drop.
std::atomic<std::uint32_t> all_relays{0};

void give_back(Relays& relays, Slot& slot) {
  hsa::rearm(slot.own);
  relays.spare.splice(relays.spare.begin(), relays.in_use, slot.place);
}

void count_out(Relay::Work work) {
  if (work == Relay::Work::kDispatch) --dispatch_relays;
  --all_relays;
}

// Oldest first. It looks at them newest first: what a completed one waited for is then seen
// complete too.
Slot* take_due(Relays& relays) {
  const std::lock_guard lock(relays.mutex);
  Slot* due = nullptr;
  for (auto slot = relays.in_use.rbegin(); slot != relays.in_use.rend(); ++slot) {
    if (hsa::has_completed(slot->own)) slot->next_due = std::exchange(due, &*slot);
  }
  return due;
}

void forward_due() {
  auto& relays = forever<Relays>();
  const std::lock_guard in_order(relays.forwarding);
  for (Slot* due = take_due(relays); due != nullptr;) {
    std::unique_lock lock(relays.mutex);
    const Slot slot = *due;
    lock.unlock();
    slot.finished(slot.own, slot.application, slot.data);
    lock.lock();
    // First, so that a program which goes on at once finds the slot free.
    give_back(relays, *due);
    lock.unlock();
    hsa::signal_subtract_screlease(slot.application, 1);
    count_out(slot.work);
    due = slot.next_due;
  }
}

void keep_forwarding(Worker& worker) {
  auto& relays = forever<Relays>();
  std::vector<hsa::Signal> awaited;
  awaited.reserve(kMostRelays + 1);
  std::vector<std::uint32_t> conditions(kMostRelays + 1, hsa::kConditionLess);
  std::vector<std::int64_t> ones(kMostRelays + 1, 1);
  while (!worker.stopping()) {
    std::unique_lock lock(relays.mutex);
    hsa::set_value(relays.news, 1);
    awaited.assign(1, relays.news);
    for (const Slot& slot : relays.in_use) awaited.push_back(slot.own);
    relays.waits_for_signals = awaited.size() > 1;
    lock.unlock();
    if (awaited.size() == 1) {
      worker.sleep(-1);
    } else if (!worker.stopping()) {
      hsa::signal_wait_any(awaited.size(), awaited.data(), conditions.data(), ones.data(),
                           UINT64_MAX, hsa::kWaitBlocked, nullptr);
      forward_due();
    }
  }
}

void wake_forwarder(const Relays& relays) {
  if (relays.waits_for_signals) {
    hsa::signal_store_screlease(relays.news, 0);
  } else {
    forwarder.wake();
  }
}

bool start_forwarder(Relays& relays) {
  if (relays.news != hsa::Signal{}) return true;
  if (hsa::amd_signal_create(1, 0, nullptr, 0, &relays.news) != hsa::kSuccess) return false;
  if (forwarder.start("wavespan-relay", keep_forwarding)) return true;
  warn_once("cannot start a thread, so copies are not timed. Raise the limit on processes.");
  hsa::signal_destroy(std::exchange(relays.news, {}));
  return false;
}

Slot* take_slot(Relays& relays) {
  if (!start_forwarder(relays)) return nullptr;
  if (relays.spare.empty()) {
    hsa::Signal signal{};
    if (relays.in_use.size() == kMostRelays ||
        hsa::amd_signal_create(1, 0, nullptr, 0, &signal) != hsa::kSuccess) {
      return nullptr;
    }
    relays.spare.emplace_front().own = signal;
    relays.spare.front().place = relays.spare.begin();
  }
  relays.in_use.splice(relays.in_use.end(), relays.spare, relays.spare.begin());
  wake_forwarder(relays);
  return &relays.in_use.back();
}

[[gnu::cold, gnu::noinline]] void forward_from_application() {
  if (!hsa::usable()) return;
  const Undisturbed undisturbed;
  forward_due();
}

template <const auto& kFunction>
hsa::Hook<kFunction> next_signal_call;

template <const auto& kFunction, auto& kCount, class Result, class... Arguments>
Result forward_first(Arguments... arguments) {
  if (kCount.load(std::memory_order_acquire) != 0) forward_from_application();
  return next_signal_call<kFunction>(arguments...);
}

template <auto& kCount, const auto&... kFunctions>
void forward_before() {
  (next_signal_call<kFunctions>.install(forward_first<kFunctions, kCount>), ...);
}

class RelaysService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(category::kKernel | category::kPcSample | category::kCopy)) return;
    using namespace hsa;
    forward_before<all_relays, signal_destroy>();
    forward_before<dispatch_relays, signal_load_relaxed, signal_load_scacquire,
                   signal_store_relaxed, signal_store_screlease, signal_silent_store_relaxed,
                   signal_silent_store_screlease, signal_wait_relaxed, signal_wait_scacquire,
                   profiling_get_dispatch_time>();
  }

  void after_fork_in_child() override { forwarder.forget(); }

  void runtime_unloading() override {
    auto& relays = forever<Relays>();
    forwarder.stop(0);
    std::unique_lock lock(relays.mutex);
    if (relays.news == hsa::Signal{}) return;
    wake_forwarder(relays);
    lock.unlock();
    forwarder.stop(kNsPerSecond);
    lock.lock();
    // Or each round would keep some of the driver's events for good. The GPU may yet write to those
    // in use, which go with the runtime.
    for (const Slot& slot : relays.spare) hsa::signal_destroy(slot.own);
    hsa::signal_destroy(std::exchange(relays.news, {}));
    relays.spare.clear();
    relays.in_use.clear();
    relays.waits_for_signals = false;
    dispatch_relays = all_relays = 0;
  }
};

}  // namespace

Service& relays_service() {
  static RelaysService service;
  return service;
}

Relay::Relay(Work work, hsa::Signal application, Finished finished, void* data) noexcept {
  guarded([&] {
    auto& relays = forever<Relays>();
    const std::lock_guard lock(relays.mutex);
    slot_ = take_slot(relays);
    if (slot_ == nullptr) return;
    *slot_ = {slot_->own, slot_->place, work, application, finished, data};
    if (work == Work::kDispatch) ++dispatch_relays;
    ++all_relays;
  });
}

hsa::Signal Relay::signal() const noexcept { return slot_ != nullptr ? slot_->own : hsa::Signal{}; }

void Relay::cancel() noexcept {
  if (slot_ == nullptr) return;
  auto& relays = forever<Relays>();
  const std::lock_guard lock(relays.mutex);
  count_out(slot_->work);
  give_back(relays, *std::exchange(slot_, nullptr));
  wake_forwarder(relays);
}

}  // namespace wavespan
