#include "session/control/socket_path.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <memory>
#include <string_view>

namespace wavespan::control {
namespace {

constexpr std::string_view kSuffix = ".sock";

bool make_private_folder(const std::string& path) {
  mkdir(path.c_str(), S_IRWXU);
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & ALLPERMS) == S_IRWXU &&
         access(path.c_str(), W_OK) == 0;
}

// Containers that share /tmp repeat pids, so the name begins with the pid namespace's inode.
std::string namespace_prefix() {
  struct stat status{};
  return std::to_string(stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0) + "-";
}

// Our own pid counts too: that socket is from before an exec, or from an earlier process.
bool is_stale(std::string_view name, std::string_view prefix) {
  if (name.substr(0, prefix.size()) != prefix) return false;
  name.remove_prefix(prefix.size());
  pid_t pid = 0;
  const char* rest = std::from_chars(name.begin(), name.end(), pid).ptr;
  if (pid <= 0 || name.substr(rest - name.begin()) != kSuffix) return false;
  return pid == getpid() || (kill(pid, 0) != 0 && errno == ESRCH);
}

void remove_stale_sockets(const std::string& folder, std::string_view prefix) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this listing
  while (const dirent* entry = readdir(listing.get())) {
    if (is_stale(entry->d_name, prefix)) unlinkat(dirfd(listing.get()), entry->d_name, 0);
  }
}

}  // namespace

std::string prepare_socket_path() {
  // Not TMPDIR: the attacher has another environment. /dev/shm serves read-only containers.
  for (const std::string parent : {"/tmp", "/dev/shm"}) {
    const std::string folder = parent + "/wavespan-" + std::to_string(geteuid());
    if (!make_private_folder(folder)) continue;
    const std::string prefix = namespace_prefix();
    remove_stale_sockets(folder, prefix);
    return (folder + "/").append(prefix).append(std::to_string(getpid())).append(kSuffix);
  }
  return {};
}

}  // namespace wavespan::control
