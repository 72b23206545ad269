// Matches one GPU's samples to their dispatches. It is not thread-safe.
//
// A sample names only a slot of a hardware ring. The GPU frees a slot as soon as its kernel starts,
// so several dispatches that had the same slot can be waiting, running or finished at once. They
// are told apart by the kernel that holds the sample's PC, and by their times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <unordered_map>
#include <vector>

#include "wavespan_schema.h"

namespace wavespan::sampling {

struct Slot {
  std::uint32_t doorbell = 0;
  std::uint32_t index = 0;
};

// A dispatch that has been given a slot.
struct Mark {
  Slot slot;
  std::uint64_t dispatch = 0;
  std::int64_t launch = 0;  // it cannot have started before
  std::uint32_t kernel = 0;
  std::uint32_t queue = 0;
  bool selected = true;  // by the kernel filter
};

struct Sighting {
  schema::PcSample row;  // `kernel` is the one that holds the PC, or 0
  Slot slot;
  bool selected = true;
  bool ambiguous = false;  // another dispatch fits as well as the one in `row`
};

class Correlator {
 public:
  // How long a sample waits for a dispatch to finish before it goes to the likeliest.
  static constexpr std::int64_t kPatienceNs = 500'000'000;
  static constexpr std::size_t kMostWaiting = std::size_t{1} << 18;

  // In each queue's order, and before the dispatch's samples and its end.
  void mark(const Mark& mark);
  // If the GPU gave no times, `start` is 0 and `end` is any moment after the true one.
  void finish(std::uint64_t dispatch, std::int64_t start, std::int64_t end);

  // Each appends the samples that it settles. One that matched has its dispatch's ids.
  void add(Sighting sample, std::int64_t now, std::vector<Sighting>& settled);
  void settle_waiting(std::int64_t now, std::vector<Sighting>& settled);

  // These enclose a flush: after it, a dispatch that had finished before has no samples to come.
  void begin_flush() { ++flushes_; }
  void end_flush();

  [[nodiscard]] std::size_t dispatches() const { return slot_of_.size(); }

 private:
  static constexpr std::uint64_t kUnfinished = UINT64_MAX;

  struct Occupant {
    Mark mark;
    std::int64_t start = 0;  // 0 if unknown
    std::int64_t end = 0;
    std::uint64_t finished_at_flush = kUnfinished;
  };
  struct Waiting {
    Sighting sample;
    std::int64_t since;
  };

  // False if it would rather wait, and may.
  bool match(Sighting& sample, bool may_wait) const;
  void write_off_queue(std::uint32_t queue, std::int64_t time);

  std::unordered_map<std::uint64_t, std::vector<Occupant>> by_slot_;  // oldest first
  std::unordered_map<std::uint64_t, std::uint64_t> slot_of_;          // by dispatch
  std::unordered_map<std::uint32_t, std::uint32_t> queue_of_doorbell_;
  std::deque<Waiting> waiting_;
  std::uint64_t flushes_ = 0;
};

}  // namespace wavespan::sampling
