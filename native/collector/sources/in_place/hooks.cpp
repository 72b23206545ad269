#include "sources/in_place/hooks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <stdexcept>
#include <utility>

#include "capture/capture.h"
#include "context/launch_context.h"
#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "sources/in_place/layer.h"
#include "sources/in_place/proxy_queue.h"
#include "sources/in_place/queues.h"
#include "sources/in_place/shadowed_queue.h"
#include "support/clock.h"
#include "support/grace_period.h"
#include "support/spin_lock.h"
#include "support/warn.h"

namespace wavespan::in_place::hooks {
namespace {

using hsa::Queue;

// A covered layer cannot be used again, as the tool above it goes on calling it.
constexpr std::size_t kMostLayers = 16;

// The signal stores come first, so that no reservation is shadowed while its doorbell would miss
// us.
constexpr std::array kSlots{hsa::signal_store_screlease.slot,
                            hsa::signal_store_relaxed.slot,
                            hsa::signal_silent_store_screlease.slot,
                            hsa::signal_silent_store_relaxed.slot,
                            hsa::queue_load_write_index_scacquire.slot,
                            hsa::queue_load_write_index_relaxed.slot,
                            hsa::queue_store_write_index_screlease.slot,
                            hsa::queue_store_write_index_relaxed.slot,
                            hsa::queue_cas_write_index_scacq_screl.slot,
                            hsa::queue_cas_write_index_scacquire.slot,
                            hsa::queue_cas_write_index_relaxed.slot,
                            hsa::queue_cas_write_index_screlease.slot,
                            hsa::queue_add_write_index_scacq_screl.slot,
                            hsa::queue_add_write_index_scacquire.slot,
                            hsa::queue_add_write_index_relaxed.slot,
                            hsa::queue_add_write_index_screlease.slot};
enum Place : std::uint8_t { kLoads = 4, kStores = 6, kSwaps = 8, kAdds = 12 };
using Functions = std::array<void*, kSlots.size()>;

std::array<Layer, kMostLayers> layers{};

SpinLock hooking;  // guards what follows
std::size_t layer_count = 0;
Functions expected{};  // in the live table
// One of those, which each launch compares.
void** watched_slot = nullptr;
std::atomic<void*> expected_in_watched_slot{nullptr};

std::atomic<bool> resting{false};
bool may_still_be_resting = false;  // some thread, that is. Under the session's lock

// The first thing in each hook.
bool are_resting() {
  top();  // orders what follows after the filling of the layer
  return resting.load(std::memory_order_acquire);
}

[[gnu::always_inline]] inline bool table_seems_unchanged() {
  return __atomic_load_n(watched_slot, __ATOMIC_RELAXED) ==
         expected_in_watched_slot.load(std::memory_order_relaxed);
}

void check_table() {
  if (!table_seems_unchanged()) stay_on_top();
}

// Null unless it is a hardware queue that we know, and the hooks need no attention.
[[gnu::always_inline]] inline ShadowedQueue* plain_queue(hsa::Signal doorbell, const Layer& below) {
  WatchedQueue* queue = queues::known_by(doorbell);
  const bool is_plain = queue != nullptr && queue->kind == WatchedQueue::Kind::kHardware &&
                        &below == &top() && table_seems_unchanged();
  return is_plain ? static_cast<ShadowedQueue*>(queue) : nullptr;
}

template <IndexCall kCall>
[[gnu::noinline]] std::uint64_t move_index(const Queue* handle, std::uint64_t operand,
                                           std::uint64_t wanted, const Layer& below) {
  WatchedQueue* queue = hsa::usable() && handle != nullptr ? queues::of(*handle, below) : nullptr;
  if (queue == nullptr) return below.pass_on<kCall>(handle, operand, wanted);
  if (kCall != IndexCall::kLoad && !queue->lock.held_by_this_thread()) context::take_stack();
  if (queue->kind == WatchedQueue::Kind::kProxy) {
    return static_cast<ProxyQueue*>(queue)->move_index<kCall>(below, operand, wanted);
  }
  if (!queue->lock.held_by_this_thread()) check_table();
  return static_cast<ShadowedQueue*>(queue)->move_index<kCall>(below, operand, wanted);
}

[[gnu::noinline]] void store_signal(hsa::Signal signal, std::int64_t value, const Layer& below,
                                    Layer::SignalStore next) {
  const Queue* hardware = hsa::queue_behind(signal);
  if (hardware == nullptr) return next(signal, value);
  WatchedQueue* queue = queues::of(*hardware, below);
  if (queue == nullptr) return next(signal, value);
  if (!queue->lock.held_by_this_thread()) check_table();
  static_cast<ShadowedQueue*>(queue)->ring_doorbell(below, value);
}

// These two take a short way with the usual launch, and leave all else to the two above.
[[gnu::noinline]] std::uint64_t add_to_index(const Queue* handle, std::uint64_t count,
                                             const Layer& below) {
  if (hsa::usable() && handle != nullptr && !context::takes_stacks()) {
    ShadowedQueue* queue = plain_queue(handle->doorbell, below);
    if (std::uint64_t first = 0; queue != nullptr && queue->try_reserve(count, first)) return first;
  }
  return move_index<IndexCall::kAdd>(handle, count, 0, below);
}

[[gnu::noinline]] void ring_or_store(hsa::Signal signal, std::int64_t value, const Layer& below,
                                     Layer::SignalStore next) {
  if (!hsa::usable() || !hsa::is_doorbell(signal)) return next(signal, value);
  ShadowedQueue* queue = plain_queue(signal, below);
  if (queue == nullptr) return store_signal(signal, value, below, next);
  queue->ring_from_top(value, below);
}

template <std::size_t kLayer>
struct Entries {
  static std::uint64_t load(const Queue* queue) {
    if (are_resting()) return layers[kLayer].load(queue);
    return move_index<IndexCall::kLoad>(queue, 0, 0, layers[kLayer]);
  }
  static void store(const Queue* queue, std::uint64_t index) {
    if (are_resting()) return layers[kLayer].store(queue, index);
    move_index<IndexCall::kStore>(queue, index, 0, layers[kLayer]);
  }
  static std::uint64_t swap(const Queue* queue, std::uint64_t wanted, std::uint64_t index) {
    if (are_resting()) return layers[kLayer].swap(queue, wanted, index);
    return move_index<IndexCall::kSwap>(queue, index, wanted, layers[kLayer]);
  }
  static std::uint64_t add(const Queue* queue, std::uint64_t count) {
    if (are_resting()) return layers[kLayer].add(queue, count);
    return add_to_index(queue, count, layers[kLayer]);
  }
  template <std::size_t kForm>
  static void signal(hsa::Signal signal, std::int64_t value) {
    if (are_resting()) return layers[kLayer].signal_stores[kForm](signal, value);
    ring_or_store(signal, value, layers[kLayer], layers[kLayer].signal_stores[kForm]);
  }

