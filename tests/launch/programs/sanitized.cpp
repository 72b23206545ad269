// For building with a sanitizer. It makes a marker and, if asked to, reads freed memory.
#include "expect.h"

#ifdef OWN_DEFAULTS
extern "C" const char* __asan_default_options() { return "exitcode=9"; }
#endif

int main(int count, char**) {
  reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, "roctxMarkA"))("sanitized");
  char* volatile bytes = static_cast<char*>(malloc(1));
  free(bytes);
  return count > 1 ? bytes[0] : 0;
}
