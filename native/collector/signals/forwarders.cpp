// The runtime's own handler thread will not do. HIP runs the application's host functions there,
// which may wait for the very work that is stuck behind them. And from ROCm 6.4 to 7.2 it spins for
// as long as a handler waits for a signal that has been used before. Nor will
// hsa_amd_signal_wait_any, which on those releases overruns its heap unless the first signal drops.
#include "signals/forwarders.h"

#include <algorithm>
#include <array>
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
#include "support/hash.h"
#include "support/undisturbed.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan {

struct SignalForwarder::Slot {
  hsa::Signal own{};
  std::list<Slot>::iterator place;
  hsa::Signal application{};
  Finished finished = nullptr;
  void* data = nullptr;
  Slot* next_due = nullptr;
};

namespace {

using Slot = SignalForwarder::Slot;

// A process has 4096 interrupt events, and the runtime busy-polls once they run out.
constexpr std::size_t kMostForwarders = 2048;
// The thread waits for the oldest slot, so this is how late it may see a newer one finish first.
constexpr std::uint64_t kOvertakingNs = 4'000'000;

struct Forwarders {
  std::mutex forwarding;  // keeps completions in order; taken before `mutex`
  std::mutex mutex;
  std::list<Slot> in_use;  // oldest first
  std::list<Slot> spare;
  bool has_thread = false;
};

Worker thread;

// `pending` by the hash of the application's signal, so that work with other signals takes no lock.
constexpr unsigned kHashBits = 12;
std::array<std::atomic<std::uint16_t>, std::size_t{1} << kHashBits> pending_by_hash{};

std::atomic<std::uint16_t>& pending_like(hsa::Signal signal) {
  return pending_by_hash[hash_place<kHashBits>(static_cast<std::uint64_t>(signal))];
}

void count_pending(hsa::Signal application, int change) {
  pending_like(application) += change;
  SignalForwarder::pending += change;
}

void give_back(Forwarders& forwarders, Slot& slot) {
  hsa::rearm(slot.own);
  forwarders.spare.splice(forwarders.spare.begin(), forwarders.in_use, slot.place);
}

// Oldest first. It looks at them newest first: what a completed one waited for is then seen
// complete too.
Slot* take_due(Forwarders& forwarders) {
  const std::lock_guard lock(forwarders.mutex);
  Slot* due = nullptr;
  for (auto slot = forwarders.in_use.rbegin(); slot != forwarders.in_use.rend(); ++slot) {
    if (hsa::has_completed(slot->own)) slot->next_due = std::exchange(due, &*slot);
  }
  return due;
}

void forward_due() {
  auto& forwarders = forever<Forwarders>();
  const std::lock_guard in_order(forwarders.forwarding);
  for (Slot* due = take_due(forwarders); due != nullptr;) {
    std::unique_lock lock(forwarders.mutex);
    const Slot slot = *due;
    lock.unlock();
    slot.finished(slot.own, slot.application, slot.data);
    lock.lock();
    // First, so that a program which goes on at once finds the slot free.
    give_back(forwarders, *due);
    lock.unlock();
    {
      const loans::HostChange change(slot.application, -1);
      hsa::signal_subtract_screlease(slot.application, 1);
    }
    count_pending(slot.application, -1);
    due = slot.next_due;
  }
}

void keep_forwarding(Worker& worker) {
  auto& forwarders = forever<Forwarders>();
  while (!worker.stopping()) {
    std::unique_lock lock(forwarders.mutex);
    const hsa::Signal oldest =
        forwarders.in_use.empty() ? hsa::Signal{} : forwarders.in_use.front().own;
    lock.unlock();
    if (oldest == hsa::Signal{}) {
      worker.sleep(-1);
    } else {
      hsa::signal_wait_scacquire(oldest, hsa::kConditionLess, 1, kOvertakingNs, hsa::kWaitBlocked);
      forward_due();
    }
  }
}

Slot* take_slot(Forwarders& forwarders) {
  forwarders.has_thread = forwarders.has_thread || thread.start("wavespan-signal", keep_forwarding);
  if (!forwarders.has_thread) {
    warn_once("cannot start a thread, so some work is not timed. Raise the limit on processes.");
    return nullptr;
  }
  if (forwarders.spare.empty()) {
    hsa::Signal signal{};
    if (forwarders.in_use.size() == kMostForwarders ||
        hsa::amd_signal_create(1, 0, nullptr, 0, &signal) != hsa::kSuccess) {
      return nullptr;
    }
    forwarders.spare.emplace_front().own = signal;
    forwarders.spare.front().place = forwarders.spare.begin();
  }
  forwarders.in_use.splice(forwarders.in_use.end(), forwarders.spare, forwarders.spare.begin());
  thread.wake();
  return &forwarders.in_use.back();
}

class ForwardersService final : public Service {
  void after_fork_in_child() override { thread.forget(); }

  void runtime_unloading() override {
    auto& forwarders = forever<Forwarders>();
    thread.stop(kNsPerSecond);
    const std::lock_guard lock(forwarders.mutex);
    // Or each round would keep some of the driver's events for good. The GPU may yet write to those
    // in use, which go with the runtime.
    for (const Slot& slot : forwarders.spare) hsa::signal_destroy(slot.own);
    forwarders.spare.clear();
    forwarders.in_use.clear();
    forwarders.has_thread = false;
    if (SignalForwarder::pending.exchange(0) == 0) return;
    for (auto& count : pending_by_hash) count = 0;
  }
};

}  // namespace

Service& forwarders_service() {
  static ForwardersService service;
  return service;
}

SignalForwarder::SignalForwarder(hsa::Signal application, Finished finished, void* data) noexcept {
  guarded([&] {
    auto& forwarders = forever<Forwarders>();
    const UndisturbedLock lock(forwarders.mutex);
    slot_ = take_slot(forwarders);
    if (slot_ == nullptr) return;
    *slot_ = {slot_->own, slot_->place, application, finished, data};
    count_pending(application, 1);
  });
}

void SignalForwarder::pass_on_from_application() noexcept {
  if (!hsa::usable()) return;
  const Undisturbed undisturbed;
  forward_due();
}

void SignalForwarder::cancel_with(const void* data) noexcept {
  auto& forwarders = forever<Forwarders>();
  const UndisturbedLock in_order(forwarders.forwarding);
  const std::lock_guard lock(forwarders.mutex);
  const auto slot = std::find_if(forwarders.in_use.begin(), forwarders.in_use.end(),
                                 [&](const Slot& each) { return each.data == data; });
  if (slot == forwarders.in_use.end()) return;
  count_pending(slot->application, -1);
  give_back(forwarders, *slot);
}

bool SignalForwarder::will_decrement(hsa::Signal application) noexcept {
  if (!any_pending() || pending_like(application) == 0) return false;
  auto& forwarders = forever<Forwarders>();
  const UndisturbedLock in_order(forwarders.forwarding);
  const std::lock_guard lock(forwarders.mutex);
  return std::any_of(forwarders.in_use.rbegin(), forwarders.in_use.rend(),
                     [&](const Slot& each) { return each.application == application; });
}

hsa::Signal SignalForwarder::signal() const noexcept {
  return slot_ != nullptr ? slot_->own : hsa::Signal{};
}

void SignalForwarder::cancel() noexcept {
  if (slot_ == nullptr) return;
  auto& forwarders = forever<Forwarders>();
  const UndisturbedLock lock(forwarders.mutex);
  count_pending(slot_->application, -1);
  give_back(forwarders, *std::exchange(slot_, nullptr));
}

}  // namespace wavespan
