#include "dispatch/completion.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "dispatch/interceptor.h"
#include "dispatch/sweep.h"
#include "hsa/functions.h"
#include "state/switches.h"
#include "support/forever.h"
#include "support/poll.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan::completion {
namespace {

// A dispatch is promised to be in the capture 10 ms after its end. Waking up is most of a sweep's
// cost, so this is as long as that allows.
constexpr std::int64_t kSweepPeriodNs = 4'000'000;
constexpr int kIdleSweepsBeforeParking = 16;
constexpr std::int64_t kRelayGraceNs = kNsPerSecond / 4;
constexpr std::chrono::seconds kLockPatience{2};

struct State {
  std::timed_mutex mutex;  // held for each sweep
  std::vector<std::unique_ptr<TracedQueue>> queues;
  bool sweeping = false;  // under the session's lock
};

Worker sweeper;

auto position_of(State& state, const hsa::Queue* proxy) {
  return std::find_if(state.queues.begin(), state.queues.end(),
                      [&](const auto& queue) { return &queue->proxy == proxy; });
}

// False if there was nothing to do and nothing is in flight.
bool sweep_all() {
  auto& state = forever<State>();
  const std::lock_guard lock(state.mutex);
  bool busy = false;
  for (const auto& queue : state.queues) {
    const SweepResult result = sweep(*queue, Reach::kWhatMayHaveStarted);
    busy |= result.collected || result.in_flight;
  }
  if (busy && state::recording(kDispatchCategories)) flight_pool::top_up();
  return busy;
}

void keep_sweeping(Worker& worker) {
  int idle_sweeps = 0;
  while (!worker.stopping()) {
    idle_sweeps = sweep_all() ? 0 : idle_sweeps + 1;
    // Launches use no fence, so one may miss the flag while its flight is not yet visible here.
    // Hence the flag goes up a whole sweep before the thread parks.
    if (idle_sweeps == kIdleSweepsBeforeParking) detail::parked = true;
    if (idle_sweeps > kIdleSweepsBeforeParking) {
      if (detail::parked) worker.sleep(-1);
      idle_sweeps = 0;
    } else {
      worker.sleep(kSweepPeriodNs);
    }
  }
}

}  // namespace

void detail::unpark() noexcept {
  parked = false;
  sweeper.wake();
}

void add(std::unique_ptr<TracedQueue> queue) {
  auto& state = forever<State>();
  const std::lock_guard lock(state.mutex);
  state.queues.push_back(std::move(queue));
}

TracedQueue* find(const hsa::Queue* proxy) {
  auto& state = forever<State>();
  const std::lock_guard lock(state.mutex);
  const auto position = position_of(state, proxy);
  return position != state.queues.end() ? position->get() : nullptr;
}

std::unique_ptr<TracedQueue> remove(const hsa::Queue* proxy) {
  auto& state = forever<State>();
  const std::lock_guard lock(state.mutex);
  const auto position = position_of(state, proxy);
  if (position == state.queues.end()) return nullptr;
  std::unique_ptr<TracedQueue> queue = std::move(*position);
  state.queues.erase(position);
  queue->notes.stop_listening();
  write_off_waiting_dispatches(*queue);
  return queue;
}

void collect_for_the_last_time(TracedQueue& queue) {
  auto& state = forever<State>();
  // The runtime's handler thread may still be about to complete what has finished.
  const auto no_relay_is_due = [&] {
    const std::lock_guard lock(state.mutex);
    return !sweep(queue, Reach::kAll).awaits_relay;
  };
  poll_until(no_relay_is_due, kRelayGraceNs);
  const std::lock_guard lock(state.mutex);
  write_off_flights(queue, Hardware::kStopped);
}

void start_sweeping() {
  bool& sweeping = forever<State>().sweeping;
  sweeping = sweeping || sweeper.start("wavespan-sweep", keep_sweeping);
  if (!sweeping) {
    warn_once("cannot start a thread, so few kernels are recorded. Raise the limit on processes.");
  }
}

void drain() {
  auto& state = forever<State>();
  std::unique_lock lock(state.mutex, std::chrono::system_clock::now() + kLockPatience);
  if (!lock) return;
  std::vector<std::pair<const hsa::Queue*, std::uint64_t>> submitted;
  submitted.reserve(state.queues.size());
  for (const auto& queue : state.queues) {
    submitted.emplace_back(&queue->proxy, hsa::queue_load_write_index_relaxed(&queue->proxy));
  }
  const auto is_drained = [&](const auto& proxy_and_index) {
    const auto [proxy, write_index] = proxy_and_index;
    const auto position = position_of(state, proxy);
    if (position == state.queues.end()) return true;
    const bool all_passed_on = hsa::queue_load_read_index_scacquire(proxy) >= write_index;
    return !sweep(**position, Reach::kWhatMayHaveStarted).in_flight && all_passed_on;
  };
  const auto all_are_drained = [&] {
    const std::lock_guard sweeping(state.mutex);
    submitted.erase(std::remove_if(submitted.begin(), submitted.end(), is_drained),
                    submitted.end());
    return submitted.empty();
  };
  lock.unlock();
  poll_until(all_are_drained, kDrainNs);
  lock.lock();
  for (const auto& queue : state.queues) {
    write_off_waiting_dispatches(*queue);
    sweep(*queue, Reach::kAll);
  }
}

void shut_down() {
  auto& state = forever<State>();
  sweeper.stop(kDrainNs);
  state.sweeping = false;
  const std::lock_guard lock(state.mutex);
  for (auto& owner : state.queues) {
    // The application left it open, so its handler may still run: it is never freed.
    TracedQueue& queue = *owner.release();
    queue.notes.stop_listening();
    const bool locked = queue.lock.lock();
    queue.closed = true;
    if (locked) queue.lock.unlock();
    sweep(queue, Reach::kAll);
    write_off_flights(queue, Hardware::kMayStillRun);
  }
  state.queues.clear();
  flight_pool::release_signals();
}

}  // namespace wavespan::completion
