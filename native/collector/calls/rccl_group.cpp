#include "calls/rccl_group.h"

#include <algorithm>
#include <array>

namespace wavespan::calls::rccl_group {
namespace {

// Small, as it is a thread-local. One thread seldom drives more than the eight GPUs of a host.
struct Group {
  static constexpr std::size_t kMostStreams = 8;

  std::uint64_t first = 0;
  std::array<std::uint32_t, kMostStreams> streams{};
  std::array<std::uint32_t, kMostStreams> communicators{};  // the low half of each handle
  std::array<std::uint32_t, kMostStreams> after_first{};    // each one's id, less `first`
  std::uint16_t count = 0;
  std::uint16_t depth = 0;

  [[nodiscard]] std::size_t place_in(const std::array<std::uint32_t, kMostStreams>& keys,
                                     std::uint32_t key) const {
    return std::find(keys.begin(), keys.begin() + count, key) - keys.begin();
  }
  [[nodiscard]] std::uint64_t id_at(std::size_t place) const {
    return first + (place < count ? after_first[place] : 0);
  }
};

thread_local Group group;

}  // namespace

void begin() noexcept { ++group.depth; }

std::uint64_t add(std::uint64_t collective, std::uint64_t communicator,
                  std::uint32_t stream) noexcept {
  if (group.depth == 0) return collective;
  if (group.first == 0) group.first = collective;
  // Only HIP's calls tell on which stream a kernel is launched.
  if (!context::wanted(category::kHip)) return group.first;
  const std::size_t place = group.place_in(group.streams, stream);
  if (place < group.count || group.count == Group::kMostStreams) return group.id_at(place);

  const auto key = static_cast<std::uint32_t>(communicator);
  const std::size_t sibling = group.place_in(group.communicators, key);
  const std::uint64_t id = sibling < group.count ? group.id_at(sibling) : collective;
  group.streams[place] = stream;
  group.communicators[place] = key;
  group.after_first[place] = id - group.first;
  ++group.count;
  return id;
}

void abandon() noexcept {
  if (group.depth > 0) --group.depth;
  if (group.depth == 0) group = {};
}

Ending::Ending() noexcept {
  if (group.depth > 0) --group.depth;
  if (group.depth == 0) context::current.collective = group.first;
}

Ending::~Ending() {
  if (group.depth > 0) return;
  context::current.collective = 0;
  group = {};
}

void detail::choose_collective(std::uint32_t stream) noexcept {
  if (group.depth == 0 && group.count > 0) {
    context::current.collective = group.id_at(group.place_in(group.streams, stream));
  }
}

}  // namespace wavespan::calls::rccl_group
