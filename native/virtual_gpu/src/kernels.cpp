// Learns a kernel's name and instructions from the code object that the loader put in GPU memory,
// independently of the runtime's own records, so that they can serve as ground truth.
#include <elf.h>

#include <cstring>
#include <unordered_map>

#include "driver.h"
#include "engine.h"

namespace vgpu::kernels {
namespace {

using Cache = std::unordered_map<uint64_t, std::shared_ptr<const Kernel>>;

struct Descriptor {
  uint32_t group_bytes, private_bytes, kernarg_bytes, unused;
  int64_t entry_offset;
};

// The length of the GFX9 instruction that starts with `word`.
unsigned instruction_bytes(uint32_t word) {
  constexpr unsigned kLiteral = 255, kSdwa = 249, kDpp = 250;
  if (word >> 30 == 3)
    return word >> 26 == 0x35 ? 4 : 8;  // memory and VOP3; interpolation is short
  if (word >> 31 == 0) {                // VOP1, VOP2, VOPC
    unsigned op = word >> 25, source = word & 0x1ff;
    bool has_constant = op == 23 || op == 24 || op == 36 || op == 37;
    return has_constant || source == kLiteral || source == kSdwa || source == kDpp ? 8 : 4;
  }
  unsigned format = word >> 23;
  if (format == 0x17f) return 4;                                               // SOPP
  if (format == 0x17d) return (word & 0xff) == kLiteral ? 8 : 4;               // SOP1
  if (word >> 28 == 0xb && format != 0x17e) return format == 0x174 ? 8 : 4;    // SOPK
  return (word & 0xff) == kLiteral || (word >> 8 & 0xff) == kLiteral ? 8 : 4;  // SOP2, SOPC
}

// A loaded code object starts on a page boundary with its ELF header and dynamic symbols.
const char* image_around(const memory::Extent& extent, uint64_t address) {
  for (int64_t offset = (address - extent.address) & ~4095ull; offset >= 0; offset -= 4096)
    if (!memcmp(extent.host + offset, ELFMAG, SELFMAG)) return extent.host + offset;
  return nullptr;
}

void read_symbol(const char* image, const char* code, Kernel& kernel) {
  auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
  auto* segments = reinterpret_cast<const Elf64_Phdr*>(image + header->e_phoff);
  const Elf64_Sym* symbols = nullptr;
  const char* names = nullptr;
  uint32_t count = 0;
  for (unsigned i = 0; i < header->e_phnum; i++) {
    if (segments[i].p_type != PT_DYNAMIC) continue;
    for (auto* tag = reinterpret_cast<const Elf64_Dyn*>(image + segments[i].p_vaddr);
         tag->d_tag != DT_NULL; tag++) {
      if (tag->d_tag == DT_SYMTAB)
        symbols = reinterpret_cast<const Elf64_Sym*>(image + tag->d_un.d_ptr);
      if (tag->d_tag == DT_STRTAB) names = image + tag->d_un.d_ptr;
      if (tag->d_tag == DT_HASH)
        count = reinterpret_cast<const uint32_t*>(image + tag->d_un.d_ptr)[1];
    }
  }
  for (uint32_t i = 0; symbols && names && i < count; i++) {
    if (ELF64_ST_TYPE(symbols[i].st_info) != STT_FUNC || image + symbols[i].st_value != code)
      continue;
    kernel.name = names + symbols[i].st_name;
    for (uint32_t at = 0; at < symbols[i].st_size;
         at += instruction_bytes(*reinterpret_cast<const uint32_t*>(code + at)))
      kernel.instruction_offsets.push_back(at);
    return;
  }
}

Kernel inspect(uint64_t kernel_object) {
  memory::Extent extent;
  if (!memory::find(kernel_object, extent))
    fatal("kernel_object %#lx is not in GPU-visible memory", kernel_object);
  const char* host = extent.host + (kernel_object - extent.address);
  Descriptor descriptor;
  memcpy(&descriptor, host, sizeof descriptor);

  Kernel kernel;
  kernel.entry = kernel_object + descriptor.entry_offset;
  kernel.kernarg_bytes = descriptor.kernarg_bytes;
  // The runtime's own kernels are bare code on a page of their own, behind a 256-byte header.
  kernel.is_runtime_blit =
      kernel_object % 4096 == 0 && descriptor.entry_offset == 256 && !descriptor.kernarg_bytes;
  if (kernel.is_runtime_blit)
    kernel.name = "<rocr blit>";
  else if (const char* image = image_around(extent, kernel_object))
    read_symbol(image, host + descriptor.entry_offset, kernel);
  if (kernel.instruction_offsets.empty()) kernel.instruction_offsets = {0};
  return kernel;
}

}  // namespace

std::shared_ptr<const Kernel> describe(uint64_t kernel_object) {
  auto& known = per_process<Cache>()[kernel_object];
  if (!known) known = std::make_shared<Kernel>(inspect(kernel_object));
  return known;
}

void forget_all() { per_process<Cache>().clear(); }

}  // namespace vgpu::kernels
