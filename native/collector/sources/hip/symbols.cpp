#include "sources/hip/symbols.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "gpu/code_objects.h"
#include "hsa/functions.h"
#include "hsa/symbols.h"
#include "sources/kernel_source.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/libraries.h"
#include "support/undisturbed.h"

namespace wavespan::hip_symbols {
namespace {

using Demangler = char* (*)(const char*, char*, std::size_t*, int*);
// By the hash of the demangled name: the names of a large library would take many megabytes.
using Index = std::unordered_map<std::size_t, hsa::Symbol>;

// HIP's own, as each release of libstdc++ spells some names differently.
std::atomic<Demangler> demangler{nullptr};

// Empty if it is no kernel's.
std::string text_of(hsa::Symbol symbol) {
  std::uint32_t kind = 0;
  std::uint32_t length = 0;
  hsa::executable_symbol_get_info(symbol, hsa::SymbolInfo::kKind, &kind);
  if (kind != hsa::kKernelSymbol) return {};
  hsa::executable_symbol_get_info(symbol, hsa::SymbolInfo::kNameLength, &length);
  std::string text(length, '\0');
  hsa::executable_symbol_get_info(symbol, hsa::SymbolInfo::kName, text.data());
  text.resize(std::strlen(text.c_str()));
  constexpr std::string_view kSuffix = ".kd";
  const std::size_t suffix = text.rfind(kSuffix);
  if (suffix != std::string::npos && suffix + kSuffix.size() == text.size()) text.resize(suffix);
  return text;
}

Index index_of(hsa::Executable executable) {
  Index index;
  hsa::for_each_symbol(executable, [&](hsa::Symbol symbol) {
    // HIP tries every symbol, and so calls a kernel `f` by the name `float`.
    const std::unique_ptr<char, void (*)(void*)> name(
        demangler.load()(text_of(symbol).c_str(), nullptr, nullptr, nullptr), std::free);
    if (name) index.emplace(std::hash<std::string_view>()(name.get()), symbol);
  });
  return index;
}

class LoadedSymbols final : public CodeObjectListener {
 public:
  std::string find(std::string_view name) {
    const std::size_t hash = std::hash<std::string_view>()(name);
    const UndisturbedLock lock(mutex_);
    for (auto& [executable, index] : indexes_) {
      if (!index) index = index_of(executable);
      if (const auto found = index->find(hash); found != index->end())
        return text_of(found->second);
    }
    return std::string(name);
  }

 private:
  void code_object_loaded(const CodeObjectLoad& load) override {
    const std::lock_guard lock(mutex_);
    indexes_[load.executable].reset();
  }

  void code_object_unloading(const CodeObjectLoad& load) override {
    const std::lock_guard lock(mutex_);
    indexes_.erase(load.executable);
  }

  std::mutex mutex_;  // also keeps an executable from being destroyed while its symbols are read
  std::map<hsa::Executable, std::optional<Index>> indexes_;  // each is filled on first use
};

}  // namespace

void patch_runtime() { code_objects::listen(forever<LoadedSymbols>()); }

void find_demangler() noexcept {
  if (kernel_source() != KernelSource::kHip) return;
  constexpr const char* kName = "__cxa_demangle";
  // In the order in which the loader looked for it on HIP's behalf.
  void* found = dlsym(RTLD_DEFAULT, kName);
  if (found == nullptr)
    guarded([&] { found = library_symbol(loaded_library("libamdhip64"), kName); });
  demangler = reinterpret_cast<Demangler>(found);
}

std::string symbol_of(std::string_view name) {
  if (name.substr(0, 2) == "_Z" || demangler == nullptr || !hsa::usable()) return std::string(name);
  return forever<LoadedSymbols>().find(name);
}

}  // namespace wavespan::hip_symbols
