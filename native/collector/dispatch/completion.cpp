#include "dispatch/completion.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "dispatch/admission.h"
#include "dispatch/sweep.h"
#include "state/switches.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/poll.h"
#include "support/undisturbed.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan::completion {
namespace {

// A dispatch is promised to be in the capture 10 ms after its end. Waking up is most of a sweep's
// cost, so this leaves only as much again for a late wake-up.
constexpr std::int64_t kSweepPeriodNs = 5'000'000;
constexpr int kIdleSweepsBeforeParking = 16;
// Other tools and raw writes to a ring tell us nothing, so a session looks for them this often.
constexpr std::int64_t kParkedPeriodNs = 100'000'000;
constexpr std::int64_t kHostGraceNs = kNsPerSecond / 4;
constexpr std::chrono::seconds kLockPatience{2};

struct State {
  std::timed_mutex mutex;  // held for each sweep
  std::vector<std::unique_ptr<TracedQueue>> queues;
  std::atomic<bool> sweeping{false};
  std::atomic<std::int64_t> next_start{0};  // when to try again, if no thread could be made
  // Null outside a session. It changes under the mutex.
  std::atomic<void (*)() noexcept> before_each_sweep{nullptr};
  bool (*side_job)() noexcept = nullptr;
  Gate* (*gate_of)(const Agent&) noexcept = nullptr;
};

Worker sweeper;

auto position_of(State& state, const TracedQueue* wanted) {
  return std::find_if(state.queues.begin(), state.queues.end(),
                      [&](const auto& queue) { return queue.get() == wanted; });
}

// False if there was nothing to do and nothing is in flight.
bool sweep_all() {
  auto& state = forever<State>();
  if (const auto prepare = state.before_each_sweep.load()) prepare();
  const std::lock_guard lock(state.mutex);
  bool busy = false;
  for (const auto& queue : state.queues) {
    if (state.before_each_sweep != nullptr) busy |= queue->tend();
    const SweepResult result = sweep(*queue, Reach::kWhatMayHaveStarted);
    busy |= result.collected || result.in_flight;
  }
  if (busy && state::recording(kDispatchCategories)) flight_pool::top_up();
  return (state.side_job != nullptr && state.side_job()) || busy;
}

void keep_sweeping(Worker& worker) {
  int idle_sweeps = 0;
  while (!worker.stopping()) {
    idle_sweeps = sweep_all() ? 0 : idle_sweeps + 1;
    // Launches use no fence, so one may miss the flag while its flight is not yet visible here.
    // Hence the flag goes up a whole sweep before the thread parks.
    if (idle_sweeps == kIdleSweepsBeforeParking) detail::parked = true;
    if (idle_sweeps > kIdleSweepsBeforeParking && detail::parked) {
      worker.sleep(forever<State>().before_each_sweep != nullptr ? kParkedPeriodNs : -1);
      idle_sweeps = detail::parked ? kIdleSweepsBeforeParking : 0;
    } else {
      if (idle_sweeps > kIdleSweepsBeforeParking) idle_sweeps = 0;
      worker.sleep(kSweepPeriodNs);
    }
  }
}

// With the mutex. While there is no thread, it counts as parked, so that launches try again.
void start_sweeping(State& state) {
  state.sweeping = state.sweeping || sweeper.start("wavespan-sweep", keep_sweeping);
  if (state.sweeping) return;
  state.next_start = boot_ns() + kParkedPeriodNs;
  detail::parked = true;
  warn_once("cannot start a thread, so kernels are recorded late. Raise the limit on processes.");
}

void stop_sweeping(State& state) {
  sweeper.stop(kDrainNs);
  state.sweeping = false;
}

}  // namespace

void detail::unpark() noexcept {
  auto& state = forever<State>();
  if (!state.sweeping && boot_ns() >= state.next_start) {
    const UndisturbedLock lock(state.mutex, std::try_to_lock);
    if (lock && state.before_each_sweep != nullptr) start_sweeping(state);
  }
  if (!state.sweeping) return;
  parked = false;
  sweeper.wake();
}

void make_room() {
  auto& state = forever<State>();
  const std::lock_guard lock(state.mutex);
  state.queues.reserve(state.queues.size() + 1);
}

void add(std::unique_ptr<TracedQueue> queue) {
  auto& state = forever<State>();
  const std::lock_guard lock(state.mutex);
  state.queues.push_back(std::move(queue));
  TracedQueue& added = *state.queues.back();
  if (state.before_each_sweep != nullptr) added.begin_session();
  if (state.gate_of != nullptr) added.set_gate(state.gate_of(added.agent));
}

