#include "calls/hip_library.h"

#include <dlfcn.h>

#include <cstring>
#include <vector>

namespace wavespan::calls {
namespace {

using Callback = HipLibrary::Callback;

// The record of a call is as large as the arguments of any function, so a new function could move
// its end. It is the same in each release whose functions have no higher number than this.
constexpr std::uint32_t kNewestKnownFunction = 459;
constexpr std::uint32_t kWidestGapInNumbers = 16;

__attribute__((no_sanitize("address", "thread"))) Callback load(const Callback* variable) {
  return __atomic_load_n(variable, __ATOMIC_RELAXED);
}

bool exchange(Callback* variable, Callback expected, Callback replacement) {
  return __atomic_compare_exchange_n(variable, &expected, replacement, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_RELAXED);
}

}  // namespace

std::optional<HipLibrary> HipLibrary::keep(const LoadedLibrary& library) {
  HipLibrary hip;
  hip.register_callback_ =
      reinterpret_cast<void (*)(Callback)>(library.function("hipRegisterTracerCallback"));
  hip.api_name_ = reinterpret_cast<const char* (*)(std::uint32_t)>(library.function("hipApiName"));
  if (hip.register_callback_ == nullptr || hip.api_name_ == nullptr ||
      dlopen(library.path(), RTLD_LAZY | RTLD_NOLOAD) == nullptr) {
    return {};
  }
  hip.variables_ = library.zeroed_variables();
  // By soname: hipRuntimeGetVersion deadlocks while HIP starts, and wheels rename the file.
  hip.is_6_or_7_ = library.soname() == "libamdhip64.so.6" || library.soname() == "libamdhip64.so.7";
  return hip;
}

// HIP has no way to ask whose callback it holds. Its variable is the one that registering changes.
void HipLibrary::locate_callback(Callback ours) {
  const std::uintptr_t start = (variables_.start + 7) & ~std::uintptr_t{7};
  auto* const words = reinterpret_cast<Callback*>(start);
  std::vector<Callback> before(variables_.end > start ? (variables_.end - start) / sizeof ours : 0);
  for (std::size_t i = 0; i < before.size(); ++i) before[i] = load(words + i);
  register_callback_(ours);
  registered_ = true;
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (load(words + i) != ours) continue;
    callback_ = words + i;
    exchange(callback_, ours, before[i]);
    return;
  }
}

bool HipLibrary::claim(Callback ours) {
  if (!registered_) locate_callback(ours);
  return callback_ == nullptr || load(callback_) == ours || exchange(callback_, nullptr, ours);
}

void HipLibrary::release(Callback ours) noexcept {
  if (callback_ != nullptr) exchange(callback_, ours, nullptr);
}

bool HipLibrary::is_vacant() const noexcept {
  return callback_ != nullptr && load(callback_) == nullptr;
}

std::string HipLibrary::holder() const {
  if (callback_ == nullptr) return "unknown";
  const auto library = LoadedLibrary::holding(reinterpret_cast<void*>(load(callback_)));
  return std::string(library ? library->file_name() : "unknown");
}

const char* HipLibrary::function_name(std::uint32_t operation) const noexcept {
  const char* name = api_name_(operation);
  return name != nullptr && std::strcmp(name, "unknown") != 0 ? name : nullptr;
}

bool HipLibrary::has_known_call_record() const noexcept {
  for (std::uint32_t later = 1; later <= kWidestGapInNumbers; ++later) {
    if (function_name(kNewestKnownFunction + later) != nullptr) return false;
  }
  return is_6_or_7_;
}

}  // namespace wavespan::calls
