// A loaded copy of the HIP runtime, and its one place for a tracer's callback.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "support/libraries.h"

namespace wavespan::calls {

class HipLibrary {
 public:
  using Callback = int (*)(std::uint32_t domain, std::uint32_t operation, void* data);

  // Nothing if it has no place for a callback. Else it stays loaded, which takes the dynamic
  // loader's lock. This calls nothing in HIP.
  static std::optional<HipLibrary> keep(const LoadedLibrary& library);

  // Installs the callback unless another tracer has one. False if so.
  bool claim(Callback ours);
  // Removes it, unless another tracer has replaced it.
  void release(Callback ours) noexcept;
  [[nodiscard]] bool is_vacant() const noexcept;
  // The file of the tracer whose callback is installed.
  [[nodiscard]] std::string holder() const;

  // Null past the last function. Call these only from the callback, where HIP is initialised.
  [[nodiscard]] const char* function_name(std::uint32_t operation) const noexcept;
  // Whether this release lays out the record of a call as hip_callback.cpp expects.
  [[nodiscard]] bool has_known_call_record() const noexcept;

  [[nodiscard]] bool is(const HipLibrary& other) const noexcept {
    return register_callback_ == other.register_callback_;
  }

 private:
  void locate_callback(Callback ours);

  void (*register_callback_)(Callback) = nullptr;
  const char* (*api_name_)(std::uint32_t) = nullptr;
  LoadedLibrary::Range variables_;
  bool is_6_or_7_ = false;
  bool registered_ = false;
  Callback* callback_ = nullptr;  // HIP's own variable, once found
};

}  // namespace wavespan::calls
