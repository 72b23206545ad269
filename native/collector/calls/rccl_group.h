// Between ncclGroupStart and ncclGroupEnd, collectives only queue up. The last ncclGroupEnd then
// launches a kernel for each communicator, on one of its streams. So calls that share either share
// an id, that of the first of them, and the kernel gets it too.
#pragma once

#include <cstdint>

#include "context/launch_context.h"

namespace wavespan::calls::rccl_group {

// These are about the calling thread's group.
void begin() noexcept;
// Returns the id that its kernel will have.
std::uint64_t add(std::uint64_t collective, std::uint64_t communicator,
                  std::uint32_t stream) noexcept;
// For a group that ends and launches nothing.
void abandon() noexcept;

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
