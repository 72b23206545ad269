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

// HIP 6.1 passes more arguments than 6.3: offsets, and one fill target for each element size.
bool has_long_arguments(const Kernel& kernel) {
  constexpr unsigned kHiddenBytes = 256;
  return kernel.kernarg_bytes % kHiddenBytes >= 56;
}

void hip_copy(const Kernel& kernel, const uint64_t* args) {
  if (has_long_arguments(kernel))
    memory::copy(args[1] + args[3], args[0] + args[2], args[4]);
  else
    memory::copy(args[1], args[0], args[2]);
}

void hip_fill(const Kernel& kernel, const uint64_t* args) {
  if (!has_long_arguments(kernel)) {
    uint64_t elements = uint32_t(args[2]), element_bytes = args[2] >> 32;
    return memory::fill(args[0], memory::to_host(args[1]), elements * element_bytes,
                        args[3] - args[0]);
  }
  unsigned size_log2 = 4;
  while (size_log2 && !args[size_log2]) size_log2--;
  uint64_t to = args[size_log2] + (args[7] << size_log2);
  memory::fill(to, memory::to_host(args[5]), uint32_t(args[6]) << size_log2, args[8] - to);
}

}  // namespace

void emulate_if_blit(const Dispatch& dispatch, const void* kernarg) {
  auto* args = static_cast<const uint64_t*>(kernarg);
  const std::string& name = dispatch.kernel->name;
  if (dispatch.kernel->is_runtime_blit) return rocr_blit(dispatch, args);
  if (name.rfind("__amd_rocclr_", 0) != 0) return;
  if (name == "__amd_rocclr_copyBuffer") return hip_copy(*dispatch.kernel, args);
  if (name == "__amd_rocclr_fillBufferAligned") return hip_fill(*dispatch.kernel, args);
  warn("%s is not emulated, so it moves no data", name.c_str());
}

}  // namespace vgpu::kernels
