// Ties HIP's activity records to their calls. A call that submits work gets a ticket, which HIP
// hands back with each record of that work, later and on any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "context/launch_context.h"

namespace wavespan::calls::hip_tickets {

enum class Work : std::uint8_t { kNone, kKernels, kCopy };
Work work_of(std::string_view function) noexcept;

// For the work of a call that is not to be recorded. No ticket is 0.
inline constexpr std::uint64_t kUnwanted = UINT64_MAX;

// Hooks the functions through which HIP submits packets and copies. Call it before the others.
void patch_runtime();

std::uint64_t issue() noexcept;
// What this thread submits between these two belongs to the ticket. They lie within the OpenCall.
void open(std::uint64_t ticket, Work work) noexcept;
void close() noexcept;

struct Cause {
  Launch launch;
  bool used_copy_engine = false;
};
// Once per record. Nothing if its work is not for this capture.
std::optional<Cause> redeem(std::uint64_t ticket) noexcept;

// This capture's calls that launched kernels, of which HIP has not reported any.
std::size_t count_unreported() noexcept;
// Counts those as lost.
void write_off_unreported() noexcept;

}  // namespace wavespan::calls::hip_tickets
