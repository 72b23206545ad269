#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace wavespan {

using Categories = std::uint32_t;

namespace category {
inline constexpr Categories kKernel = 1U << 0;
inline constexpr Categories kCopy = 1U << 1;
inline constexpr Categories kHip = 1U << 2;
inline constexpr Categories kHsa = 1U << 3;
inline constexpr Categories kMarker = 1U << 4;
inline constexpr Categories kRccl = 1U << 5;
inline constexpr Categories kRocdecode = 1U << 6;
inline constexpr Categories kRocjpeg = 1U << 7;
inline constexpr Categories kAllocation = 1U << 8;
inline constexpr Categories kScratch = 1U << 9;
inline constexpr Categories kKfd = 1U << 10;
inline constexpr Categories kTelemetry = 1U << 11;
inline constexpr Categories kPcSample = 1U << 12;
}  // namespace category

// No words give the default categories, and `all` gives all but `pc_sample`. Throws
// std::invalid_argument, with a message for the user, on an unknown word.
Categories parse_categories(const std::vector<std::string>& words);
// As a comma list.
std::string category_names(Categories categories);

}  // namespace wavespan
