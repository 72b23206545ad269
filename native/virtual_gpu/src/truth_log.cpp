// The ground-truth log: one JSON object per line, appended to $VGPU_LOG ("%p" becomes the pid).
// Times are CLOCK_BOOTTIME nanoseconds, the clock of HSA system timestamps.
#include <fcntl.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "engine.h"
#include "vgpu.h"

namespace vgpu::truth {
namespace {

struct Log {
  std::mutex lock;
  std::string path, pending;
  int fd = -1;

  Log() {
    if (const char* name = getenv("VGPU_LOG")) path = name;
    if (size_t at = path.find("%p"); at != path.npos) path.replace(at, 2, std::to_string(getpid()));
  }

  void write_out() {
    if (pending.empty()) return;
    if (fd < 0) fd = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (write(fd, pending.data(), pending.size()) != ssize_t(pending.size()))
      fatal("cannot write %s", path.c_str());
    pending.clear();
  }
};

// `name` is apart from the format because kernel names have no length limit.
__attribute__((format(printf, 2, 3))) void record(const std::string* name, const char* format,
                                                  ...) {
  Log& log = per_process<Log>();
  if (log.path.empty()) return;
  char fields[384];
  va_list args;
  va_start(args, format);
  vsnprintf(fields, sizeof fields, format, args);
  va_end(args);
  std::lock_guard guard(log.lock);
  log.pending.append("{").append(fields);
  if (name) log.pending.append(R"(,"name":")").append(*name).append("\"");
  log.pending.append("}\n");
  if (log.pending.size() > 1 << 16) log.write_out();
}

}  // namespace

void kernel(const Dispatch& d) {
  record(
      &d.kernel->name,
      R"("kind":"kernel","gpu":%u,"queue":%lu,"index":%lu,"kernel_object":%lu,"grid":[%u,%u,%u],"start":%lu,"end":%lu)",
      d.gpu, d.queue_id, d.packet_index, d.kernel_object, d.grid[0], d.grid[1], d.grid[2],
      d.start_ns, d.end_ns);
}

void copy(unsigned gpu, uint64_t to, uint64_t from, uint64_t bytes, uint64_t start_ns,
          uint64_t end_ns) {
  record(nullptr, R"("kind":"copy","gpu":%u,"to":%lu,"from":%lu,"bytes":%lu,"start":%lu,"end":%lu)",
         gpu, to, from, bytes, start_ns, end_ns);
}

void sample(const Dispatch& d, uint64_t pc, uint64_t time_ns, bool lost) {
  record(
      &d.kernel->name,
      R"("kind":"sample","gpu":%u,"queue":%lu,"index":%lu,"pc":%lu,"offset":%lu,"time":%lu,"lost":%s)",
      d.gpu, d.queue_id, d.packet_index, pc, pc - d.kernel->entry, time_ns,
      lost ? "true" : "false");
}

void scratch(unsigned gpu, uint64_t queue_id, uint64_t bytes, uint64_t asked_ns) {
  record(nullptr, R"("kind":"scratch","gpu":%u,"queue":%lu,"bytes":%lu,"start":%lu,"end":%lu)", gpu,
         queue_id, bytes, asked_ns, now_ns());
}

void driver_line(unsigned gpu, unsigned event, uint64_t time_ns) {
  record(nullptr, R"("kind":"driver_line","gpu":%u,"event":%u,"time":%lu)", gpu, event, time_ns);
}

void sensor(unsigned gpu, const std::string& file, uint64_t value) {
  record(&file, R"("kind":"sensor","gpu":%u,"value":%lu)", gpu, value);
}

void flush() {
  Log& log = per_process<Log>();
  std::lock_guard guard(log.lock);
  log.write_out();
}

VGPU_EXPORT __attribute__((destructor)) void vgpu_flush_log() { flush(); }

}  // namespace vgpu::truth
