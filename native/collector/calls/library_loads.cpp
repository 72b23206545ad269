// The start-up code of every library calls __gmon_start__, if anything defines it, before the
// library's constructors. So we hear of a load without standing in for dlopen, whose search for
// the file depends on who calls it.
//
// That fails if the collector is not preloaded, and in a program that is built for gprof, which
// has a definition of its own. So we also look around whenever HSA is started or loads code.
#include "calls/library_loads.h"

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <optional>

#include "gpu/code_objects.h"
#include "hsa/functions.h"
#include "state/request.h"
#include "state/service.h"
#include "support/guarded.h"
#include "support/handle_table.h"

namespace wavespan {
namespace calls {
namespace {

using LoadListener = void (*)(const LoadedLibrary&);

LoadListener listener_of(const LoadedLibrary& library) noexcept {
  if (library.is_named("libamdhip64")) return hip_loaded;
  if (library.is_named("librccl")) return rccl_loaded;
  return library.is_named("libroctx64") ? old_roctx_loaded : nullptr;
}

HandleTable<std::atomic<bool>, 3> announced_libraries;
hsa::Hook<hsa::init> init_after_looking;
std::atomic<bool> announces_each_load{false};

// A sanitizer's own library may not have started before our constructors.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
bool may_run = false;
#else
bool may_run = true;
#endif

// Whether it had been.
bool mark_announced(const LoadedLibrary& library) noexcept {
  auto* announced =
      announced_libraries.find_or_add(reinterpret_cast<std::uintptr_t>(library.identity()));
  return announced == nullptr || announced->exchange(true);
}

[[gnu::noinline]] void announce_library_at(const void* address) noexcept {
  const std::optional<LoadedLibrary> library = LoadedLibrary::holding(address);
  if (!library) return;
  // Our own start-up code finds the function even when no other library's does.
  if (!library->has(&may_run, 1, 0)) announces_each_load = true;
  const LoadListener listener = listener_of(*library);
  if (listener == nullptr) return;
  const int error = errno;
  mark_announced(*library);  // and never mind if it was: it has been unloaded since
  if (state::may_need(~Categories{0})) guarded([&] { listener(*library); });
  errno = error;
}

void announce_missed_libraries() noexcept {
  guarded([] {
    for (const LoadedLibrary& library : LoadedLibrary::all()) {
      const LoadListener listener = listener_of(library);
      if (listener == nullptr || !state::may_need(~Categories{0}) || mark_announced(library)) {
        continue;
      }
      // This waits for a thread that is still loading it.
      if (Dl_info found{}; dladdr(library.identity(), &found) != 0) listener(library);
    }
  });
}

[[gnu::constructor]] void announce_earlier_libraries() {
  may_run = true;
  announce_missed_libraries();
}

void look_around() noexcept {
  if (!announces_each_load) announce_missed_libraries();
}

hsa::Status look_around_and_init() {
  look_around();
  return init_after_looking();
}

class LibraryLoadsService final : public Service, CodeObjectListener {
  void patch_runtime() override {
    init_after_looking.install(look_around_and_init);
    code_objects::listen(*this);
  }

  void code_object_loaded(const CodeObjectLoad& /*load*/) override { look_around(); }
};

}  // namespace
}  // namespace calls

Service& library_loads_service() {
  static calls::LibraryLoadsService service;
  return service;
}

}  // namespace wavespan

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the C library's name
extern "C" [[gnu::visibility("default")]] __attribute__((no_sanitize("address", "thread"))) void
__gmon_start__() {
  if (wavespan::calls::may_run) wavespan::calls::announce_library_at(__builtin_return_address(0));
}
