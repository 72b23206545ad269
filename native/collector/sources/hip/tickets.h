// Ties HIP's activity records to their calls. A call that submits work gets a ticket, which HIP
// hands back with each record of that work, later and on any thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "context/launch_context.h"
#include "dispatch/running_count.h"

namespace wavespan::hip_tickets {

enum class Work : std::uint8_t { kNone, kKernels, kGraph, kCopy, kCopies };
Work work_of(std::string_view function) noexcept;

// For the work of a call that is not to be recorded. No ticket is 0.
inline constexpr std::uint64_t kUnwanted = UINT64_MAX;

// Hooks the functions through which HIP submits packets and copies. Call it before the others.
void patch_runtime();

std::uint64_t issue() noexcept;
// What this thread submits between these two belongs to the ticket. They lie within the OpenCall.
void open(std::uint64_t ticket, Work work) noexcept;
void close() noexcept;

// Call one of these once for each record. HIP gives the ticket 0 to work that had none. They return
// nothing if the work is not for this capture.
std::optional<Launch> redeem_kernel(std::uint64_t ticket) noexcept;

struct ReportedCopy {
  std::uint64_t bytes = 0;  // 0 if unknown
  schema::Direction direction = schema::Direction::kUnknown;
};
struct CopyByKernels {
  Launch launch;
  ReportedCopy part;
};
// The part that kernels did. Also nothing if copy engines or the CPU did it all, or if copies are
// not recorded.
std::optional<CopyByKernels> redeem_copy(std::uint64_t ticket, ReportedCopy copy) noexcept;

// The launches that HIP has yet to report.
inline RunningCount unreported{loss::kLaunchAwaitingHip};
// Counts them as lost.
void write_off_unreported() noexcept;
// False under AMD_DIRECT_DISPATCH=0, where no call submits its own work.
bool counts_unreported() noexcept;

}  // namespace wavespan::hip_tickets
