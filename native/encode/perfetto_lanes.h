// Perfetto closes the newest open slice of a track, so slices that overlap without nesting swap
// their ends, silently. Such slices go on further tracks, called lanes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace wavespan::encode {

class Lanes {
 public:
  // Whether the slice can go on the track itself. If so, it is now there.
  bool nest(std::int64_t start, std::int64_t end, std::size_t deepest) {
    if (start < latest_start_) return false;  // it could overlap a slice that we have forgotten
    latest_start_ = start;
    if (open_ends_.size() == 1 && open_ends_[0] <= start) {  // as on a queue
      open_ends_[0] = end;
      return true;
    }
    while (!open_ends_.empty() && open_ends_.back() <= start) open_ends_.pop_back();
    if (!open_ends_.empty() && (open_ends_.size() >= deepest || end > open_ends_.back())) {
      return false;
    }
    open_ends_.push_back(end);
    return true;
  }

  // A lane whose slices all end by `start`. If there is none, `add_lane()` gives its uuid.
  template <typename AddLane>
  std::uint32_t spill(std::int64_t start, std::int64_t end, AddLane add_lane) {
    if (!lanes_.empty() && lanes_.front().end <= start) {
      std::pop_heap(lanes_.begin(), lanes_.end(), ends_later);
    } else {
      lanes_.push_back({end, add_lane()});
    }
    lanes_.back().end = end;
    const std::uint32_t uuid = lanes_.back().uuid;
    std::push_heap(lanes_.begin(), lanes_.end(), ends_later);
    return uuid;
  }

 private:
  struct Lane {
    std::int64_t end;
    std::uint32_t uuid;
  };

  static bool ends_later(const Lane& one, const Lane& other) { return one.end > other.end; }

  std::int64_t latest_start_ = std::numeric_limits<std::int64_t>::min();
  std::vector<std::int64_t> open_ends_;  // outermost first
  std::vector<Lane> lanes_;              // a heap, the first to be free on top
};

}  // namespace wavespan::encode
