#include "session/last_thread.h"

#include <dirent.h>

#include <memory>
#include <string>

#include "support/read_file.h"

namespace wavespan {

bool only_collector_threads_remain() {
  const std::string status = read_file("/proc/self/stat");
  const std::size_t name_end = status.rfind(") ");
  if (name_end == std::string::npos || status[name_end + 2] != 'Z') return false;

  const std::unique_ptr<DIR, int (*)(DIR*)> tasks(opendir("/proc/self/task"), closedir);
  if (!tasks) return false;
  const std::string main_thread = status.substr(0, status.find(' '));
  while (const dirent* task = readdir(tasks.get())) {
    if (task->d_name[0] == '.' || main_thread == task->d_name) continue;
    const std::string name = read_file(std::string("/proc/self/task/") + task->d_name + "/comm");
    if (name.rfind("wavespan-", 0) != 0) return false;
  }
  return true;
}

}  // namespace wavespan
