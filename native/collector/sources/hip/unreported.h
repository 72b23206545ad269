// Counts the launches that HIP has yet to report. The count is in the capture's mapping, so that it
// tells what a kill has cost.
#pragma once

#include <cstdint>

namespace wavespan::hip_unreported {

// Once in each capture, before the others. It makes system calls.
void start() noexcept;
void add(std::uint64_t launches) noexcept;
void subtract(std::uint64_t launches) noexcept;
std::uint64_t count() noexcept;
// Counts them all as lost.
void write_off() noexcept;

}  // namespace wavespan::hip_unreported
