// Ends the process if a thread calls the dynamic loader while it holds a mutex of the collector's.
// At exit it prints how many locks and loader calls it saw.
#include <link.h>
#include <pthread.h>

#include <atomic>
#include <cstring>

#include "expect.h"

namespace {

[[gnu::tls_model("initial-exec")]] thread_local int held = 0;
std::atomic<uintptr_t> first{0}, end{0};  // of the collector's variables
std::atomic<long> locks{0}, loader_calls{0};

int find_collector(dl_phdr_info* library, size_t, void*) {
  if (!strstr(library->dlpi_name, "libwavespan")) return 0;
  for (int i = 0; i < library->dlpi_phnum; i++) {
    const auto& segment = library->dlpi_phdr[i];
    if (segment.p_type == PT_LOAD) end = library->dlpi_addr + segment.p_vaddr + segment.p_memsz;
  }
  first = library->dlpi_addr;
  return 1;
}

// The one recursive lock is the exception: the runtime unloads its tools under it.
int counted(pthread_mutex_t* mutex, int change, int error) {
  if (!first) dl_iterate_phdr(find_collector, nullptr);
  const auto address = reinterpret_cast<uintptr_t>(mutex);
  if (!error && address >= first && address < end &&
      (mutex->__data.__kind & 3) != PTHREAD_MUTEX_RECURSIVE) {
    held += change;
    locks++;
  }
  return error;
}

[[gnu::noinline]] void check(const char* function, const char* argument) {
  loader_calls++;
  if (held == 0) return;
  fprintf(stderr, "%s(%s) under a lock of the collector\n", function, argument ? argument : "");
  _Exit(1);
}

[[gnu::destructor]] void report() { fprintf(stderr, "%ld %ld\n", +locks, +loader_calls); }

}  // namespace

#define NEXT(name)                                             \
  static std::atomic<void*> found;                             \
  if (!found) found = dlvsym(RTLD_NEXT, #name, "GLIBC_2.2.5"); \
  const auto next = reinterpret_cast<decltype(&name)>(found.load())

// The loader's functions go by their caller, so these must end in a jump.
extern "C" void* dlopen(const char* path, int flags) noexcept {
  check("dlopen", path);
  NEXT(dlopen);
  return next(path, flags);
}

extern "C" void* dlsym(void* library, const char* name) noexcept {
  check("dlsym", name);
  NEXT(dlsym);
  return next(library, name);
}

extern "C" int dladdr(const void* address, Dl_info* info) noexcept {
  check("dladdr", "");
  NEXT(dladdr);
  return next(address, info);
}

extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  NEXT(pthread_mutex_lock);
  return counted(mutex, 1, next(mutex));
}

extern "C" int pthread_mutex_trylock(pthread_mutex_t* mutex) noexcept {
  NEXT(pthread_mutex_trylock);
  return counted(mutex, 1, next(mutex));
}

extern "C" int pthread_mutex_timedlock(pthread_mutex_t* mutex, const timespec* until) noexcept {
  NEXT(pthread_mutex_timedlock);
  return counted(mutex, 1, next(mutex, until));
}

extern "C" int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  NEXT(pthread_mutex_unlock);
  counted(mutex, -1, 0);
  return next(mutex);
}
