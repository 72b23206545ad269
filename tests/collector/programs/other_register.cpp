// Stands in for rocprofiler-register with a profiler behind it: it takes every table.
#include <cstdint>
#include <cstdio>

extern "C" int rocprofiler_register_library_api_table(const char* name, uint32_t (*)(), uint32_t,
                                                      void**, uint64_t, uint64_t* id) {
  fprintf(stderr, "took %s\n", name);
  *id = 77;
  return 0;
}
