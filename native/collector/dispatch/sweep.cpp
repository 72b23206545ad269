#include "dispatch/sweep.h"

#include <algorithm>
#include <array>
#include <utility>

#include "capture/capture.h"
#include "dispatch/sampler.h"
#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "signals/forwarders.h"

namespace wavespan {
namespace {

// Dispatches start in order, and no GPU runs this many of one queue at once.
constexpr std::uint32_t kMostRunning = 1024;
constexpr std::uint64_t kAllCollected = ~std::uint64_t{0};

LossCounter dispatches_without_times{loss::kDispatchWithoutTimestamps};
LossCounter reused_signals{loss::kDispatchSignalReused};
LossCounter reversed_dispatch_times{loss::kReversedTimestamps};

// Turns a GPU's ticks into ns of CLOCK_BOOTTIME. The runtime's conversion takes a lock and is
// linear between its recalibrations, so it is asked only for the two ends of a range.
class TickScale {
 public:
  TickScale(const Agent& agent, hsa::Interval ticks) : first_tick_(ticks.start) {
    if (ticks.end == 0) return;
    std::uint64_t last_ns = 0;
    // The end first: it may cause a recalibration, which must not come between the two.
    hsa::profiling_convert_tick_to_system_domain(agent.handle, ticks.end, &last_ns);
    hsa::profiling_convert_tick_to_system_domain(agent.handle, ticks.start, &first_ns_);
    if (ticks.end > ticks.start && last_ns > first_ns_) {
      ns_per_tick_ =
          (static_cast<Wide>(last_ns - first_ns_) << kFractionBits) / (ticks.end - ticks.start);
    }
  }

  // ROCm 7.2 converts nothing once it has begun to shut down.
  [[nodiscard]] bool is_known() const { return first_ns_ != 0; }

  [[nodiscard]] std::int64_t ns(std::uint64_t tick) const {
    return first_ns_ + (static_cast<Wide>(tick - first_tick_) * ns_per_tick_ >> kFractionBits);
  }

 private:
  using Wide = __uint128_t;
  static constexpr unsigned kFractionBits = 48;

