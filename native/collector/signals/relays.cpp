// The runtime's own handler thread will not do. HIP runs the application's host functions there,
// which may wait for the very work that is stuck behind them. And from ROCm 6.4 to 7.2 it spins for
// as long as a handler waits for a signal that has been used before. Nor will
// hsa_amd_signal_wait_any, which on those releases overruns its heap unless the first signal drops.
#include "signals/relays.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "signals/loans.h"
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
  hsa::Signal application{};
  Finished finished = nullptr;
  void* data = nullptr;
  Slot* next_due = nullptr;
};

namespace {

using Slot = Relay::Slot;

// A process has 4096 interrupt events, and the runtime busy-polls once they run out.
constexpr std::size_t kMostRelays = 2048;
// The thread waits for the oldest relay, so this is how late it may see a newer one finish first.
constexpr std::uint64_t kOvertakingNs = 4'000'000;

struct Relays {
  std::mutex forwarding;  // keeps completions in order; taken before `mutex`
  std::mutex mutex;
  std::list<Slot> in_use;  // oldest first
  std::list<Slot> spare;
  bool has_thread = false;
};

Worker forwarder;

void give_back(Relays& relays, Slot& slot) {
  hsa::rearm(slot.own);
  relays.spare.splice(relays.spare.begin(), relays.in_use, slot.place);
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
    {
      const loans::HostChange change(slot.application, -1);
      hsa::signal_subtract_screlease(slot.application, 1);
    }
    --Relay::pending;
    due = slot.next_due;
  }
}

void keep_forwarding(Worker& worker) {
  auto& relays = forever<Relays>();
  while (!worker.stopping()) {
    std::unique_lock lock(relays.mutex);
    const hsa::Signal oldest = relays.in_use.empty() ? hsa::Signal{} : relays.in_use.front().own;
    lock.unlock();
    if (oldest == hsa::Signal{}) {
      worker.sleep(-1);
    } else {
      hsa::signal_wait_scacquire(oldest, hsa::kConditionLess, 1, kOvertakingNs, hsa::kWaitBlocked);
      forward_due();
    }
  }
}

Slot* take_slot(Relays& relays) {
  relays.has_thread = relays.has_thread || forwarder.start("wavespan-relay", keep_forwarding);
  if (!relays.has_thread) {
    warn_once("cannot start a thread, so some work is not timed. Raise the limit on processes.");
    return nullptr;
  }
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
  forwarder.wake();
  return &relays.in_use.back();
}

class RelaysService final : public Service {
  void after_fork_in_child() override { forwarder.forget(); }

  void runtime_unloading() override {
    auto& relays = forever<Relays>();
    forwarder.stop(kNsPerSecond);
    const std::lock_guard lock(relays.mutex);
    // Or each round would keep some of the driver's events for good. The GPU may yet write to those
    // in use, which go with the runtime.
    for (const Slot& slot : relays.spare) hsa::signal_destroy(slot.own);
    relays.spare.clear();
    relays.in_use.clear();
    relays.has_thread = false;
    Relay::pending = 0;
  }
};

}  // namespace

Service& relays_service() {
  static RelaysService service;
  return service;
}

Relay::Relay(hsa::Signal application, Finished finished, void* data) noexcept {
  guarded([&] {
    auto& relays = forever<Relays>();
    const UndisturbedLock lock(relays.mutex);
    slot_ = take_slot(relays);
    if (slot_ == nullptr) return;
    *slot_ = {slot_->own, slot_->place, application, finished, data};
    ++pending;
  });
}

void Relay::pass_on_from_application() noexcept {
  if (!hsa::usable()) return;
  const Undisturbed undisturbed;
  forward_due();
}

void Relay::cancel_with(const void* data) noexcept {
  auto& relays = forever<Relays>();
  const UndisturbedLock in_order(relays.forwarding);
  const std::lock_guard lock(relays.mutex);
  const auto slot = std::find_if(relays.in_use.begin(), relays.in_use.end(),
                                 [&](const Slot& each) { return each.data == data; });
  if (slot == relays.in_use.end()) return;
  --pending;
  give_back(relays, *slot);
}

bool Relay::will_decrement(hsa::Signal application) noexcept {
  if (pending.load(std::memory_order_acquire) == 0) return false;
  auto& relays = forever<Relays>();
  const UndisturbedLock in_order(relays.forwarding);
  const std::lock_guard lock(relays.mutex);
  return std::any_of(relays.in_use.rbegin(), relays.in_use.rend(),
                     [&](const Slot& each) { return each.application == application; });
}

hsa::Signal Relay::signal() const noexcept { return slot_ != nullptr ? slot_->own : hsa::Signal{}; }

void Relay::cancel() noexcept {
  if (slot_ == nullptr) return;
  auto& relays = forever<Relays>();
  const UndisturbedLock lock(relays.mutex);
  --pending;
  give_back(relays, *std::exchange(slot_, nullptr));
}

}  // namespace wavespan
