// What AMD's builds of each library do before their first call proceeds.
#pragma once
#include <dlfcn.h>

#include <cstdint>

inline void offer_table(const char* library, void* table) {
  using Register = int (*)(const char*, uint32_t (*)(), uint32_t, void**, uint64_t, uint64_t*);
  const auto offer =
      reinterpret_cast<Register>(dlsym(RTLD_DEFAULT, "rocprofiler_register_library_api_table"));
  uint64_t id;
  if (offer) offer(library, [] { return 60300u; }, 60300, &table, 1, &id);
}
