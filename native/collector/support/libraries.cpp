#include "support/libraries.h"

#include <dlfcn.h>
#include <link.h>

namespace wavespan {

std::string loaded_library(std::string_view prefix) {
  struct Search {
    std::string_view prefix;
    const char* path;
  } search{prefix, ""};
  const auto visit = [](dl_phdr_info* library, std::size_t, void* data) {
    auto& wanted = *static_cast<Search*>(data);
    const std::string_view path = library->dlpi_name;
    if (path.substr(path.rfind('/') + 1, wanted.prefix.size()) != wanted.prefix) return 0;
    wanted.path = library->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.path;
}

void* library_symbol(const std::string& path, const char* name) noexcept {
  void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* symbol = dlsym(library, name);
  dlclose(library);
  return symbol;
}

}  // namespace wavespan
