#include "sources/hip/engine_copies.h"

#include <algorithm>
#include <array>

namespace wavespan::hip_engine_copies {
namespace {

constexpr std::uint64_t kPlaces = std::uint64_t{1} << 14;

struct Place {
  std::atomic<std::uint64_t> owner;  // 0 while it is being filled, and once it is struck off
  std::atomic<std::uint64_t> bytes;  // 0 if unknown
  std::atomic<bool> between_gpus;
  std::atomic<bool> accepted;
};

std::array<Place, kPlaces> ring;
std::atomic<std::uint64_t> last_place{0};

Place& at(std::uint64_t place) { return ring[place % kPlaces]; }

}  // namespace

void List::restart(std::uint64_t owner) noexcept {
  first_.store(0, std::memory_order_relaxed);
  last_.store(0, std::memory_order_relaxed);
  owner_.store(owner, std::memory_order_relaxed);
}

void List::add(const Piece& piece) noexcept {
  if (piece.bytes == 0U) return;
  const std::uint64_t number = ++last_place;
  Place& place = at(number);
  place.owner = 0;
  place.bytes = piece.bytes.value_or(0);
  place.between_gpus = piece.between_gpus;
  place.accepted = piece.accepted;
  place.owner = owner_.load();
  std::uint64_t none = 0;
  first_.compare_exchange_strong(none, number);
  last_ = number;
}

// A record's pieces follow each other, and either add up to its size or end with a refused one.
Match List::run_from(std::uint64_t first, std::uint64_t bytes, bool with_host) noexcept {
  const std::uint64_t owner = owner_;
  Match match;
  for (std::uint64_t number = first; number <= last_; ++number) {
    const Place& piece = at(number);
    if (piece.owner != owner) continue;
    const std::uint64_t size = piece.bytes;
    if (!(with_host || piece.between_gpus) || (bytes != 0 && match.engine_bytes + size > bytes)) {
      break;
    }
    const bool accepted = piece.accepted;
    (accepted ? match.engine_bytes : match.refused_bytes) += size;
    match.all_by_engines = accepted && (bytes == 0 || size == 0 || match.engine_bytes == bytes);
    if (accepted && !match.all_by_engines) continue;
    for (std::uint64_t each = first; each <= number; ++each) {
      std::uint64_t expected = owner;
      at(each).owner.compare_exchange_strong(expected, 0);
    }
    return match;
  }
  return {};
}

std::optional<Match> List::strike_off(std::uint64_t bytes, bool with_host) noexcept {
  const std::uint64_t owner = owner_;
  const std::uint64_t last = last_;
  std::uint64_t first = first_;
  if (first == 0) return Match{};
  const std::uint64_t newest = last_place;
  const bool some_are_gone = first <= last && first + kPlaces <= newest;
  if (some_are_gone) first = newest - kPlaces + 1;
  while (first <= last && at(first).owner != owner) ++first;
  first_ = first;
  // A graph's streams report in any order.
  for (; first <= last; ++first) {
    if (at(first).owner != owner) continue;
    const Match match = run_from(first, bytes, with_host);
    if (match.all_by_engines || match.refused_bytes != 0) return match;
  }
  return some_are_gone ? std::nullopt : std::optional(Match{});
}

}  // namespace wavespan::hip_engine_copies
