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