  std::uint64_t first_tick_;
  std::uint64_t first_ns_ = 0;
  std::uint64_t ns_per_tick_ = 0;  // fixed point
};

template <class Visit>
void for_each_bit(std::uint64_t bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

std::uint64_t uncollected(const FlightGroup& group) {
  const std::uint32_t submitted = group.submitted.load(std::memory_order_acquire);
  const std::uint64_t used =
      submitted == FlightGroup::kSize ? kAllCollected : (std::uint64_t{1} << submitted) - 1;
  return used & ~group.collected;
}

bool has_ended(FlightGroup& group, unsigned i) {
  const Flight& flight = group.flights[i];
  if (flight.timing == Timing::kBorrowed) {
    return loans::poll(group.loans[i]) != loans::Outcome::kRunning;
  }
  if (hsa::has_completed(flight.signal)) return true;
  // AMD's SDK may keep the value up until a whole batch has ended.
  const hsa::Interval ticks = hsa::ticks_of(flight.signal);
  return ticks.start != 0 && ticks.end != 0;
}

void rearm_if_free(FlightGroup& group, std::uint64_t flights) {
  for_each_bit(flights, [&](unsigned i) {
    const Flight& flight = group.flights[i];
    const bool is_free = flight.timing == Timing::kBorrowed || hsa::has_completed(flight.signal);
    if (is_free) hsa::rearm(flight.signal);
    const std::uint64_t bit = std::uint64_t{1} << i;
    group.held = is_free ? group.held & ~bit : group.held | bit;
  });
}

// `row` is null if the flight has no times.
void tell_gate(Gate& gate, const Flight& flight, const schema::Dispatch* row) {
  if (gate.awaited == 0 || flight.id != gate.awaited) return;
  gate.ended = row != nullptr ? *row : schema::Dispatch{};
}

// Hands finished flights to each service that wants them.
void complete(const TracedQueue& queue, FlightGroup& group, std::uint64_t finished) {
  static std::array<hsa::Interval, FlightGroup::kSize> ticks;
  static std::array<schema::Dispatch, FlightGroup::kSize> sampled;

  const std::uint32_t generation = capture::generation();
  std::uint64_t current = 0;  // the others' capture has closed
  hsa::Interval range{UINT64_MAX, 0};
  for_each_bit(finished, [&](unsigned i) {
    const Flight& flight = group.flights[i];
    if (flight.generation != generation || generation == 0) return;
    current |= std::uint64_t{1} << i;
    const bool borrowed = flight.timing == Timing::kBorrowed;
    const bool spoiled = borrowed && group.loans[i].outcome == loans::Outcome::kSpoiled;
    hsa::Interval& own = ticks[i] = borrowed ? group.loans[i].times : hsa::ticks_of(flight.signal);
    if (spoiled || own.start == 0 || own.end == 0) {
      own = {};
      if (flight.recorded) (spoiled ? reused_signals : dispatches_without_times).add();
      return;
    }
    if (own.end < own.start) {
      std::swap(own.start, own.end);
      if (flight.recorded) reversed_dispatch_times.add();
    }
    range = {std::min(range.start, own.start), std::max(range.end, own.end)};
  });

  const TickScale scale(queue.agent, range);
  std::uint64_t recorded = 0;
  std::size_t sampled_count = 0;
  for_each_bit(current, [&](unsigned i) {
    const Flight& flight = group.flights[i];
    const bool timed = ticks[i].end != 0 && scale.is_known();
    if (flight.recorded && ticks[i].end != 0 && !timed) dispatches_without_times.add();
    schema::Dispatch& row = group.rows[i];
    if (timed) {
      row.start = scale.ns(ticks[i].start);
      row.end = scale.ns(ticks[i].end);
    }
    if (flight.recorded && timed) recorded |= std::uint64_t{1} << i;
    if (!flight.sampled) return;
    schema::Dispatch& seen = sampled[sampled_count++] = row;
    seen.id = flight.id;
    if (!timed) seen.start = seen.end = 0;
  });
  if (queue.gate != nullptr) {
    for_each_bit(finished, [&](unsigned i) {
      tell_gate(*queue.gate, group.flights[i], (recorded >> i & 1) != 0 ? &group.rows[i] : nullptr);
    });
  }
  // Each run of neighbours goes straight from its pending rows into the capture.
  static_assert(sizeof(schema::Unfinished) == sizeof(schema::Dispatch));
  while (recorded != 0) {
    const std::uint64_t rest = recorded & (recorded + (recorded & -recorded));
    capture::write_dispatches(group.rows + __builtin_ctzll(recorded),
                              __builtin_popcountll(recorded ^ rest));
    recorded = rest;
  }
  if (sampled_count > 0) {
    dispatch_sampler.load()->finished(queue.agent, sampled.data(), sampled_count);
  }
}

}  // namespace

SweepResult sweep(TracedQueue& queue, Reach reach) noexcept {
  SweepResult result;
  std::uint32_t running = 0;
  bool rest_has_not_started = false;
  std::atomic<FlightGroup*>* link = &queue.flights.first;
  while (FlightGroup* group = link->load(std::memory_order_acquire)) {
    std::uint64_t finished = 0;
    // The GPU has each signal's cache line, and a launching thread each row's.
    for_each_bit(uncollected(*group), [&](unsigned i) {
      prefetch_to_write(&hsa::memory_of(group->flights[i].signal));
      prefetch_to_write<sizeof(schema::Unfinished)>(&group->rows[i]);
    });
    for_each_bit(uncollected(*group), [&](unsigned i) {
      const Flight& flight = group->flights[i];
      if (rest_has_not_started) return;
      if (has_ended(*group, i)) {
        finished |= std::uint64_t{1} << i;
        return;
      }
      result.in_flight = true;
      const bool forwarded = flight.timing == Timing::kForwarded;
      result.awaits_host |= forwarded;
      if (forwarded || reach == Reach::kAll) return;  // it may have ended on the GPU
      rest_has_not_started = (flight.in_order && running > 0) || running == kMostRunning;
      ++running;
    });
    if (finished != 0) {
      complete(queue, *group, finished);
      for_each_bit(finished, [&](unsigned i) { capture::retire(group->rows[i]); });
      group->collected |= finished;
      result.collected = true;
    }
    rearm_if_free(*group, finished | group->held);
    result.awaits_host |= group->held != 0;
    if (rest_has_not_started) break;
    FlightGroup* next = group->next.load(std::memory_order_acquire);
    if (group->collected == kAllCollected && group->held == 0 && next != nullptr) {
      link->store(next, std::memory_order_relaxed);
      flight_pool::give_back(*group);
    } else {
      link = &group->next;
    }
  }
  return result;
}

InFlight in_flight_on(const TracedQueue& queue) noexcept {
  InFlight found;
  for (const FlightGroup* group = queue.flights.first; group != nullptr; group = group->next) {
    const std::uint64_t left = uncollected(*group);
    for (std::uint64_t bits = left; bits != 0 && found.oldest_kernel == 0; bits &= bits - 1) {
      found.oldest_kernel = group->flights[__builtin_ctzll(bits)].id;
    }
    if (left != 0) found.ends_in_barrier = group->flights[63 - __builtin_clzll(left)].id == 0;
  }
  return found;
}

void write_off_flights(TracedQueue& queue, Hardware hardware) noexcept {
  FlightGroup* next = queue.flights.first.exchange(nullptr);
  while (FlightGroup* group = next) {
    next = group->next;
    const std::uint64_t unfinished = uncollected(*group);
    bool reusable = group->held == 0;
    for_each_bit(unfinished, [&](unsigned i) {
      const Flight& flight = group->flights[i];
      if (flight.timing == Timing::kForwarded && hardware == Hardware::kStopped) {
        SignalForwarder::cancel_with(reinterpret_cast<void*>(flight.signal));
      }
      reusable &= hardware == Hardware::kStopped && hsa::value_of(flight.signal) <= 1;
      if (flight.timing == Timing::kBorrowed) loans::cancel(group->loans[i]);
      if (queue.gate != nullptr) tell_gate(*queue.gate, flight, nullptr);
      if (flight.recorded && flight.generation == capture::generation()) {
        schema::Unfinished row = group->rows[i];
        row.end = boot_ns();
        capture::write(row);
      }
      capture::retire(group->rows[i]);
    });
    if (!reusable) continue;
    for_each_bit(unfinished, [&](unsigned i) { hsa::rearm(group->flights[i].signal); });
    flight_pool::give_back(*group);
  }
}

}  // namespace wavespan
