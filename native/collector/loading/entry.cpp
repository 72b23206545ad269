// The two ways in: as a tool that the HSA runtime loads, and as the receiver of the function tables
// that AMD's builds of each library offer to rocprofiler-register.
#include <dlfcn.h>

#include <cstdint>
#include <cstring>

#include "hsa/abi.h"
#include "loading/runtime_copies.h"
#include "session/lifetime.h"
#include "support/guarded.h"
#include "support/libraries.h"

namespace wavespan {
namespace {

using ImportFunction = std::uint32_t (*)();
using RegisterTable = int (*)(const char*, ImportFunction, std::uint32_t, void**, std::uint64_t,
                              std::uint64_t*);
constexpr int kNobodyTookTheTable = 1;

void take_runtime(void* tables) {
  auto* root = static_cast<hsa::TableHeader*>(tables);
  if (!session::runtime_loaded(root)) runtime_copies::report_if_second(root);
}

RegisterTable real_register(ImportFunction import) {
  constexpr const char* kName = "rocprofiler_register_library_api_table";
  void* real = nullptr;
  Dl_info caller{};
  Dl_info self{};
  Dl_info found{};
  // A process may hold several copies: take the one that the calling library depends on.
  if (import != nullptr && dladdr(reinterpret_cast<void*>(import), &caller) != 0) {
    real = library_symbol(caller.dli_fname, kName);
  }
  if (real == nullptr || dladdr(real, &found) == 0 ||
      dladdr(reinterpret_cast<void*>(&real_register), &self) == 0 ||
      found.dli_fbase == self.dli_fbase) {
    real = library_symbol(loaded_library("librocprofiler-register"), kName);
  }
  return reinterpret_cast<RegisterTable>(real);
}

}  // namespace
}  // namespace wavespan

#pragma GCC visibility push(default)
extern "C" {

// Makes the runtime find a preloaded collector even when HSA_TOOLS_LIB was overwritten.
extern const std::uint32_t HSA_AMD_TOOL_PRIORITY = 0;

// AddressSanitizer refuses to start behind a preloaded library, lest that hide a function that it
// intercepts. We hide none. The name is the sanitizer's.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
__attribute__((no_sanitize("address", "thread"))) const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}

bool OnLoad(void* root, std::uint64_t /*major*/, std::uint64_t /*failed_tools*/,
            const char* const* /*their_names*/) {
  using namespace wavespan;
  take_runtime(root);
  // OnUnload does not say which copy is ending. One that gets `false` will not call it.
  if (!runtime_copies::is_traced(static_cast<hsa::TableHeader*>(root))) return false;
  session::expect_on_unload();
  return true;
}

void OnUnload() { wavespan::session::runtime_unloading(); }

// We patch first, so that whoever takes the table next builds on our hooks, and keeps them in the
// table that it saves. The in-place source then puts its own above that tool's as well.
int rocprofiler_register_library_api_table(const char* name, wavespan::ImportFunction import,
                                           std::uint32_t version, void** tables,
                                           std::uint64_t count, std::uint64_t* id) {
  using namespace wavespan;
  if (name != nullptr && tables != nullptr && count > 0) {
    if (std::strcmp(name, "hsa") == 0) {
      take_runtime(tables[0]);
    } else {
      session::library_offered({name, version, tables, count});
    }
  }
  RegisterTable real = nullptr;
  guarded([&] { real = real_register(import); });
  return real != nullptr ? real(name, import, version, tables, count, id) : kNobodyTookTheTable;
}
}
#pragma GCC visibility pop
