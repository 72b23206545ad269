// Passes completions on to the application's signals, from the runtime's handler thread. HIP runs
// the application's host functions on that thread too, and they may wait for the very work whose
// completion is stuck behind them. So a thread of ours stands by.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "signals/forwarding.h"
#include "state/request.h"
#include "state/service.h"
#include "support/clock.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan {

struct forwarding::Relay::Slot {
  hsa::Signal own{};
  std::list<Slot>::iterator place;
  hsa::Signal application{};
  Finished finished = nullptr;
  void* data = nullptr;
  bool armed = false;
  const hsa::Queue* queue = nullptr;  // until it is forwarded, or counts in `gate`
  hsa::Signal gate{};
  Slot* next_due = nullptr;
};

namespace {

using Slot = forwarding::Relay::Slot;

// A process has 4096 interrupt events, and the runtime busy-polls once they run out.
constexpr std::size_t kMostRelays = 2048;

constexpr std::int64_t kStandbyPeriodNs = 4'000'000;
constexpr int kIdleRoundsBeforeParking = 16;

struct Relays {
  std::mutex forwarding;  // keeps the two threads' completions in order; taken before `mutex`
  std::mutex mutex;
  bool standby_parked = false;
  std::list<Slot> in_use;  // oldest first
  std::list<Slot> spare;
  std::vector<hsa::Signal> gates;  // below zero once their packet has passed
};

Worker standby;
std::atomic<hsa::Signal> being_forwarded{};
hsa::Hook<hsa::signal_destroy> next_signal_destroy;

Slot* take_slot(Relays& relays) {
  if (relays.spare.empty()) {
    hsa::Signal signal{};
    if (relays.in_use.size() == kMostRelays ||
        hsa::amd_signal_create(1, 0, nullptr, 0, &signal) != hsa::kSuccess) {
      return nullptr;
    }
    relays.spare.emplace_front().own = signal;
    relays.spare.front().place = relays.spare.begin();
  }
  if (std::exchange(relays.standby_parked, false)) standby.wake();
  relays.in_use.splice(relays.in_use.end(), relays.spare, relays.spare.begin());
  return &relays.in_use.back();
}

void give_back(Slot& slot) {
  auto& relays = forever<Relays>();
  const std::lock_guard lock(relays.mutex);
  hsa::rearm(slot.own);
  relays.spare.splice(relays.spare.begin(), relays.in_use, slot.place);
}

// The runtime calls handlers in no particular order, while an application that sees one signal drop
// counts on those of the work before it. So this gives the completed slots up to `newest` (or all),
// oldest first. It looks at them newest first: what a completed one waited for is then seen
// complete too.
Slot* take_due(const Slot* newest) {
  auto& relays = forever<Relays>();
  const std::lock_guard lock(relays.mutex);
  Slot* due = nullptr;
  auto next = newest != nullptr ? std::next(newest->place) : relays.in_use.end();
  while (next != relays.in_use.begin()) {
    Slot& slot = *--next;
    if (!slot.armed || !hsa::has_completed(slot.own)) continue;
    slot.armed = false;
    slot.next_due = std::exchange(due, &slot);
  }
  return due;
}

void forward(Slot& slot) {
  slot.finished(slot.own, slot.application, slot.data);
  if (slot.application != hsa::Signal{}) {
    being_forwarded = slot.application;
    hsa::signal_subtract_screlease(slot.application, 1);
    being_forwarded = hsa::Signal{};
  }
  const std::lock_guard lock(forever<Relays>().mutex);
  slot.queue = nullptr;
  if (slot.gate != hsa::Signal{}) hsa::signal_subtract_screlease(std::exchange(slot.gate, {}), 1);
}

void forward_due(const Slot* newest) {
  const std::lock_guard lock(forever<Relays>().forwarding);
  for (Slot* due = take_due(newest); due != nullptr; due = due->next_due) forward(*due);
}

bool on_completion(std::int64_t /*value*/, void* data) {
  auto& slot = *static_cast<Slot*>(data);
  forward_due(&slot);
  give_back(slot);
  return false;
}

// Slots stay in use until their handler has run, whoever forwards them.
void stand_by(Worker& worker) {
  auto& relays = forever<Relays>();
  for (int idle_rounds = kIdleRoundsBeforeParking; !worker.stopping();) {
    std::unique_lock lock(relays.mutex);
    idle_rounds = relays.in_use.empty() ? idle_rounds + 1 : 0;
    const bool parks = relays.standby_parked = idle_rounds > kIdleRoundsBeforeParking;
    lock.unlock();
    worker.sleep(parks ? -1 : kStandbyPeriodNs);
    if (parks) idle_rounds = 0;
    forward_due(nullptr);
  }
}

hsa::Signal unused_gate(Relays& relays) {
  const auto unused = std::find_if(relays.gates.begin(), relays.gates.end(),
                                   [](hsa::Signal gate) { return hsa::value_of(gate) < 0; });
  if (unused != relays.gates.end()) return *unused;
  hsa::Signal gate{};
  if (hsa::amd_signal_create(0, 0, nullptr, hsa::kSignalWithoutInterrupt, &gate) == hsa::kSuccess) {
    guarded([&] { relays.gates.push_back(gate); });
  }
  return gate;
}

// The runtime still uses a signal for a moment after the application has seen it drop.
hsa::Status destroy_signal(hsa::Signal signal) {
  if (being_forwarded == signal && signal != hsa::Signal{} && hsa::usable()) {
    const std::int64_t deadline = boot_ns() + kNsPerSecond;
    while (being_forwarded == signal && boot_ns() < deadline) sched_yield();
  }
  return next_signal_destroy(signal);
}

class ForwardingService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(forwarding::kCategories)) return;
    // An earlier round's signals went with its runtime, whose handler thread has ended.
    auto& relays = forever<Relays>();
    const std::lock_guard lock(relays.mutex);
    relays.in_use.clear();
    relays.spare.clear();
    relays.gates.clear();
    next_signal_destroy.install(destroy_signal);
    if (!standby.start("wavespan-relay", stand_by)) {
      warn_once("cannot start a thread, so copies wait for host functions. Raise `ulimit -u`.");
    }
  }

  void after_fork_in_child() override { standby.forget(); }

  // Or each round would keep some of the driver's events for good.
  void runtime_unloading() override {
    standby.stop(kNsPerSecond);
    auto& relays = forever<Relays>();
    const std::lock_guard lock(relays.mutex);
    for (const Slot& slot : relays.spare) hsa::signal_destroy(slot.own);
    relays.spare.clear();
  }
};

}  // namespace

