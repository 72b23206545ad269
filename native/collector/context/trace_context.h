#pragma once

#include <cstdint>

namespace wavespan {

struct TraceContext {
  std::uint64_t trace_high = 0;  // the W3C trace id's first 8 bytes, as a big-endian number
  std::uint64_t trace_low = 0;
  std::uint64_t parent_span = 0;  // 0 beside a trace id: the application does not sample the trace

  [[nodiscard]] bool is_set() const noexcept { return (trace_high | trace_low) != 0; }
};

}  // namespace wavespan
