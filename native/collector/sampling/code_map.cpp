#include "sampling/code_map.h"

#include <elf.h>

#include <cstring>
#include <iterator>

namespace wavespan::sampling {
namespace {

// The host's copy of a loaded code object, read by ELF address.
class Image {
 public:
  explicit Image(const CodeObjectLoad& load)
      : bytes_(static_cast<const char*>(code_objects::host_address(load.base))),
        size_(bytes_ != nullptr ? load.bytes : 0),
        first_(load.base - load.delta) {}

  // Zeros, if it does not lie inside.
  template <class Value>
  [[nodiscard]] Value at(std::uint64_t address) const {
    Value value{};
    const std::uint64_t offset = address - first_;
    if (offset < size_ && sizeof value <= size_ - offset) {
      std::memcpy(&value, bytes_ + offset, sizeof value);
    }
    return value;
  }

  [[nodiscard]] std::uint64_t dynamic_entry(std::int64_t tag) const {
    const auto header = at<Elf64_Ehdr>(first_);
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return 0;
    for (unsigned i = 0; i < header.e_phnum; ++i) {
      const auto segment = at<Elf64_Phdr>(first_ + header.e_phoff + (i * sizeof(Elf64_Phdr)));
      if (segment.p_type != PT_DYNAMIC) continue;
      for (std::uint64_t address = segment.p_vaddr;; address += sizeof(Elf64_Dyn)) {
        const auto entry = at<Elf64_Dyn>(address);
        if (entry.d_tag == tag || entry.d_tag == DT_NULL) return entry.d_un.d_val;
      }
    }
    return 0;
  }

  // The runtime tells where a kernel begins but not where it ends, and these do.
  [[nodiscard]] std::vector<Elf64_Sym> dynamic_symbols() const {
    const std::uint64_t table = dynamic_entry(DT_SYMTAB);
    const std::uint64_t hash = dynamic_entry(DT_HASH);
    const std::uint32_t count = hash != 0 ? at<std::uint32_t>(hash + 4) : 0;
    std::vector<Elf64_Sym> symbols;
    for (std::uint64_t i = 0; i < count && i * sizeof(Elf64_Sym) < size_; ++i) {
      symbols.push_back(at<Elf64_Sym>(table + (i * sizeof(Elf64_Sym))));
    }
    return symbols;
  }

 private:
  const char* bytes_;
  std::uint64_t size_;
  std::uint64_t first_;
};

}  // namespace

CodeMap::Loaded* CodeMap::find(std::uint64_t address) {
  const auto known = by_end_.upper_bound(address);
  if (known != by_end_.end() && known->second.base <= address) return &known->second;
  const CodeObjectLoad load = code_objects::find(address);
  if (!load.code) return nullptr;
  Loaded& loaded = by_end_[load.base + load.bytes];
  loaded = {load.base, load.delta, code_objects::describe(*load.code), {}};
  const Image image(load);
  const std::vector<Elf64_Sym> symbols = image.dynamic_symbols();
  std::map<std::uint64_t, std::uint64_t> function_sizes;
  for (const Elf64_Sym& symbol : symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) function_sizes[symbol.st_value] = symbol.st_size;
  }
  for (const Elf64_Sym& symbol : symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT) continue;
    if (symbol.st_size != sizeof(hsa::KernelDescriptor)) continue;
    const auto descriptor = image.at<hsa::KernelDescriptor>(symbol.st_value);
    const auto function = function_sizes.find(symbol.st_value + descriptor.entry_offset);
    if (function == function_sizes.end()) continue;
    loaded.bodies[function->first] = {function->first + function->second, symbol.st_value, 0, {}};
  }
  return &loaded;
}

void CodeMap::locate(std::vector<Sighting>& samples) {
  const std::lock_guard lock(mutex_);
  for (Sighting& sample : samples) {
    schema::PcSample& row = sample.row;
    Loaded* loaded = find(row.address);
    if (loaded == nullptr) continue;
    row.code_object = loaded->id;
    row.address -= loaded->delta;
    const auto after = loaded->bodies.upper_bound(row.address);
    if (after == loaded->bodies.begin()) continue;
    Body& body = std::prev(after)->second;
    if (row.address >= body.end) continue;
    if (const std::uint32_t epoch = kernels::epoch(); body.epoch != epoch) {
      body.kernel = kernels::at_address(body.descriptor + loaded->delta);
      body.epoch = epoch;
    }
    row.kernel = body.kernel.id;
    sample.selected = body.kernel.selected;
  }
}

void CodeMap::forget(const CodeObjectLoad& load) {
  const std::lock_guard lock(mutex_);
  by_end_.erase(load.base + load.bytes);
}

void CodeMap::clear() {
  const std::lock_guard lock(mutex_);
  by_end_.clear();
}

}  // namespace wavespan::sampling
