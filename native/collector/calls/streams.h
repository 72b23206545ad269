// HIP's streams. The default stream is number 0, and the others count up as they are first used.
// Past `capture::most_entries()`, a new stream takes the number of the one that ended longest ago.
#pragma once

#include <cstdint>
#include <string_view>

namespace wavespan::calls {

inline constexpr std::uint64_t kDefaultStream = 0;
inline constexpr std::uint64_t kLegacyStream = 1;  // another handle of the default one
inline constexpr std::uint64_t kPerThreadStream = 2;

// The id that rows refer to. Only a stream's first use in a capture takes a lock.
std::uint32_t stream_id(std::uint64_t handle) noexcept;
// For a stream that is destroyed, as the next may get its handle.
void forget_stream(std::uint64_t handle) noexcept;
// The label holds in later captures too.
void name_stream(const void* stream, std::string_view label) noexcept;

}  // namespace wavespan::calls
