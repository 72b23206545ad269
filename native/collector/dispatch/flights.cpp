#include "dispatch/flights.h"

#include <mutex>
#include <new>

#include "capture/capture.h"
#include "hsa/functions.h"
#include "support/clock.h"
#include "support/undisturbed.h"

namespace wavespan::flight_pool {
namespace {

// 131,072 dispatches: eight of HIP's queues filled to the brim.
constexpr std::uint32_t kMostGroups = 2048;
constexpr std::uint32_t kGroupsPerReservation = 16;
constexpr std::int32_t kSpareGroups = 8;

std::array<FlightGroup*, kMostGroups> groups{};  // never freed

// A stack: the top group's number, and above it a count of changes, so a stale swap fails.
std::atomic<std::uint64_t> spares{0};
std::atomic<std::int32_t> spare_count{0};

std::mutex growth_mutex;  // guards what follows
std::uint32_t groups_with_signals = 0;
schema::Unfinished* unused_rows = nullptr;
std::int64_t retry_after = 0;

std::uint64_t with_top(std::uint64_t stack, std::uint32_t number) {
  return ((stack >> 32) + 1) << 32 | number;
}

FlightGroup* pop() {
  std::uint64_t stack = spares.load();
  while (const auto number = static_cast<std::uint32_t>(stack)) {
    FlightGroup* group = groups[number - 1];
    if (spares.compare_exchange_weak(stack, with_top(stack, group->next_spare))) {
      --spare_count;
      return group;
    }
  }
  return nullptr;
}

FlightGroup* with_rows(std::uint32_t index) {
  if (groups[index] != nullptr) return groups[index];
  if (unused_rows == nullptr) {
    unused_rows =
        capture::reserve_pending<schema::Unfinished>(kGroupsPerReservation * FlightGroup::kSize);
  }
  auto* group = unused_rows != nullptr ? new (std::nothrow) FlightGroup : nullptr;
  if (group == nullptr) return nullptr;
  group->number = index + 1;
  group->rows = unused_rows;
  unused_rows =
      group->number % kGroupsPerReservation == 0 ? nullptr : unused_rows + FlightGroup::kSize;
  return groups[index] = group;
}

bool make_signals(FlightGroup& group) {
  for (Flight& flight : group.flights) {
    if (flight.signal == hsa::Signal{} &&
        hsa::amd_signal_create(1, 0, nullptr, hsa::kSignalWithoutInterrupt, &flight.signal) !=
            hsa::kSuccess) {
      return false;
    }
  }
  return true;
}

void empty(FlightGroup& group) {
  group.submitted.store(0, std::memory_order_relaxed);
  group.next.store(nullptr, std::memory_order_relaxed);
  group.collected = 0;
}

FlightGroup* make_group() {
  const UndisturbedLock lock(growth_mutex);
  if (groups_with_signals == kMostGroups || boot_ns() < retry_after) return nullptr;
  FlightGroup* group = with_rows(groups_with_signals);
  if (group == nullptr || !make_signals(*group)) {
    retry_after = boot_ns() + kNsPerSecond;  // or a full disk would cost each launch system calls
    return nullptr;
  }
  ++groups_with_signals;
  empty(*group);
  return group;
}

}  // namespace

FlightGroup* take() noexcept {
  FlightGroup* group = pop();
  return group != nullptr ? group : make_group();
}

void give_back(FlightGroup& group) noexcept {
  empty(group);
  std::uint64_t stack = spares.load();
  do {
    group.next_spare.store(static_cast<std::uint32_t>(stack), std::memory_order_relaxed);
  } while (!spares.compare_exchange_weak(stack, with_top(stack, group.number)));
  ++spare_count;
}

void top_up() noexcept {
  for (std::int32_t missing = kSpareGroups - spare_count; missing > 0; --missing) {
    FlightGroup* group = make_group();
    if (group == nullptr) return;
    give_back(*group);
  }
}

void release_signals() noexcept {
  const std::lock_guard lock(growth_mutex);
  // Those of other groups may yet be written to, and go with the runtime.
  while (const FlightGroup* group = pop()) {
    for (const Flight& flight : group->flights) hsa::signal_destroy(flight.signal);
  }
  for (FlightGroup* group : groups) {
    if (group != nullptr) group->flights = {};
  }
  groups_with_signals = 0;
}

}  // namespace wavespan::flight_pool
