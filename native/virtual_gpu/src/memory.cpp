// GPU memory as host memory. Each buffer is a range of a sparse file that is mapped twice: by the
// runtime, with whatever protection it wants, and by the engine, always writable.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>

#include "driver.h"

namespace vgpu::memory {
namespace {

constexpr uint64_t kPage = 4096;
// The KFD file holds a register page that nobody reads, and each GPU's doorbells.
constexpr uint64_t kRegisterPage = 0;

struct DeviceFile {
  int fd = -1;
  struct stat identity{};
  uint64_t next_offset = kPage;

  void create(const char* name) {
    fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, 1ull << 60) || fstat(fd, &identity))
      fatal("cannot create %s: %m", name);
  }
  char* map(uint64_t offset, uint64_t size) const {
    void* host = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    return host == MAP_FAILED ? nullptr : static_cast<char*>(host);
  }
  int duplicate(int flags) const {
    return fcntl(fd, flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 3);
  }
  bool is(const struct stat& file) const {
    return file.st_ino == identity.st_ino && file.st_dev == identity.st_dev;
  }
};

struct Buffer {
  Extent extent;
  unsigned gpu;
  uint32_t flags;
  uint64_t file_offset;  // 0 if the memory is not ours
};

struct State {
  DeviceFile kfd, render[kMaxGpus];
  uint64_t* doorbells[kMaxGpus];
  std::mutex lock;
  std::map<uint64_t, Buffer> by_handle;
  std::map<uint64_t, Extent> by_address;
  uint64_t last_handle = 0, vram_used[kMaxGpus] = {};

  State() {
    kfd.create("vgpu-kfd");
    for (unsigned gpu = 0; gpu < config().gpus; gpu++) {
      render[gpu].create("vgpu-render");
      doorbells[gpu] = reinterpret_cast<uint64_t*>(
          kfd.map(doorbell_offset(gpu, 0), kDoorbellsPerGpu * sizeof(uint64_t)));
    }
  }
};

// How much of an access stays inside the allocation where it starts.
uint64_t clip(uint64_t address, uint64_t bytes) {
  Extent extent;
  if (!find(address, extent)) return bytes;
  uint64_t room = extent.address + extent.size - address;
  if (bytes > room)
    warn("GPU access of %lu bytes at %#lx overruns its buffer by %lu", bytes, address,
         bytes - room);
  return std::min(bytes, room);
}

}  // namespace

int open_kfd(int flags) { return per_process<State>().kfd.duplicate(flags); }

int open_render_node(unsigned gpu, int flags) {
  if (gpu < config().gpus) return per_process<State>().render[gpu].duplicate(flags);
  errno = ENOENT;
  return -1;
}

bool is_kfd(int fd) {
  struct stat file;
  return !fstat(fd, &file) && per_process<State>().kfd.is(file);
}

int gpu_of_render_node(int fd) {
  struct stat file;
  if (fstat(fd, &file)) return -1;
  for (unsigned gpu = 0; gpu < config().gpus; gpu++)
    if (per_process<State>().render[gpu].is(file)) return gpu;
  return -1;
}

// Old runtimes take all of the low 32 bits as the position within the GPU's doorbell page.
uint64_t doorbell_offset(unsigned gpu, unsigned index) {
  return join64(index * sizeof(uint64_t), gpu + 1);
}
uint64_t* doorbell(unsigned gpu, unsigned index) {
  return per_process<State>().doorbells[gpu] + index;
}

int allocate(kfd_ioctl_alloc_memory_of_gpu_args& args) {
  int gpu = gpu_of_kfd_id(args.gpu_id);
  if (gpu < 0 || !args.size) return EINVAL;
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  Buffer buffer = {{args.va_addr, (args.size + kPage - 1) & ~(kPage - 1), nullptr},
                   unsigned(gpu),
                   args.flags,
                   0};
  Extent& extent = buffer.extent;

  if (args.flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) {
    extent.host = reinterpret_cast<char*>(args.mmap_offset);
  } else if (args.flags & KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP) {
    args.mmap_offset = kRegisterPage;
  } else if (!(args.flags & KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL)) {
    bool vram = args.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
    if (vram && extent.size > kVramBytes - state.vram_used[gpu]) return ENOMEM;
    DeviceFile& file = state.render[gpu];
    extent.host = file.map(file.next_offset, extent.size);
    if (!extent.host) return ENOMEM;
    args.mmap_offset = buffer.file_offset = file.next_offset;
    file.next_offset += extent.size;
    if (vram) state.vram_used[gpu] += extent.size;
  }
  args.handle = ++state.last_handle;
  state.by_handle[args.handle] = buffer;
  if (extent.address && extent.host) state.by_address[extent.address] = extent;
  return 0;
}

int release(uint64_t handle) {
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  auto found = state.by_handle.find(handle);
  if (found == state.by_handle.end()) return EINVAL;
  auto& [extent, gpu, flags, file_offset] = found->second;
  if (file_offset) {
    munmap(extent.host, extent.size);
    fallocate(state.render[gpu].fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, file_offset,
              extent.size);
  }
  if (flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) state.vram_used[gpu] -= extent.size;
  state.by_address.erase(extent.address);
  state.by_handle.erase(found);
  return 0;
}

uint64_t free_vram(unsigned gpu) {
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  return kVramBytes - state.vram_used[gpu];
}

bool find(uint64_t address, Extent& out) {
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  auto above = state.by_address.upper_bound(address);
  if (above == state.by_address.begin()) return false;
  out = std::prev(above)->second;
  return address - out.address < out.size;
}

char* to_host(uint64_t address) {
  Extent extent;
  return find(address, extent) ? extent.host + (address - extent.address)
                               : reinterpret_cast<char*>(address);
}

void copy(uint64_t to, uint64_t from, uint64_t bytes) {
  memmove(to_host(to), to_host(from), clip(from, clip(to, bytes)));
}

void fill(uint64_t to, const void* pattern, uint64_t pattern_bytes, uint64_t bytes) {
  bytes = clip(to, bytes);
  char* host = to_host(to);
  memcpy(host, pattern, std::min(pattern_bytes, bytes));
  for (uint64_t done = pattern_bytes; done && done < bytes; done *= 2)
    memcpy(host + done, host, std::min(done, bytes - done));
}

}  // namespace vgpu::memory
