// Where HIP's functions take their stream and their size.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "calls/hooks.h"

namespace wavespan::calls {

class HipArguments {
 public:
  // Null for a function that has neither. The result lasts.
  static const HipArguments* of(std::string_view function);

  // A call's row, with `stream` and `bytes` filled in. Call one of them once per recorded call.
  [[nodiscard]] schema::Call read(const Invocation& invocation) const noexcept;
  // From the structure of arguments that HIP's callback gives.
  [[nodiscard]] schema::Call read(const char* structure) const noexcept;

 private:
  // A 64-bit argument.
  struct Place {
    std::uint8_t word = 0;    // as for Invocation::word()
    std::int16_t offset = 0;  // in the structure; negative if unknown
  };
  enum class Stream : std::uint8_t { kNone, kDefault, kArgument, kDestroyed, kInLaunchConfig };

  HipArguments(std::string_view signature, bool per_thread);
  template <class Read>
  schema::Call read_with(Read value_at) const noexcept;

  Stream stream_ = Stream::kNone;
  Place stream_place_;
  bool per_thread_;  // the default stream means the thread's own
  std::uint8_t factors_ = 0;
  std::uint8_t element_bytes_ = 1;
  std::array<Place, 3> factor_places_{};
};

}  // namespace wavespan::calls
