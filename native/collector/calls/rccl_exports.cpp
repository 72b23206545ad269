// Stands in for the RCCL functions that have no slot, for programs that link them.
#include <dlfcn.h>

#include <optional>

#include "calls/rccl.h"
#include "support/guarded.h"
#include "support/libraries.h"

namespace wavespan::calls::rccl {
namespace {

constexpr int kInvalidUsage = 5;

// The function that the caller would have reached: a global one, or else that of a library which
// was loaded privately with it. It need not be AMD's.
template <class Function>
Function displaced(const char* name, const void* caller) noexcept {
  void* found = dlsym(RTLD_NEXT, name);
  guarded([&] {
    const auto ours = LoadedLibrary::holding(&kInvalidUsage);
    const auto is_usable = [&] { return found != nullptr && ours && !ours->has(found, 1, 0); };
    if (is_usable()) return;
    if (const auto library = LoadedLibrary::holding(caller)) {
      found = library_symbol(library->path(), name);
    }
    // A tail call hides the caller.
    for (const LoadedLibrary& library : LoadedLibrary::all()) {
      if (!is_usable()) found = library.function(name);
    }
    if (!is_usable()) found = nullptr;
  });
  return reinterpret_cast<Function>(found);
}

}  // namespace
}  // namespace wavespan::calls::rccl

#pragma GCC visibility push(default)
extern "C" {

int ncclCommInitRankScalable(void** made, int ranks, int rank, int id_count, const void* ids,
                             void* config) {
  namespace rccl = wavespan::calls::rccl;
  const auto next = rccl::displaced<rccl::InitRankScalable>(__func__, __builtin_return_address(0));
  if (next == nullptr) return rccl::kInvalidUsage;
  return rccl::init_rank_scalable(next, made, ranks, rank, id_count, ids, config);
}

int ncclGroupSimulateEnd(void* estimate) {
  namespace rccl = wavespan::calls::rccl;
  const auto next = rccl::displaced<rccl::SimulateGroupEnd>(__func__, __builtin_return_address(0));
  return next != nullptr ? rccl::simulate_group_end(next, estimate) : rccl::kInvalidUsage;
}
}
#pragma GCC visibility pop