Service& forwarding_service() {
  static ForwardingService service;
  return service;
}

namespace forwarding {

Relay::Relay(hsa::Signal application, Finished finished, void* data,
             const hsa::Queue* queue) noexcept {
  guarded([&] {
    auto& relays = forever<Relays>();
    const std::lock_guard lock(relays.mutex);
    slot_ = take_slot(relays);
    if (slot_ == nullptr) return;
    slot_->application = application;
    slot_->finished = finished;
    slot_->data = data;
    slot_->armed = true;
    slot_->queue = queue;
    slot_->gate = {};
  });
  if (slot_ == nullptr) return;
  forget_times(application);
  if (hsa::signal_async_handler(slot_->own, hsa::kConditionLess, 1, on_completion, slot_) !=
      hsa::kSuccess) {
    give_back(*std::exchange(slot_, nullptr));
  }
}

hsa::Signal Relay::signal() const noexcept { return slot_ != nullptr ? slot_->own : hsa::Signal{}; }

void Relay::cancel() noexcept {
  if (slot_ == nullptr) return;
  std::unique_lock lock(forever<Relays>().mutex);
  slot_->armed = false;
  slot_->queue = nullptr;
  const hsa::Signal own = std::exchange(slot_, nullptr)->own;
  lock.unlock();
  hsa::signal_subtract_screlease(own, 1);  // a handler can only be removed by running it
}

hsa::Signal gate_for(const hsa::Queue& queue) noexcept {
  auto& relays = forever<Relays>();
  const std::lock_guard lock(relays.mutex);
  const auto is_awaited = [&](const Slot& slot) { return slot.queue == &queue; };
  const auto awaited = std::count_if(relays.in_use.begin(), relays.in_use.end(), is_awaited);
  const hsa::Signal gate = awaited > 0 ? unused_gate(relays) : hsa::Signal{};
  if (gate == hsa::Signal{}) return gate;
  hsa::set_value(gate, awaited);
  for (Slot& slot : relays.in_use) {
    if (!is_awaited(slot)) continue;
    slot.queue = nullptr;
    slot.gate = gate;
  }
  return gate;
}

void forget_queue(const hsa::Queue& queue) noexcept {
  auto& relays = forever<Relays>();
  const std::lock_guard lock(relays.mutex);
  for (Slot& slot : relays.in_use) {
    if (slot.queue == &queue) slot.queue = nullptr;
  }
}

}  // namespace forwarding
}  // namespace wavespan
