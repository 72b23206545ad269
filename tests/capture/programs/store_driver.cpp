// Drives the collector's store without a runtime. Reads commands from standard input and answers
// each with a line. Dispatch N starts at 1000 * N ns and has N as its grid.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "capture/capture.h"

namespace capture = wavespan::capture;
namespace schema = wavespan::schema;

namespace {

struct OpenRange : schema::Marker {
  std::array<char, 16> bytes;
};

std::atomic<std::uint64_t> last_id{0};
std::atomic<int> disk_error{0};
std::atomic<bool> disk_is_stuck{false};
std::atomic<int> own_file{-1};
std::atomic<int> taken_number{-1};
capture::Options options;
wavespan::LossCounter test_losses{wavespan::loss::kStrayRangePop};

thread_local std::uint32_t own_id = 0;

template <class Row>
Row next_dispatch() {
  Row row;
  row.id = ++last_id;
  row.start = static_cast<std::int64_t>(row.id) * 1000;
  row.end = row.start + 500;
  row.grid_x = static_cast<std::uint32_t>(row.id);
  row.kernel = 1;
  row.thread = own_id;
  return row;
}

bool open_capture() {
  if (!capture::open(options)) return false;
  capture::Texts texts;
  schema::Kernel kernel;
  kernel.id = 1;
  kernel.symbol = texts.add("the_kernel");
  capture::describe(kernel, texts);
  schema::Process process;
  process.pid = getpid();
  process.run_id = texts.add("run");
  capture::describe(process, texts);
  return true;
}

void on_threads(int threads, void (*work)(long), long count) {
  std::vector<std::thread> running;
  running.reserve(threads);
  for (int index = 0; index < threads; ++index) running.emplace_back(work, count);
  for (auto& thread : running) thread.join();
}

void write_dispatches(long count) {
  while (count-- > 0) capture::write(next_dispatch<schema::Dispatch>());
}

void write_markers(long count, std::size_t padding) {
  for (long index = 1; index <= count; ++index) {
    schema::Marker marker;
    marker.id = marker.start = marker.end = index;
    const std::string text = "\xff" + std::to_string(index) + std::string(padding, '.');
    capture::write(marker, {{&marker.text, text}});
  }
}

// The first also gets its final row, as if the process died before clearing the slot.
void leave_pending(long count) {
  auto* slots = capture::reserve_pending<schema::Unfinished>(count);
  for (long index = 0; index < count; ++index) slots[index] = next_dispatch<schema::Unfinished>();
  capture::write(static_cast<const schema::Dispatch&>(slots[0]));
  OpenRange& range = *capture::reserve_pending<OpenRange>(1);
  range.start = 7;
  range.bytes = {"still open"};
  range.text = {sizeof(schema::Marker), 10};
  capture::publish(range, 1'000'000);
}

bool write_in_child() {
  const pid_t child = fork();
  if (child == 0) {
    write_dispatches(1000);
    test_losses.add();
    capture::close();
    _exit(0);
  }
  int status = 1;
  return waitpid(child, &status, 0) == child && status == 0;
}

void reopen_while_writing(long rounds) {
  std::atomic<bool> done{false};
  std::thread writer([&] {
    while (!done) write_dispatches(1);
  });
  std::cin >> options.directory;
  options.ring_bytes = 1 << 20;
  while (rounds-- > 0) {
    capture::open(options);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    capture::close();
  }
  done = true;
  writer.join();
}

// A forked worker with a capture of its own.
bool run_worker(long dispatches) {
  const pid_t child = fork();
  if (child == 0) {
    capture::disown_pending_slots();
    if (!open_capture()) _exit(1);
    capture::set_property("forked_worker", "1");
    write_dispatches(dispatches);
    test_losses.add();
    _exit(0);
  }
  last_id += dispatches;
  int status = 1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// Threads that begin to write all at once, and then stay for the life of the process.
void start_crowd(long threads, long count) {
  static pthread_barrier_t ready;
  static std::atomic<long> writing;
  pthread_barrier_init(&ready, nullptr, threads);
  writing = threads;
  while (threads-- > 0) {
    std::thread([count] {
      pthread_barrier_wait(&ready);
      write_dispatches(count);
      write_markers(1, 0);
      --writing;
      for (;;) pause();
    }).detach();
  }
  while (writing > 0) usleep(1000);
}

// As if a thread were started for each dispatch. With the name `*`, each has its own.
void name_threads(long count) {
  std::string name;
  std::cin >> name;
  static std::uint32_t last_thread = 0;
  while (count-- > 0) {
    own_id = ++last_thread;
    capture::name_thread(own_id, name == "*" ? std::to_string(own_id) : name);
    write_dispatches(1);
  }
}

bool set_limit(int resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  return setrlimit(resource, &limit) == 0;
}

bool run_short(const std::string& of) {
  if (of == "disk") disk_error = ENOSPC;
  if (of == "health") disk_error = EIO;
  if (of == "speed") disk_is_stuck = true;
  if (of == "file_size") return set_limit(RLIMIT_FSIZE, 6 << 20);
  if (of == "descriptors") return set_limit(RLIMIT_NOFILE, 0);
  if (of == "address_space") {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    return set_limit(RLIMIT_AS, pages * 4096);
  }
  if (of != "nothing") return true;
  disk_error = 0;
  disk_is_stuck = false;
  return set_limit(RLIMIT_FSIZE, RLIM_INFINITY) && set_limit(RLIMIT_NOFILE, 1024) &&
         set_limit(RLIMIT_AS, RLIM_INFINITY);
}

// As a program does that closes all descriptors, and then opens a file.
bool keeps_reused_descriptor(const std::string& path) {
  own_file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  write_dispatches(20'000);
  capture::close();
  return taken_number < 0 || fcntl(taken_number, F_GETFD) >= 0;
}

long number() {
  long value = 0;
  std::cin >> value;
  return value;
}

bool obey(const std::string& command) {
  if (command == "open") {
    std::cin >> options.directory >> options.ring_bytes >> options.buffer_bytes;
    return open_capture();
  }
  if (command == "fork") return write_in_child();
  if (std::string of; command == "short_of" && std::cin >> of) return run_short(of);
  if (std::string path; command == "reuse" && std::cin >> path) {
    return keeps_reused_descriptor(path);
  }
  const long count = command == "close" ? 0 : number();
  if (command == "close") capture::close();
  if (command == "write") on_threads(static_cast<int>(number()), write_dispatches, count);
  if (command == "write_here") write_dispatches(count);
  if (command == "crowd") start_crowd(count, number());
  if (command == "threads") name_threads(count);
  if (command == "markers") write_markers(count, number());
  if (command == "pending") leave_pending(count);
  if (command == "lose") test_losses.add(count);
  if (command == "reopen") reopen_while_writing(count);
  return command != "worker" || run_worker(count);
}

}  // namespace

// The disk, as the store sees it. It is stuck only for the store's own thread.
extern "C" int posix_fallocate(int descriptor, off_t offset, off_t bytes) {
  while (disk_is_stuck && gettid() != getpid()) usleep(1000);
  if (disk_error != 0) return disk_error;
  return syscall(SYS_fallocate, descriptor, 0, offset, bytes) == 0 ? 0 : errno;
}

// Lets `own_file` take a descriptor's number between two writes of the store.
extern "C" ssize_t pwrite(int descriptor, const void* bytes, size_t count, off_t offset) {
  const ssize_t written = syscall(SYS_pwrite64, descriptor, bytes, count, offset);
  if (const int file = own_file.exchange(-1); file >= 0) taken_number = dup2(file, descriptor);
  return written;
}

int main() {
  pthread_atfork(capture::before_fork, capture::after_fork_in_parent, capture::after_fork_in_child);
  for (std::string command; std::cin >> command;) {
    std::cout << (obey(command) ? "ok" : "failed") << '\n' << std::flush;
  }
}
