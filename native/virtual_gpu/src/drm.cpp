// The few libdrm calls with which the runtime asks for a GPU's name and clock rate.
#include <fcntl.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <unistd.h>

#include <cerrno>

#include "driver.h"

using namespace vgpu;

struct amdgpu_device {
  int fd;
};

VGPU_EXPORT int drmOpenRender(int minor) {
  return memory::open_render_node(minor - kFirstRenderMinor, O_CLOEXEC);
}
VGPU_EXPORT int drmClose(int fd) { return close(fd); }

VGPU_EXPORT int amdgpu_device_initialize(int fd, uint32_t* major, uint32_t* minor,
                                         amdgpu_device_handle* out) {
  if (memory::gpu_of_render_node(fd) < 0) return -EBADF;
  *major = 3;
  *minor = 59;
  *out = new amdgpu_device{fcntl(fd, F_DUPFD_CLOEXEC, 3)};
  return 0;
}

VGPU_EXPORT int amdgpu_device_deinitialize(amdgpu_device_handle device) {
  close(device->fd);
  delete device;
  return 0;
}

VGPU_EXPORT int amdgpu_device_get_fd(amdgpu_device_handle device) { return device->fd; }
VGPU_EXPORT const char* amdgpu_get_marketing_name(amdgpu_device_handle) {
  return config().model->product;
}

VGPU_EXPORT int amdgpu_query_gpu_info(amdgpu_device_handle, amdgpu_gpu_info* info) {
  *info = {};
  info->asic_id = config().model->pci_device;
  info->family_id = AMDGPU_FAMILY_AI;
  info->cu_active_number = config().model->compute_units;
  info->gpu_counter_freq = 1000000 / kNsPerTick;  // kHz
  return 0;
}

// Virtual memory can be mapped and unmapped, but not given to an agent: the buffers are empty.
struct amdgpu_bo {};

VGPU_EXPORT int amdgpu_bo_import(amdgpu_device_handle, amdgpu_bo_handle_type, uint32_t,
                                 amdgpu_bo_import_result* out) {
  *out = {new amdgpu_bo, 0};
  return 0;
}

VGPU_EXPORT int amdgpu_bo_export(amdgpu_bo_handle, amdgpu_bo_handle_type, uint32_t* out) {
  *out = 1;
  return 0;
}

VGPU_EXPORT int amdgpu_bo_query_info(amdgpu_bo_handle, amdgpu_bo_info* out) {
  *out = {};
  return 0;
}

VGPU_EXPORT int amdgpu_bo_set_metadata(amdgpu_bo_handle, amdgpu_bo_metadata*) { return 0; }

VGPU_EXPORT int amdgpu_bo_free(amdgpu_bo_handle buffer) {
  delete buffer;
  return 0;
}

VGPU_EXPORT int amdgpu_bo_va_op(amdgpu_bo_handle, uint64_t, uint64_t, uint64_t, uint64_t,
                                uint32_t) {
  fatal("access to virtual memory is not modelled");
}

VGPU_EXPORT int drmCommandWriteRead(int, unsigned long command, void* args, unsigned long) {
  if (command != DRM_AMDGPU_GEM_MMAP) return -ENOTTY;
  // ROCr 7.2 maps this part of the render node at once. It lies far beyond all real buffers.
  constexpr uint64_t kUnusedOffset = 1ull << 59;
  static_cast<drm_amdgpu_gem_mmap*>(args)->out.addr_ptr = kUnusedOffset;
  return 0;
}