  static Functions all() {
    const auto addresses = [](auto*... each) {
      return Functions{reinterpret_cast<void*>(each)...};
    };
    return addresses(signal<0>, signal<1>, signal<2>, signal<3>, load, load, store, store, swap,
                     swap, swap, swap, add, add, add, add);
  }
};

template <std::size_t... kLayers>
Functions entries_of(std::size_t layer, std::index_sequence<kLayers...> /*every*/) {
  return std::array{Entries<kLayers>::all...}[layer]();
}

void** live(std::size_t place) { return hsa::live_slot(hsa::Table::kCore, kSlots[place]); }

Functions live_functions() {
  Functions functions{};
  for (std::size_t i = 0; i < kSlots.size(); ++i) {
    functions[i] = __atomic_load_n(live(i), __ATOMIC_RELAXED);
  }
  return functions;
}

void expect(const Functions& functions) {
  expected = functions;
  expected_in_watched_slot = functions[0];
}

template <class Function>
void take(Function*& function, void* address) {
  function = reinterpret_cast<Function*>(address);
}

void add_layer(Functions replaced) {
  Layer& layer = layers[layer_count];
  for (std::size_t i = 0; i < layer.signal_stores.size(); ++i) {
    take(layer.signal_stores[i], replaced[i]);
  }
  take(layer.load, replaced[kLoads]);
  take(layer.store, replaced[kStores]);
  take(layer.swap, replaced[kSwaps]);
  take(layer.add, replaced[kAdds]);
  top_layer = &layer;
  const Functions entries = entries_of(layer_count++, std::make_index_sequence<kMostLayers>());
  // A slot that the other tool changes meanwhile stays its own, and the next look finds it.
  for (std::size_t i = 0; i < kSlots.size(); ++i) {
    __atomic_compare_exchange_n(live(i), &replaced[i], entries[i], false, __ATOMIC_RELEASE,
                                __ATOMIC_RELAXED);
  }
  expect(entries);
}

}  // namespace

void patch_runtime() {
  resting = may_still_be_resting = false;
  watched_slot = live(0);
  layer_count = 0;
  add_layer(live_functions());
}

void remember_table() noexcept { expect(live_functions()); }

void rest() noexcept {
  if (ShadowedQueue::any_shadows()) return;
  resting = may_still_be_resting = true;
}

void wake() {
  if (!may_still_be_resting) return;
  resting = false;
  if (!GracePeriod().wait()) throw std::runtime_error(GracePeriod::kFailure);
  may_still_be_resting = false;
}

void watch() noexcept {
  constexpr std::int64_t kFullLookPeriodNs = 100'000'000;
  static std::atomic<std::int64_t> next_full_look{0};
  const std::int64_t now = boot_ns();
  if (now < next_full_look) return check_table();
  next_full_look = now + kFullLookPeriodNs;
  stay_on_top();
}

void stay_on_top() noexcept {
  if (!hooking.lock()) return;
  const bool were_removed = hsa::restore_removed_hooks();
  const Functions found = live_functions();
  const bool are_covered = found != expected;
  if (were_removed || are_covered) ++disturbances;
  if (were_removed) ++removals;
  if (are_covered && layer_count < kMostLayers) {
    add_layer(found);
  } else if (are_covered) {
    expect(found);
    warn_once("another tool keeps replacing wavespan's hooks, so kernels may be missing");
  }
  hooking.unlock();
  if (were_removed) {
    capture::note(
        "Another tool removed wavespan's hooks for a moment. The packets of that moment count as "
        "`packet_not_traced`; its copies and HSA calls are missing, and code that was loaded then "
        "has no names. To prevent this, put libwavespan.so in LD_PRELOAD and first in "
        "HSA_TOOLS_LIB, as `wavespan record` does.");
  }
}

}  // namespace wavespan::in_place::hooks
