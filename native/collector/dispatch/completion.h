// The traced queues, and the one thread that sweeps them for finished dispatches.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "dispatch/traced_queue.h"

namespace wavespan::completion {

// After this, the next add() cannot fail.
void make_room();
void add(std::unique_ptr<TracedQueue> queue);
// Stops sweeping a queue, and hands it back, while the runtime can still be asked about it.
std::unique_ptr<TracedQueue> remove(const TracedQueue& queue);
// For a removed queue that will run nothing more: what has not finished never will.
void collect_for_the_last_time(TracedQueue& queue);

// `before_each_sweep` runs on the sweeping thread, ten times a second at least.
void begin_session(void (*before_each_sweep)() noexcept);
// Waits a second at most for what was submitted so far. The rest is recorded as unfinished. At
// exit it also ends the thread.
void end_session();
// Ends the thread, and lets go of every queue and signal.
void shut_down();

// Gives each queue, present and future, its GPU's gate. Null takes the gates away.
void set_gates(Gate* (*gate_of)(const Agent&) noexcept);
// Calls `act` under the sweep's lock with the GPU's queues, which it has just swept.
void with_queues_of(const Agent& gpu,
                    const std::function<void(const std::vector<TracedQueue*>&)>& act);

// Has each sweep end with `job`, which spares another thread the same wake-ups. The job says
// whether it has work left; call expect_work() when it gets more. Null ends that. False if nothing
// has changed, as outside a session.
bool take_side_job(bool (*job)() noexcept);

namespace detail {
inline std::atomic<bool> parked{false};
void unpark() noexcept;
}  // namespace detail

// Call it after adding a flight, or when a queue needs tending.
inline void expect_work() noexcept {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (detail::parked.load(std::memory_order_relaxed)) detail::unpark();
}

}  // namespace wavespan::completion
