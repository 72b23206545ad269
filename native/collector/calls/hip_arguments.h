// Where HIP's functions take their stream, their size and their direction.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "calls/hooks.h"

namespace wavespan::calls {

class HipArguments {
 public:
  // Null for a function that has none of them. The result lasts.
  static const HipArguments* of(std::string_view function);

  // A call's row, with `stream` and `bytes` filled in. Call one of them once per recorded call.
  [[nodiscard]] schema::Call read(const Invocation& invocation) const noexcept;
  // From the structure of arguments that HIP's callback gives.
  [[nodiscard]] schema::Call read(const char* structure) const noexcept;

  // A launch has nothing but a stream. For such a call, this stands for read() and describe_work().
  [[nodiscard]] bool has_only_a_stream() const noexcept { return has_only_a_stream_; }
  [[nodiscard]] std::uint64_t stream_handle(const Invocation& invocation) const noexcept {
    return invocation.word(stream_place_.word);
  }

  // Gives a copy's size and direction to the kernels that it runs as. Call it inside the OpenCall.
  void describe_work(const Invocation& invocation, const schema::Call& row) const noexcept;
  void describe_work(const char* structure, const schema::Call& row) const noexcept;

  // In place of read(), for a call that is not recorded.
  [[nodiscard]] bool bears_on_later_calls() const noexcept { return stream_ >= Stream::kDestroyed; }
  void skip(const Invocation& invocation) const noexcept;
  void skip(const char* structure) const noexcept;

 private:
  // An argument of up to 64 bits.
  struct Place {
    std::uint8_t word = 0;    // as for Invocation::word()
    std::int16_t offset = 0;  // in the structure; negative if unknown
  };
  // From kDestroyed on, a call changes what later ones mean.
  enum class Stream : std::uint8_t {
    kNone,
    kDefault,
    kArgument,
    kInStructure,
    kInList,
    kDestroyed,
    kConfigures,
    kConfigured,
  };
  enum class Moves : std::uint8_t { kNothing, kOneWay, kAsTold };

  HipArguments(std::string_view signature, bool per_thread);
  template <class Read>
  schema::Call read_with(Read value_at) const noexcept;
  template <class Read>
  std::uint64_t bytes_with(Read value_at) const noexcept;
  template <class Read>
  std::optional<std::uint64_t> stream_with(Read value_at) const noexcept;
  template <class Read>
  void describe_with(Read value_at, const schema::Call& row) const noexcept;
  template <class Read>
  void skip_with(Read value_at) const noexcept;

  Stream stream_ = Stream::kNone;
  Place stream_place_;
  std::uint8_t stream_in_structure_ = 0;  // its offset
  Place length_place_;                    // of a list of launches or of sizes
  std::optional<Place> sizes_place_;
  Moves moves_ = Moves::kNothing;
  schema::Direction direction_ = schema::Direction::kUnknown;
  Place kind_place_;
  bool per_thread_;  // the default stream means the thread's own
  bool has_only_a_stream_ = false;
  std::uint8_t factors_ = 0;
  std::uint8_t element_bytes_ = 1;
  std::array<Place, 3> factor_places_{};
};

}  // namespace wavespan::calls