std::unique_ptr<TracedQueue> remove(const TracedQueue& queue) {
  auto& state = forever<State>();
  const std::lock_guard lock(state.mutex);
  const auto position = position_of(state, &queue);
  if (position == state.queues.end()) return nullptr;
  std::unique_ptr<TracedQueue> removed = std::move(*position);
  state.queues.erase(position);
  if (state.before_each_sweep != nullptr) removed->end_session();
  // A session that ends from now on will not look at it, and would call its kernels unfinished.
  sweep(*removed, Reach::kAll);
  return removed;
}

void collect_for_the_last_time(TracedQueue& queue) {
  auto& state = forever<State>();
  // A host thread may still be about to complete what has finished.
  const auto nothing_is_due = [&] {
    const std::lock_guard lock(state.mutex);
    return !sweep(queue, Reach::kAll).awaits_host;
  };
  poll_until(nothing_is_due, kHostGraceNs);
  const std::lock_guard lock(state.mutex);
  write_off_flights(queue, Hardware::kStopped);
  agents::forget_queue(queue.agent, queue.number);
}

void set_gates(Gate* (*gate_of)(const Agent&) noexcept) {
  auto& state = forever<State>();
  const std::unique_lock lock(state.mutex, std::chrono::system_clock::now() + kLockPatience);
  if (!lock) return;
  state.gate_of = gate_of;
  for (const auto& queue : state.queues) {
    queue->set_gate(gate_of != nullptr ? gate_of(queue->agent) : nullptr);
  }
}

bool take_side_job(bool (*job)() noexcept) {
  auto& state = forever<State>();
  const std::unique_lock lock(state.mutex, std::chrono::system_clock::now() + kLockPatience);
  if (!lock || (job != nullptr && state.before_each_sweep == nullptr)) return false;
  state.side_job = job;
  return true;
}

void with_queues_of(const Agent& gpu,
                    const std::function<void(const std::vector<TracedQueue*>&)>& act) {
  auto& state = forever<State>();
  std::vector<TracedQueue*> queues;
  const std::lock_guard lock(state.mutex);
  for (const auto& queue : state.queues) {
    if (queue->agent.handle != gpu.handle) continue;
    sweep(*queue, Reach::kWhatMayHaveStarted);
    queues.push_back(queue.get());
  }
  act(queues);
}

void begin_session(void (*before_each_sweep)() noexcept) {
  auto& state = forever<State>();
  before_each_sweep();
  waiting_dispatches.start();
  const std::lock_guard lock(state.mutex);
  start_sweeping(state);
  state.before_each_sweep = before_each_sweep;
  for (const auto& queue : state.queues) queue->begin_session();
  if (state.sweeping) detail::unpark();
}

void end_session() {
  auto& state = forever<State>();
  if (const auto prepare = state.before_each_sweep.load()) prepare();
  std::unique_lock lock(state.mutex, std::chrono::system_clock::now() + kLockPatience);
  if (!lock) return;
  std::vector<std::pair<const TracedQueue*, std::uint64_t>> submitted;
  guarded([&] {
    for (const auto& queue : state.queues) {
      submitted.emplace_back(queue.get(), queue->reserved_below());
    }
  });
  const auto is_drained = [&](const auto& queue_and_index) {
    const auto position = position_of(state, queue_and_index.first);
    if (position == state.queues.end()) return true;
    const bool all_handed_over = (*position)->handed_over_below() >= queue_and_index.second;
    return !sweep(**position, Reach::kWhatMayHaveStarted).in_flight && all_handed_over;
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
  state.before_each_sweep = nullptr;
  for (const auto& queue : state.queues) {
    queue->end_session();
    sweep(*queue, Reach::kAll);
  }
  lock.unlock();
  if (state::exiting()) stop_sweeping(state);  // the runtime's destructors come next
}

void shut_down() {
  auto& state = forever<State>();
  stop_sweeping(state);
  const std::lock_guard lock(state.mutex);
  for (auto& owner : state.queues) {
    // The application left it open, so a hook may still be in it: it is never freed.
    TracedQueue& queue = *owner.release();
    sweep(queue, Reach::kAll);
    write_off_flights(queue, Hardware::kMayStillRun);
  }
  state.queues.clear();
  flight_pool::release_signals();
}

}  // namespace wavespan::completion
