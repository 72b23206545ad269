// The lines of text in which the kernel driver reports its events.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "wavespan_schema.h"

namespace wavespan::kfd {

// Bit n - 1 asks for event n.
inline constexpr std::uint64_t kKnownEvents = (1U << 14) - 1;

enum class Half : std::uint8_t { kNeither, kStart, kEnd };

struct Line {
  schema::KfdEventType event = schema::KfdEventType::kUnknown;
  Half half = Half::kNeither;
  std::int64_t time = 0;      // ns of CLOCK_BOOTTIME; 0 if the line has none
  std::uint64_t address = 0;  // in bytes
  std::uint64_t bytes = 0;
  std::uint32_t from = 0;  // the driver's id of a GPU; 0 is host memory
  std::uint32_t to = 0;
  std::int32_t error = 0;
  std::uint32_t dropped = 0;  // events
  std::string trigger;
  std::string detail;
};

// `text` is without its line feed, and from the GPU with this driver's id. A line of no known form
// gives an unknown event, with the text as its detail.
Line parse_line(std::string_view text, std::uint32_t gpu_id);

}  // namespace wavespan::kfd
