// Stands in for rocprofiler-register with a profiler behind it: it takes every table.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstring>

extern "C" int rocprofiler_register_library_api_table(const char* name, uint32_t (*)(), uint32_t,
                                                      void** tables, uint64_t, uint64_t* id) {
  fprintf(stderr, "took %s\n", name);
  const auto take = reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "sdk_take"));
  if (take && strcmp(name, "hsa") == 0) take(tables[0]);
  *id = 77;
  return 0;
}
