#include "capture/files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "capture/handed_files.h"
#include "support/descriptor.h"

namespace wavespan::capture {
namespace {

constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, Linux 5.14

class File {
 public:
  File(const std::string& path, int flags)
      : is_handed_(handed_files::are_taken()),
        descriptor_(is_handed_ ? handed_files::descriptor_for(path)
                               : ::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    const int reason = errno;
    if (is_open() && !is_handed_) ::close(descriptor_);
    errno = reason;
  }
  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  bool is_handed_;
  int descriptor_;
};

// Growing a file past `ulimit -f` raises SIGXFSZ, which would end the application.
bool within_size_limit(std::uint64_t size) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur) return true;
  errno = EFBIG;
  return false;
}

// Other file systems gain nothing, and a network would carry the zeros.
bool gains_from_zeros(int descriptor) {
  constexpr long kXfsMagic = 0x58465342;
  struct statfs system{};
  return fstatfs(descriptor, &system) == 0 &&
         (system.f_type == EXT4_SUPER_MAGIC || system.f_type == kXfsMagic ||
          system.f_type == OVERLAYFS_SUPER_MAGIC);
}

}  // namespace

bool make_directories(const std::string& path) {
  for (std::size_t end = path.find('/', 1); end != std::string::npos;
       end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), 0777);
  }
  return mkdir(path.c_str(), 0777) == 0 || errno == EEXIST;
}

bool create_file(const std::string& path) {
  return File(path, O_WRONLY | O_CREAT | O_EXCL).is_open();
}

bool rename_file(const std::string& path, const std::string& new_path) {
  return handed_files::are_taken() || std::rename(path.c_str(), new_path.c_str()) == 0;
}

bool was_deleted(const std::string& path) {
  if (!handed_files::are_taken()) return access(path.c_str(), F_OK) != 0 && errno == ENOENT;
  struct stat status{};
  return fstat(handed_files::descriptor_for(path), &status) == 0 && status.st_nlink == 0;
}

bool append_to_file(const std::string& path, std::string_view bytes) {
  const File file(path, O_WRONLY | O_APPEND);
  struct stat status{};
  if (!file.is_open() || fstat(file.descriptor(), &status) != 0) return false;
  if (!within_size_limit(status.st_size + bytes.size())) return false;
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.descriptor(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) {
      const int reason = errno;
      // If this fails too, readers skip the torn block.
      [[maybe_unused]] const int undone = ftruncate(file.descriptor(), status.st_size);
      errno = reason;
      return false;
    }
    bytes.remove_prefix(written);
  }
  return true;
}

void* map_file(const std::string& path, std::uint64_t offset, std::size_t bytes, void* address) {
  const File file(path, O_RDWR);
  if (!file.is_open()) return nullptr;
  const int flags = MAP_SHARED | (address != nullptr ? MAP_FIXED : 0);
  void* mapping = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, file.descriptor(),
                       static_cast<off_t>(offset));
  return mapping == MAP_FAILED ? nullptr : mapping;
}

bool allocate(const std::string& path, std::uint64_t offset, std::size_t bytes, void* address) {
  if (!within_size_limit(offset + bytes)) return false;
  const File file(path, O_RDWR);
  if (file.is_open()) {
    do {
      errno =
          posix_fallocate(file.descriptor(), static_cast<off_t>(offset), static_cast<off_t>(bytes));
    } while (errno == EINTR);
    return errno == 0;
  }
  const int reason = errno;
  if (reason != EMFILE && reason != ENFILE) return false;
  if (truncate(path.c_str(), static_cast<off_t>(offset + bytes)) != 0) return false;
  if (madvise(address, bytes, kPopulateWrite) == 0) return true;
  if (errno != ENOMEM) errno = errno == EFAULT ? ENOSPC : reason;  // EFAULT stands for the SIGBUS
  return false;
}

void* hold_lock(const std::string& path) {
  const File file(path, O_RDWR | O_CREAT | O_EXCL);
  if (!file.is_open()) return nullptr;
  // Where there are no locks, readers find that out too, and go by the heartbeat.
  flock(file.descriptor(), LOCK_EX | LOCK_NB);
  // The mapping keeps the open file, and with it the lock, after the descriptor is closed.
  void* page = mmap(nullptr, kPageBytes, PROT_NONE, MAP_SHARED, file.descriptor(), 0);
  if (page == MAP_FAILED) return nullptr;
  madvise(page, kPageBytes, MADV_DONTFORK);
  if (handed_files::are_taken()) handed_files::close(path);  // a child would share the lock
  return page;
}

void cache_zeros(const std::string& path, std::uint64_t offset, std::size_t bytes) {
  static std::array<char, std::size_t{64} << 10> zeros;  // never written, so it takes no memory
  if (handed_files::are_taken()) return;                 // their path is only a name
  // This can take long, and the application may close the descriptor and reuse its number
  // meanwhile. So it is checked before each write.
  Descriptor file;
  file.adopt(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (gains_from_zeros(file.get())) {
    for (const std::uint64_t end = offset + bytes; offset < end;) {
      const std::size_t count = std::min(zeros.size() - (offset % zeros.size()), end - offset);
      if (pwrite(file.get(), zeros.data(), count, static_cast<off_t>(offset)) <= 0) break;
      offset += count;
    }
  }
  file.close();
}

void prefault(void* address, std::size_t bytes) {
  if (madvise(address, bytes, kPopulateWrite) == 0 || errno != EINVAL) return;
  auto* first = static_cast<unsigned char*>(address);
  for (std::size_t offset = 0; offset < bytes; offset += kPageBytes) {
    __atomic_fetch_or(first + offset, 0, __ATOMIC_RELAXED);
  }
}

}  // namespace wavespan::capture
