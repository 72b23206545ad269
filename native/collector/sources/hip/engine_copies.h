// HIP reports a copy in the same way whether a kernel or a copy engine did it, and what an engine
// does is recorded through HSA. So we list the pieces that HIP hands to engines, and strike them
// off as its records come.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace wavespan::hip_engine_copies {

struct Piece {
  std::optional<std::uint64_t> bytes;
  bool between_gpus = false;
  bool accepted = false;  // if not, HIP falls back to kernels
};

// What the pieces say of one record.
struct Match {
  std::uint64_t engine_bytes = 0;
  std::uint64_t refused_bytes = 0;
  bool all_by_engines = false;
};

// The pieces of a call that makes several copies. All lists share a ring, in which the oldest
// pieces give way.
class List {
 public:
  // `owner` is different for each use of any list.
  void restart(std::uint64_t owner) noexcept;
  void add(const Piece& piece) noexcept;
  // For a record of so many bytes, or of an unknown number if 0. Nothing if its pieces may be gone.
  std::optional<Match> strike_off(std::uint64_t bytes, bool with_host) noexcept;

 private:
  Match run_from(std::uint64_t first, std::uint64_t bytes, bool with_host) noexcept;

  std::atomic<std::uint64_t> owner_{0};
  // Places in the ring, from 1, between which its open pieces lie.
  std::atomic<std::uint64_t> first_{0};
  std::atomic<std::uint64_t> last_{0};
};

}  // namespace wavespan::hip_engine_copies
