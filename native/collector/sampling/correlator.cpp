#include "sampling/correlator.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace wavespan::sampling {
namespace {

// A sample's and a dispatch's ticks are converted at different moments, and the runtime aims at an
// error of a microsecond. A miss by less than the first figure is put down to that rather than to a
// dispatch whose times are unknown, and one by more than the second is no match at all.
constexpr std::int64_t kUsualErrorNs = 5'000;
constexpr std::int64_t kGreatestErrorNs = 100'000;

std::uint64_t key_of(Slot slot) { return std::uint64_t{slot.doorbell} << 32 | slot.index; }

}  // namespace

void Correlator::mark(const Mark& mark) {
  std::uint32_t& queue = queue_of_doorbell_.emplace(mark.slot.doorbell, mark.queue).first->second;
  if (queue != mark.queue) write_off_queue(std::exchange(queue, mark.queue), mark.launch);
  by_slot_[key_of(mark.slot)].push_back({mark});
  slot_of_[mark.dispatch] = key_of(mark.slot);
}

// Its doorbell has gone to another queue, so what it left unfinished has ended by now.
void Correlator::write_off_queue(std::uint32_t queue, std::int64_t time) {
  for (auto& [key, occupants] : by_slot_) {
    for (Occupant& occupant : occupants) {
      if (occupant.mark.queue != queue || occupant.finished_at_flush != kUnfinished) continue;
      occupant.end = time;
      occupant.finished_at_flush = flushes_;
    }
  }
}

void Correlator::finish(std::uint64_t dispatch, std::int64_t start, std::int64_t end) {
  const auto slot = slot_of_.find(dispatch);
  if (slot == slot_of_.end()) return;
  std::vector<Occupant>& occupants = by_slot_[slot->second];
  Occupant& occupant = *std::find_if(occupants.rbegin(), occupants.rend(), [&](const auto& each) {
    return each.mark.dispatch == dispatch;
  });
  occupant = {occupant.mark, start, end, flushes_};
}

bool Correlator::match(Sighting& sample, bool may_wait) const {
  const auto slot = by_slot_.find(key_of(sample.slot));
  if (slot == by_slot_.end()) return true;
  const std::int64_t time = sample.row.start;
  const Occupant* best = nullptr;
  std::int64_t least_miss = INT64_MAX;
  bool any_unfinished = false;
  bool ambiguous = false;
  for (const Occupant& occupant : slot->second) {
    if (sample.row.kernel != 0 && sample.row.kernel != occupant.mark.kernel) continue;
    const bool timed = occupant.start != 0;
    const std::int64_t early = (timed ? occupant.start : occupant.mark.launch) - time;
    const std::int64_t late = occupant.end != 0 ? time - occupant.end : 0;
    std::int64_t miss = std::max({early, late, std::int64_t{0}});
    if (miss > kGreatestErrorNs) continue;
    if (!timed) miss += kUsualErrorNs;
    // Dispatches start in order, so an unfinished one before a running one is running too.
    ambiguous |= miss == 0 && (least_miss == 0 || any_unfinished);
    any_unfinished |= occupant.finished_at_flush == kUnfinished;
    if (miss < least_miss) {
      best = &occupant;
      least_miss = miss;
    }
  }
  if (best == nullptr) return true;
  if (may_wait && any_unfinished && (least_miss > 0 || ambiguous)) return false;
  sample.row.dispatch = best->mark.dispatch;
  sample.row.queue = best->mark.queue;
  sample.row.kernel = best->mark.kernel;
  sample.selected = best->mark.selected;
  sample.ambiguous = ambiguous;
  return true;
}

void Correlator::add(Sighting sample, std::int64_t now, std::vector<Sighting>& settled) {
  if (match(sample, true)) {
    settled.push_back(sample);
    return;
  }
  waiting_.push_back({sample, now});
  if (waiting_.size() <= kMostWaiting) return;
  match(waiting_.front().sample, false);
  settled.push_back(waiting_.front().sample);
  waiting_.pop_front();
}

void Correlator::settle_waiting(std::int64_t now, std::vector<Sighting>& settled) {
  auto kept = waiting_.begin();
  for (Waiting& waiting : waiting_) {
    if (match(waiting.sample, now - waiting.since < kPatienceNs)) {
      settled.push_back(waiting.sample);
    } else {
      *kept++ = waiting;
    }
  }
  waiting_.erase(kept, waiting_.end());
}

void Correlator::end_flush() {
  std::int64_t earliest_waiting = INT64_MAX;
  for (const Waiting& waiting : waiting_) {
    earliest_waiting = std::min(earliest_waiting, waiting.sample.row.start);
  }
  const auto retire = [&](const Occupant& occupant) {
    if (occupant.finished_at_flush >= flushes_) return false;
    if (occupant.end + kGreatestErrorNs >= earliest_waiting) return false;
    slot_of_.erase(occupant.mark.dispatch);
    return true;
  };
  for (auto slot = by_slot_.begin(); slot != by_slot_.end();) {
    std::vector<Occupant>& occupants = slot->second;
    occupants.erase(std::remove_if(occupants.begin(), occupants.end(), retire), occupants.end());
    slot = occupants.empty() ? by_slot_.erase(slot) : std::next(slot);
  }
}

}  // namespace wavespan::sampling
