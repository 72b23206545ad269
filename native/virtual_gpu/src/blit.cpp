// Kernels are not executed, but ROCr and HIP move data with kernels of their own (even to load a
// code object). This gives those kernels their effect, from their arguments.
#include "driver.h"
#include "engine.h"

namespace vgpu::kernels {
namespace {

// ROCr's three kernels have no names. The fill runs one wave per compute unit, the copies four.
void rocr_blit(const Dispatch& dispatch, const uint64_t* args) {
  if (dispatch.grid[0] == 64 * config().model->compute_units)
    return memory::fill(args[0], &args[3], 4, args[2] - args[0]);
  uint64_t from = args[0], to = args[1];
  uint64_t from_end = from % 4 == to % 4 ? args[8] : args[4];
  memory::copy(to, from, from_end - from);
}

// HIP's kernels kept their names while their arguments changed in 6.1, and again after it.
unsigned own_argument_bytes(const Kernel& kernel) {
  constexpr unsigned kHiddenBytes = 256;
  return kernel.kernarg_bytes % kHiddenBytes;
}

void hip_copy(const Kernel& kernel, const uint64_t* args) {
  // Later releases have the target's end where the older ones have a size.
  if (args[4] >= args[1]) return memory::copy(args[1], args[0], args[2]);
  uint64_t bytes = args[4];
  constexpr uint32_t kBytewise = 8;  // otherwise 6.0 counts words, of which the last is partial
  if (uint32_t rest = args[5]; own_argument_bytes(kernel) < 56 && rest != kBytewise)
    bytes = 4 * (bytes - 1) + rest;
  memory::copy(args[1] + args[3], args[0] + args[2], bytes);
}

void hip_copy_aligned(const uint64_t* args) {
  uint64_t unit = uint32_t(args[5]);
  memory::copy(args[1] + args[3] * unit, args[0] + args[2] * unit, args[4] * unit);
}

void hip_copy_box(const uint64_t* args, uint64_t unit) {
  const uint64_t *from = args + 4, *to = args + 8, *size = args + 12;
  for (uint64_t z = 0; z < size[2]; z++) {
    for (uint64_t y = 0; y < size[1]; y++) {
      auto offset = [&](const uint64_t* side) { return side[2] + y * side[0] + z * side[1]; };
      memory::copy(args[1] + offset(to) * unit, args[0] + offset(from) * unit, size[0] * unit);
    }
  }
}

// The arguments begin with a target for each element size, and all but one of them are null.
unsigned element_log2(const uint64_t* args, unsigned targets) {
  unsigned found = targets - 1;
  while (found && !args[found]) found--;
  return found;
}

void hip_fill(const Kernel& kernel, const uint64_t* args) {
  if (own_argument_bytes(kernel) < 56) {
    uint64_t elements = uint32_t(args[2]), element_bytes = args[2] >> 32;
    return memory::fill(args[0], memory::to_host(args[1]), elements * element_bytes,
                        args[3] - args[0]);
  }
  // 6.0 has four targets and counts patterns; 6.1 has five, and says where to stop.
  unsigned targets = own_argument_bytes(kernel) <= 64 ? 4 : 5, shift = element_log2(args, targets);
  const uint64_t* rest = args + targets;
  uint64_t to = args[shift] + (rest[2] << shift), pattern_bytes = uint32_t(rest[1]) << shift;
  memory::fill(to, memory::to_host(rest[0]), pattern_bytes,
               targets == 4 ? rest[3] * pattern_bytes : rest[3] - to);
}

void hip_fill_rows(const uint64_t* args) {
  unsigned shift = element_log2(args, 4);
  uint64_t first = args[6], width = args[7], height = args[8], pitch = args[9];
  for (uint64_t y = 0; y < height; y++)
    memory::fill(args[shift] + ((first + y * pitch) << shift), memory::to_host(args[4]),
                 uint32_t(args[5]) << shift, width << shift);
}

}  // namespace

void emulate_if_blit(const Dispatch& dispatch, const void* kernarg) {
  auto* args = static_cast<const uint64_t*>(kernarg);
  const std::string& name = dispatch.kernel->name;
  if (dispatch.kernel->is_runtime_blit) return rocr_blit(dispatch, args);
  if (name.rfind("__amd_rocclr_", 0) != 0) return;
  if (name == "__amd_rocclr_copyBuffer") return hip_copy(*dispatch.kernel, args);
  if (name == "__amd_rocclr_copyBufferAligned") return hip_copy_aligned(args);
  if (name == "__amd_rocclr_copyBufferRect") return hip_copy_box(args, 1);
  if (name == "__amd_rocclr_copyBufferRectAligned") return hip_copy_box(args, args[15]);
  if (name == "__amd_rocclr_fillBufferAligned") return hip_fill(*dispatch.kernel, args);
  if (name == "__amd_rocclr_fillBufferAligned2D") return hip_fill_rows(args);
  warn("%s is not emulated, so it moves no data", name.c_str());
}

}  // namespace vgpu::kernels
