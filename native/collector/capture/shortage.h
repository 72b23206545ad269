// Why a capture has no room, and how each cause is counted and told.
#pragma once

#include <cstddef>
#include <string>

namespace wavespan::capture {

// The errno of a file that could not grow, or one of these.
using Shortage = int;
inline constexpr Shortage kNoShortage = 0;
inline constexpr Shortage kAtSizeLimit = -1;  // the one that the user set
inline constexpr Shortage kStalled = -2;

void count_dropped(Shortage cause, std::size_t records) noexcept;

// Warns once for each cause, unless it is no failure of the file.
void warn_no_room(const std::string& path, Shortage cause) noexcept;

}  // namespace wavespan::capture
