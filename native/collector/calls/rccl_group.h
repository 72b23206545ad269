// Between ncclGroupStart and ncclGroupEnd, collectives only queue up. The last ncclGroupEnd then
// launches a kernel for each communicator, which is tied to the first collective on its stream.
#pragma once

#include <cstdint>

#include "context/launch_context.h"

namespace wavespan::calls::rccl_group {

// These are about the calling thread's group.
void begin() noexcept;
void add(std::uint64_t collective, std::uint32_t stream) noexcept;

// Lasts for one ncclGroupEnd.
class Ending {
 public:
  Ending() noexcept;
  ~Ending();
  Ending(const Ending&) = delete;
  Ending& operator=(const Ending&) = delete;
};

namespace detail {
void choose_collective(std::uint32_t stream) noexcept;
}

// For each HIP call that has a stream.
inline void launching_on(std::uint32_t stream) noexcept {
  if (context::current.collective != 0) detail::choose_collective(stream);
}

}  // namespace wavespan::calls::rccl_group
