// The kernel driver's events: one stream of lines for each GPU, read by a thread that sleeps until
// there are some.
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <list>
#include <string>
#include <system_error>
#include <vector>

#include "capture/capture.h"
#include "devices/kfd_pairing.h"
#include "state/service.h"
#include "state/switches.h"
#include "support/clock.h"
#include "support/descriptor.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan {
namespace {

struct StreamRequest {
  std::uint32_t gpu_id;
  std::uint32_t descriptor;  // out
};
constexpr unsigned long kOpenStream = _IOWR('K', 0x1F, StreamRequest);

struct DriverVersion {
  std::uint32_t major;
  std::uint32_t minor;
};
constexpr unsigned long kGetVersion = _IOR('K', 0x01, DriverVersion);

// The driver drops a line that does not fit its buffer, and says nothing.
constexpr std::size_t kDriverBufferBytes = 8192;
constexpr std::size_t kOldDriverBufferBytes = 1024;
constexpr std::uint32_t kLastMinorWithOldBuffer = 17;  // some of that version have the new one
constexpr std::size_t kLongestLineBytes = 96;
// Enough to empty the buffer of an old driver, which hands out eight bytes a read.
constexpr int kLastReads = 128;
constexpr std::int64_t kStopPatienceNs = 2 * kNsPerSecond;

LossCounter buffer_full{loss::kKfdBufferFull};

struct Stream {
  const Agent* gpu = nullptr;
  Descriptor descriptor;
  std::string partial_line;
  std::size_t driver_buffer_bytes = kDriverBufferBytes;  // as far as is known
};

// The reader's while it runs.
struct Streams : std::list<Stream> {};  // an empty deque would allocate, in a fork handler
Descriptor stop_notice;
Worker reader;

// The driver gives a stream that was opened with CAP_SYS_ADMIN the events of every process, under
// pids that mean nothing in a container. So this thread does without it for the moment.
class WithoutAdminRights {
 public:
  WithoutAdminRights() {
    if (syscall(SYS_capget, &header_, before_.data()) != 0) return;
    auto reduced = before_;
    reduced[0].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    changed_ = reduced[0].effective != before_[0].effective &&
               syscall(SYS_capset, &header_, reduced.data()) == 0;
  }
  ~WithoutAdminRights() {
    if (changed_) syscall(SYS_capset, &header_, before_.data());
  }
  WithoutAdminRights(const WithoutAdminRights&) = delete;
  WithoutAdminRights& operator=(const WithoutAdminRights&) = delete;

 private:
  __user_cap_header_struct header_{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> before_{};
  bool changed_ = false;
};

// Returns 0 or an errno value.
int subscribe(int driver, Stream& stream) {
  StreamRequest request{stream.gpu->row.driver_id, 0};
  const WithoutAdminRights only_our_events;
  if (ioctl(driver, kOpenStream, &request) != 0) return errno;
  const int number = static_cast<int>(request.descriptor);
  stream.descriptor.adopt(number);
  fcntl(number, F_SETFD, FD_CLOEXEC);
  return write(number, &kfd::kKnownEvents, sizeof kfd::kKnownEvents) < 0 ? errno : 0;
}

void report_missing(const std::string& whose, int error) {
  const std::string text = "The driver's events are missing for " + whose + " (" +
                           std::generic_category().message(error) + ").";
  capture::note(text);
  warn_once("%s Leave `kfd` out of --trace if this driver has none.", text.c_str());
}

void open_streams() {
  const int driver = open("/dev/kfd", O_RDWR | O_CLOEXEC);
  if (driver < 0) {
    report_missing("every GPU", errno);
    return;
  }
  DriverVersion version{};
  ioctl(driver, kGetVersion, &version);
  guarded([&] {
    for (const Agent& agent : agents::all()) {
      if (!agent.is_gpu()) continue;
      Stream& stream = forever<Streams>().emplace_back();
      stream.gpu = &agent;
      if (version.major == 1 && version.minor <= kLastMinorWithOldBuffer) {
        stream.driver_buffer_bytes = kOldDriverBufferBytes;
      }
      if (const int error = subscribe(driver, stream)) {
        report_missing("GPU " + std::to_string(agent.row.index), error);
      }
    }
  });
  close(driver);
}

void close_streams() {
  for (Stream& stream : forever<Streams>()) stream.descriptor.close();
  forever<Streams>().clear();
  stop_notice.close();
}

void pass_on_line(Stream& stream, kfd::Pairing& pairing) {
  if (stream.partial_line.empty()) return;
  pairing.add(*stream.gpu, kfd::parse_line(stream.partial_line, stream.gpu->row.driver_id));
  stream.partial_line.clear();
}

void read_lines(Stream& stream, kfd::Pairing& pairing) {
  std::array<char, kDriverBufferBytes> buffer;
  const ssize_t got = read(stream.descriptor.get(), buffer.data(), buffer.size());
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (got <= 0) {
    report_missing("the rest of the run", got < 0 ? errno : EPIPE);
    stream.descriptor.close();
    return;
  }
  std::string_view text(buffer.data(), got);
  if (text.size() > kOldDriverBufferBytes) stream.driver_buffer_bytes = kDriverBufferBytes;
  const bool was_full = text.size() + kLongestLineBytes > stream.driver_buffer_bytes;
  if (was_full && !state::paused()) buffer_full.add();
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    stream.partial_line.append(text.substr(0, end));
    if (end < text.size() || stream.partial_line.size() > buffer.size()) {
      pass_on_line(stream, pairing);
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

void keep_reading(Worker& worker) {
  auto& streams = forever<Streams>();
  kfd::Pairing pairing;
  std::vector<pollfd> watched(streams.size() + 1);
  bool stopping = false;
  for (int reads_left = kLastReads; reads_left > 0; reads_left -= stopping ? 1 : 0) {
    auto entry = watched.begin();
    for (Stream& stream : streams) *entry++ = {stream.descriptor.get(), POLLIN, 0};
    watched.back() = {stopping ? -1 : stop_notice.get(), POLLIN, 0};
    // The timeout is only for a program that has closed `stop_notice`.
    const int ready = poll(watched.data(), watched.size(), stopping ? 0 : 1000);
    if (stopping && ready == 0) break;
    entry = watched.begin();
    for (Stream& stream : streams) {
      if ((entry++)->revents != 0) read_lines(stream, pairing);
    }
    stopping = stopping || worker.stopping() || (watched.back().revents & POLLIN) != 0;
  }
  for (Stream& stream : streams) pass_on_line(stream, pairing);
  pairing.give_up();
}

class KfdService final : public Service {
  void gpu_started(const Settings& /*settings*/) override {
    if (!state::enabled(category::kKfd)) return;
    if (!reader.stop(0)) {
      report_missing("every GPU", EBUSY);
      return;
    }
    close_streams();
    // Here and not on the thread, so that no event after this call is missed.
    open_streams();
    stop_notice.adopt(eventfd(0, EFD_CLOEXEC));
    if (!reader.start("wavespan-kfd", keep_reading)) report_missing("every GPU", EAGAIN);
  }

  void gpu_stopping() override {
    if (!state::enabled(category::kKfd)) return;
    eventfd_write(stop_notice.get(), 1);
    if (reader.stop(kStopPatienceNs)) close_streams();
  }

  // The reader may have been changing the streams' texts, so they are not freed.
  void after_fork_in_child() override {
    reader.forget();
    for (Stream& stream : forever<Streams>()) stream.descriptor.close();
    stop_notice.close();
  }
};

}  // namespace

Service& kfd_service() {
  static KfdService service;
  return service;
}

}  // namespace wavespan
