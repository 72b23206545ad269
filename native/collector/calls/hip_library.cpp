#include "calls/hip_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <vector>

#include "support/libraries.h"

namespace wavespan::calls {
namespace {

using Callback = HipLibrary::Callback;

constexpr const char* kRegister = "hipRegisterTracerCallback";
// The record of a call is as large as the arguments of any function, so a new function could move
// its end. It is the same in each release whose functions have no higher number than this.
constexpr std::uint32_t kNewestKnownFunction = 459;
constexpr std::uint32_t kWidestGapInNumbers = 16;

struct Words {
  Callback* first = nullptr;
  std::size_t count = 0;
};

// The variables that start out as zero, of the library that holds this address.
Words zeroed_variables(const void* address) {
  struct Search {
    std::uintptr_t address;
    Words found;
  } search{reinterpret_cast<std::uintptr_t>(address), {}};
  const auto visit = [](dl_phdr_info* library, std::size_t, void* data) {
    auto& wanted = *static_cast<Search*>(data);
    bool holds_address = false;
    Words words;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      const auto& segment = library->dlpi_phdr[i];
      if (segment.p_type != PT_LOAD) continue;
      const std::uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      holds_address |= wanted.address - start < segment.p_memsz;
      const std::uintptr_t first = (start + segment.p_filesz + 7) & ~std::uintptr_t{7};
      const std::uintptr_t end = start + segment.p_memsz;
      if ((segment.p_flags & PF_W) != 0 && end > first) {
        words = {reinterpret_cast<Callback*>(first), (end - first) / sizeof(Callback)};
      }
    }
    if (holds_address) wanted.found = words;
    return holds_address ? 1 : 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

__attribute__((no_sanitize("address", "thread"))) Callback load(const Callback* variable) {
  return __atomic_load_n(variable, __ATOMIC_RELAXED);
}

bool exchange(Callback* variable, Callback expected, Callback replacement) {
  return __atomic_compare_exchange_n(variable, &expected, replacement, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_RELAXED);
}

}  // namespace

std::optional<HipLibrary> HipLibrary::find() {
  const std::string path = loaded_library("libamdhip64");
  void* handle = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return {};
  void* const register_callback = dlsym(handle, kRegister);
  HipLibrary hip;
  hip.register_callback_ = reinterpret_cast<void (*)(Callback)>(register_callback);
  hip.api_name_ = reinterpret_cast<const char* (*)(std::uint32_t)>(dlsym(handle, "hipApiName"));
  if (hip.register_callback_ == nullptr || hip.api_name_ == nullptr) return {};
  // By soname: hipRuntimeGetVersion deadlocks while HIP starts, and wheels rename the file.
  hip.is_6_or_7_ = library_symbol("libamdhip64.so.6", kRegister) == register_callback ||
                   library_symbol("libamdhip64.so.7", kRegister) == register_callback;
  return hip;
}

// HIP has no way to ask whose callback it holds. Its variable is the one that registering changes.
void HipLibrary::locate_callback(Callback ours) {
  const Words words = zeroed_variables(reinterpret_cast<void*>(register_callback_));
  std::vector<Callback> before(words.count);
  for (std::size_t i = 0; i < words.count; ++i) before[i] = load(words.first + i);
  register_callback_(ours);
  registered_ = true;
  for (std::size_t i = 0; i < words.count; ++i) {
    if (load(words.first + i) != ours) continue;
    callback_ = words.first + i;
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
  Dl_info found{};
  if (callback_ == nullptr || dladdr(reinterpret_cast<void*>(load(callback_)), &found) == 0) {
    return "unknown";
  }
  const std::string path = found.dli_fname;
  return path.substr(path.rfind('/') + 1);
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
