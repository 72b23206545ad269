// Dispatches between submission and collection. Each has a pooled signal that raises no interrupt,
// and a pending slot in the capture that names it if the process dies meanwhile.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "hsa/abi.h"
#include "signals/loans.h"
#include "support/prefetch.h"
#include "wavespan_schema.h"

namespace wavespan {

// Where a flight's times arrive.
enum class Timing : std::uint8_t {
  kOwnSignal,  // the GPU completes `signal`
  kBorrowed,   // the application's signal, through the flight's loan
  kForwarded,  // a host thread completes `signal`
};

struct Flight {
  static constexpr std::uint64_t kUnnamed = std::uint64_t{1} << 63;

  hsa::Signal signal{};
  // The dispatch's. At a gate, barriers have flights too, with 0, and so have the kernels that are
  // not recorded, with kUnnamed beside their index.
  std::uint64_t id = 0;
  std::uint32_t generation = 0;  // of the capture that it belongs to
  Timing timing = Timing::kOwnSignal;
  bool in_order = false;  // it starts only when all earlier ones have finished
  bool recorded = false;
  bool sampled = false;
};

// Flights are pooled in groups, so that a queue fills and a sweep reads consecutive memory. A
// kernel that hangs keeps only its own group out of the pool.
struct FlightGroup {
  static constexpr std::uint32_t kSize = 64;

  std::atomic<std::uint32_t> submitted{0};
  std::atomic<FlightGroup*> next{nullptr};  // in its queue; set when this one is full
  schema::Unfinished* rows = nullptr;

  alignas(64) std::uint64_t collected = 0;  // a bit per flight, for the sweep alone
  // Collected ones whose signal another tool has raised, and will lower when it is done with it.
  std::uint64_t held = 0;
  std::uint32_t number = 0;  // in the pool, from 1
  std::atomic<std::uint32_t> next_spare{0};

  alignas(64) std::array<Flight, kSize> flights{};
  std::array<loans::Loan, kSize> loans{};
};

namespace flight_pool {

// Null if too many dispatches are in flight. It takes no lock unless it has to make a group.
FlightGroup* take() noexcept;
// Its signals must be rearmed, and its rows retired.
void give_back(FlightGroup& group) noexcept;
// Makes groups ahead of need, to spare launching threads the work.
void top_up() noexcept;
// For when the runtime unloads and no queue has a group any more.
void release_signals() noexcept;

}  // namespace flight_pool

// One queue's flights, in submission order. Launches add and the sweep removes,
// without a lock between them.
class FlightList {
 public:
  struct Place {
    Flight* flight;  // null if there is none
    schema::Unfinished* row;
    loans::Loan* loan;
  };

  // The same place is offered until it is committed.
  Place reserve() noexcept { return make_room() ? next() : Place{}; }
  bool make_room() noexcept { return filled_ != FlightGroup::kSize || extend(); }
  [[nodiscard]] Place next() const noexcept { return {flight_, row_, &last_->loans[filled_]}; }
  [[gnu::always_inline]] void commit() noexcept {
    // The sweeping thread's core had the coming places last.
    prefetch_to_write<sizeof *row_, kPlacesAhead * sizeof *row_>(++row_);
    prefetch_to_write<sizeof *flight_, kPlacesAhead * sizeof *flight_>(++flight_);
    last_->submitted.store(++filled_, std::memory_order_release);
  }

  // The one that was committed last. There must be one.
  [[nodiscard]] const Flight& newest() const noexcept { return last_->flights[filled_ - 1]; }

  std::atomic<FlightGroup*> first{nullptr};

 private:
  static constexpr std::uint32_t kPlacesAhead = 2;

  [[gnu::noinline]] bool extend() noexcept {
    FlightGroup* group = flight_pool::take();
    if (group == nullptr) return false;
    (last_ != nullptr ? last_->next : first).store(group, std::memory_order_release);
    last_ = group;
    filled_ = 0;
    flight_ = group->flights.data();
    row_ = group->rows;
    prefetch_to_write<(kPlacesAhead + 1) * sizeof(schema::Unfinished)>(group->rows);
    return true;
  }

  FlightGroup* last_ = nullptr;
  Flight* flight_ = nullptr;  // its next free one, and that one's row
  schema::Unfinished* row_ = nullptr;
  std::uint32_t filled_ = FlightGroup::kSize;
};

}  // namespace wavespan
