#include "support/read_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "support/undisturbed.h"

namespace wavespan {

std::string read_file(const std::string& path, std::size_t most_bytes, std::uint64_t offset) {
  std::string bytes(most_bytes, '\0');
  const Undisturbed undisturbed;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  std::size_t filled = 0;
  while (filled < most_bytes) {
    const ssize_t got = pread(file, &bytes[filled], most_bytes - filled, offset + filled);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    filled += got;
  }
  close(file);
  bytes.resize(filled);
  return bytes;
}

}  // namespace wavespan
