#include "devices/copies_in_flight.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "capture/capture.h"
#include "dispatch/completion.h"
#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "signals/copy_times.h"
#include "signals/loans.h"
#include "support/poll.h"
#include "support/prefetch.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan::copies {

struct InFlight::Slot {
  schema::Copy row;
  // Of the capture that awaits it. Whoever sets this to 0 records the copy or counts its loss.
  std::atomic<std::uint32_t> generation{0};
  loans::Loan loan;
  std::atomic<bool> borrows{false};  // whoever clears this may look at the loan
};

namespace {

using Slot = InFlight::Slot;

// Missing timestamps convert to a time long before the launch; true ones are microseconds off.
constexpr std::int64_t kClockErrorNs = kNsPerSecond;

constexpr std::int64_t kCollectPeriodNs = 5'000'000;  // as for kernels

LossCounter unfinished{loss::kCopyUnfinished};
LossCounter missing_times{loss::kCopyWithoutTimestamps};
LossCounter reversed_times{loss::kReversedCopyTimestamps};
LossCounter times_not_passed_on{loss::kCopyTimesNotPassedOn};
LossCounter reused_signals{loss::kCopySignalReused};

// The lowest free slot is taken, so few are ever touched.
class Slots {
 public:
  Slot* take() {
    for (std::size_t word = 0; word < taken_.size(); ++word) {
      for (std::uint64_t bits = taken_[word]; ~bits != 0;) {
        const unsigned bit = __builtin_ctzll(~bits);
        if (taken_[word].compare_exchange_weak(bits, bits | std::uint64_t{1} << bit)) {
          return &slots_[(word * kWordBits) + bit];
        }
      }
    }
    return nullptr;
  }

  void give_back(const Slot& slot) {
    const std::size_t index = &slot - slots_.data();
    taken_[index / kWordBits] &= ~(std::uint64_t{1} << index % kWordBits);
  }

  [[nodiscard]] bool empty() const {
    return std::all_of(taken_.begin(), taken_.end(), [](const auto& bits) { return bits == 0; });
  }

  template <class Visit>
  void for_each_taken(Visit visit) {
    for (std::size_t word = 0; word < taken_.size(); ++word) {
      for (std::uint64_t bits = taken_[word]; bits != 0; bits &= bits - 1) {
        visit(slots_[(word * kWordBits) + __builtin_ctzll(bits)]);
      }
    }
  }

 private:
  static constexpr std::size_t kWordBits = 64;
  static constexpr std::size_t kSlots = 2048;  // as many as there are forwarders

