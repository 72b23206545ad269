#include "session/last_thread.h"

#include <cstdlib>
#include <string>

#include "support/read_file.h"
#include "support/worker.h"

namespace wavespan {

// The kernel counts the threads in one step, whereas a list of them could miss one.
bool only_collector_threads_remain() {
  constexpr int kFieldsFromStateToThreads = 17;
  const Worker::Census before = Worker::census();
  const std::string status = read_file("/proc/self/stat");
  const Worker::Census after = Worker::census();
  if (before.running != after.running || before.ever_started != after.ever_started) return false;

  const std::size_t name_end = status.rfind(") ");
  if (name_end == std::string::npos || status[name_end + 2] != 'Z') return false;
  std::size_t field = name_end + 2;
  for (int i = 0; i < kFieldsFromStateToThreads; ++i) field = status.find(' ', field) + 1;
  return std::strtoul(&status[field], nullptr, 10) == after.running + 1;  // with the main thread
}

}  // namespace wavespan
