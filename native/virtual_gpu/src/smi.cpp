// The driver's SMI event stream. A reader writes a 64-bit mask of the events it wants to its
// descriptor and reads text lines from it; one end of a socket pair behaves the same way.
#include <fcntl.h>
#include <hsakmt/hsakmttypes.h>
#include <linux/capability.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "driver.h"
#include "engine.h"
#include "vgpu.h"

namespace vgpu::smi {
namespace {

constexpr unsigned kLastEvent = 14;

struct Reader {
  unsigned gpu;
  int fd;  // our end
  uint64_t mask;
  bool privileged;
};

struct State {
  std::mutex lock;
  std::vector<Reader> readers;
};

bool has_admin_rights() {
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
  return !syscall(SYS_capget, &header, sets) && sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN);
}

bool wants(const Reader& reader, const std::string& line) {
  char* end;
  const uint64_t event = strtoull(line.c_str(), &end, 16);
  const bool names_event = *end == ' ' && event >= 1 && event <= kLastEvent;
  return names_event ? reader.mask >> (event - 1) & 1 : reader.mask != 0;
}

// Returns the number of readers that got some of it.
int deliver(unsigned gpu, vgpu_smi_sender sender, std::string_view text) {
  int delivered = 0;
  for (const Reader& reader : per_process<State>().readers) {
    if (reader.gpu != gpu || (sender == VGPU_SMI_OTHER_PROCESS && !reader.privileged)) continue;
    std::string wanted;
    for (size_t at = 0, end; at < text.size(); at = end) {
      end = std::min(text.find('\n', at), text.size() - 1) + 1;
      const std::string line(text.substr(at, end - at));
      if (wants(reader, line)) wanted += line;
    }
    delivered += !wanted.empty() && send(reader.fd, wanted.data(), wanted.size(),
                                         MSG_DONTWAIT | MSG_NOSIGNAL) == ssize_t(wanted.size());
  }
  return delivered;
}

// Takes in new masks, and drops readers that have closed their end.
void refresh(std::vector<Reader>& readers) {
  for (auto reader = readers.begin(); reader != readers.end();) {
    ssize_t got;
    while ((got = recv(reader->fd, &reader->mask, sizeof reader->mask, MSG_DONTWAIT)) > 0) {
    }
    if (got < 0 && errno == EAGAIN) {
      ++reader;
    } else {
      close(reader->fd);
      reader = readers.erase(reader);
    }
  }
}

__attribute__((format(printf, 3, 4))) int send_line(unsigned gpu, unsigned event,
                                                    const char* format, ...) {
  char details[96], line[160];
  va_list args;
  va_start(args, format);
  vsnprintf(details, sizeof details, format, args);
  va_end(args);
  const uint64_t time = now_ns();
  snprintf(line, sizeof line, "%x %lu -%d %s\n", event, time, getpid(), details);
  truth::driver_line(gpu, event, time);
  return deliver(gpu, VGPU_SMI_OWN, line);
}

int migrate_to_gpu(unsigned gpu, uint64_t page, uint64_t pages, int trigger) {
  uint32_t id = kfd_id_of(gpu);
  int lines = send_line(gpu, HSA_SMI_EVENT_MIGRATE_START, "@%lx(%lx) 0->%x %x:%x %d", page, pages,
                        id, id, id, trigger);
  return lines + send_line(gpu, HSA_SMI_EVENT_MIGRATE_END, "@%lx(%lx) 0->%x %d 0", page, pages, id,
                           trigger);
}

}  // namespace

int open(kfd_ioctl_smi_events_args& args) {
  int gpu = gpu_of_kfd_id(args.gpuid), ends[2];
  if (gpu < 0) return EINVAL;
  // Like the driver's descriptor, it reports EAGAIN when there is nothing to read.
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends)) return errno;
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  refresh(state.readers);
  state.readers.push_back({unsigned(gpu), ends[0], 0, has_admin_rights()});
  fcntl(ends[1], F_SETFD, 0);  // nor is the driver's closed on exec
  args.anon_fd = ends[1];
  return 0;
}

VGPU_EXPORT int vgpu_smi_emit(unsigned gpu, vgpu_smi_scenario scenario, uint64_t address,
                              uint64_t pages) {
  if (gpu >= config().gpus) return -1;
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  refresh(state.readers);
  const uint64_t page = address / 4096;
  const uint32_t id = kfd_id_of(gpu);
  int lines = 0;
  switch (scenario) {
    case VGPU_SMI_PAGE_FAULT:
      lines += send_line(gpu, HSA_SMI_EVENT_PAGE_FAULT_START, "@%lx(%x) W", page, id);
      lines += migrate_to_gpu(gpu, page, pages, HSA_MIGRATE_TRIGGER_PAGEFAULT_GPU);
      return lines + send_line(gpu, HSA_SMI_EVENT_PAGE_FAULT_END, "@%lx(%x) M", page, id);
    case VGPU_SMI_PREFETCH:
      return migrate_to_gpu(gpu, page, pages, HSA_MIGRATE_TRIGGER_PREFETCH);
    case VGPU_SMI_EVICTION:
      lines +=
          send_line(gpu, HSA_SMI_EVENT_QUEUE_EVICTION, "%x %d", id, HSA_QUEUE_EVICTION_TRIGGER_SVM);
      lines += send_line(gpu, HSA_SMI_EVENT_UNMAP_FROM_GPU, "@%lx(%lx) %x %d", page, pages, id,
                         HSA_SVM_UNMAP_TRIGGER_MMU_NOTIFY);
      return lines + send_line(gpu, HSA_SMI_EVENT_QUEUE_RESTORE, "%x", id);
  }
  return -1;
}

VGPU_EXPORT int vgpu_smi_send(unsigned gpu, vgpu_smi_sender sender, const char* text,
                              uint64_t bytes) {
  if (gpu >= config().gpus) return -1;
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  refresh(state.readers);
  return deliver(gpu, sender, {text, bytes});
}

VGPU_EXPORT void vgpu_smi_wait_until_read() {
  State& state = per_process<State>();
  const auto is_behind = [](const Reader& reader) {
    int unread;
    if (ioctl(reader.fd, SIOCOUTQ, &unread)) fatal("cannot ask a socket what is unread: %m");
    return unread > 0;
  };
  for (;; usleep(200)) {
    std::lock_guard guard(state.lock);
    refresh(state.readers);
    if (std::none_of(state.readers.begin(), state.readers.end(), is_behind)) return;
  }
}

}  // namespace vgpu::smi