  std::array<std::atomic<std::uint64_t>, kSlots / kWordBits> taken_{};
  std::array<Slot, kSlots> slots_{};
} slots;

// Where kernels are swept, copies are collected in the same wake-up. Else they have a thread.
std::atomic<bool> swept{false};
Worker collector;
std::atomic<bool> parked{false};

void record(schema::Copy& row, hsa::Interval ns) {
  row.start = static_cast<std::int64_t>(ns.start);
  row.end = static_cast<std::int64_t>(ns.end);
  if (std::min(row.start, row.end) < std::max<std::int64_t>(row.launch - kClockErrorNs, 1)) {
    missing_times.add();
    return;
  }
  if (row.end < row.start) {
    std::swap(row.start, row.end);
    reversed_times.add();
  }
  capture::write(row);
}

bool is_awaited(Slot& slot) {
  const std::uint32_t generation = slot.generation.exchange(0);
  return generation != 0 && generation == capture::generation();
}

void on_forwarded(hsa::Signal own, hsa::Signal application, void* data) {
  auto& slot = *static_cast<Slot*>(data);
  hsa::Interval ns{};
  if (hsa::usable() && hsa::profiling_get_async_copy_time(own, &ns) == hsa::kSuccess) {
    if (!copy_times::keep(application, ns)) times_not_passed_on.add();
    // A copy that ran as a kernel also answers hsa_amd_profiling_get_dispatch_time.
    const hsa::Interval ticks = hsa::ticks_of(own);
    if (ticks.end != 0 && loans::settle(application)) hsa::set_ticks(application, ticks);
  }
  if (is_awaited(slot)) record(slot.row, ns);
  slots.give_back(slot);
}

// For a slot whose `borrows` this thread has cleared.
void record_if_ended(Slot& slot) {
  const loans::Outcome outcome = loans::poll(slot.loan);
  if (outcome == loans::Outcome::kRunning) {
    slot.borrows = true;
    return;
  }
  if (is_awaited(slot)) {
    outcome == loans::Outcome::kEnded ? record(slot.row, slot.loan.times) : reused_signals.add();
  }
  slots.give_back(slot);
}

// From any thread. False if no copy was in flight.
bool collect() noexcept {
  // Other cores and the GPU have their cache lines, so those of several are fetched at once.
  std::array<Slot*, 16> batch{};
  std::size_t count = 0;
  const auto finish_batch = [&] {
    for (std::size_t i = 0; i < count; ++i) record_if_ended(*batch[i]);
    count = 0;
  };
  bool found_any = false;
  slots.for_each_taken([&](Slot& slot) {
    found_any = true;
    if (!slot.borrows.exchange(false)) return;
    loans::prefetch(slot.loan);
    prefetch_to_write<sizeof slot.row>(&slot.row);
    batch[count++] = &slot;
    if (count == batch.size()) finish_batch();
  });
  finish_batch();
  return found_any;
}

void keep_collecting(Worker& worker) {
  constexpr int kIdleRoundsBeforeParking = 16;
  for (int idle_rounds = kIdleRoundsBeforeParking; !worker.stopping();) {
    parked = idle_rounds >= kIdleRoundsBeforeParking;
    if (parked && slots.empty()) worker.sleep(-1);
    parked = false;
    worker.sleep(kCollectPeriodNs);
    idle_rounds = slots.empty() ? idle_rounds + 1 : 0;
    collect();
  }
}

// They still complete, but no capture awaits them any more.
void write_off() {
  slots.for_each_taken([](Slot& slot) {
    if (is_awaited(slot)) unfinished.add();
    if (!slot.borrows.exchange(false)) return;
    loans::cancel(slot.loan);
    slots.give_back(slot);
  });
}

}  // namespace

InFlight::InFlight(const schema::Copy& row, hsa::Signal application) noexcept
    : slot_(slots.take()) {
  if (slot_ == nullptr) {
    collect();
    slot_ = slots.take();
  }
  if (slot_ == nullptr) return;
  slot_->row = row;
  slot_->generation = capture::generation();
  signal_ = loans::open(slot_->loan, loans::Work::kCopy, application)
                ? application
                : forwarder_.emplace(application, on_forwarded, slot_).signal();
  if (signal_ == hsa::Signal{}) cancel();
}

void InFlight::submitted() noexcept {
  if (forwarder_) return;  // its slot may be another copy's by now
  slot_->borrows = true;
  if (swept.load(std::memory_order_relaxed)) return completion::expect_work();
  if (parked) collector.wake();
}

void InFlight::cancel() noexcept {
  forwarder_ ? forwarder_->cancel() : loans::cancel(slot_->loan);
  slot_->generation = 0;
  slots.give_back(*slot_);
}

void begin_session() noexcept {
  swept = completion::take_side_job(collect);
  if (!swept && !collector.start("wavespan-copies", keep_collecting)) {
    warn_once("cannot start a thread, so copies are recorded late. Raise the limit on processes.");
  }
}

void end_session() noexcept {
  if (swept.exchange(false)) completion::take_side_job(nullptr);
  collector.stop(kDrainNs);
  poll_until([] { return collect(), slots.empty(); }, kDrainNs);
  write_off();
}

void forget_all() noexcept {
  write_off();
  slots.for_each_taken([](const Slot& slot) { slots.give_back(slot); });
}

void after_fork_in_child() noexcept {
  swept = false;
  collector.forget();
}

}  // namespace wavespan::copies
