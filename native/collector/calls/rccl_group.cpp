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
  std::array<std::uint32_t, kMostStreams> after_first{};  // each one's collective, less `first`
  std::uint16_t count = 0;
  std::uint16_t depth = 0;

  [[nodiscard]] std::size_t place_of(std::uint32_t stream) const {
    return std::find(streams.begin(), streams.begin() + count, stream) - streams.begin();
  }
};

thread_local Group group;

}  // namespace

void begin() noexcept { ++group.depth; }

void add(std::uint64_t collective, std::uint32_t stream) noexcept {
  if (group.depth == 0 || group.count == Group::kMostStreams) return;
  if (group.place_of(stream) < group.count) return;
  if (group.count == 0) group.first = collective;
  group.streams[group.count] = stream;
  group.after_first[group.count++] = collective - group.first;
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
  const std::size_t place = group.place_of(stream);
  if (group.depth == 0 && place < group.count) {
    context::current.collective = group.first + group.after_first[place];
  }
}

}  // namespace wavespan::calls::rccl_group
