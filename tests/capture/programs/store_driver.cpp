// Drives the collector's store without a runtime. Reads commands from standard input and answers
// each with a line. Dispatch N starts at 1000 * N ns and has N as its grid.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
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
wavespan::LossCounter test_losses{wavespan::loss::kStrayRangePop};

template <class Row>
Row next_dispatch() {
  Row row;
  row.id = ++last_id;
  row.start = static_cast<std::int64_t>(row.id) * 1000;
  row.end = row.start + 500;
  row.grid_x = static_cast<std::uint32_t>(row.id);
  row.kernel = 1;
  return row;
}

bool open_capture() {
  capture::Options options;
  std::cin >> options.directory >> options.ring_bytes >> options.buffer_bytes;
  if (!capture::open(options)) return false;
  capture::Texts texts;
  schema::Kernel kernel;
  kernel.id = 1;
  kernel.symbol = texts.add("the_kernel");
  capture::describe(kernel, texts);
  schema::Process process;
  process.pid = getpid();
  capture::describe(process);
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
  capture::Options options;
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

long number() {
  long value = 0;
  std::cin >> value;
  return value;
}

bool obey(const std::string& command) {
  if (command == "open") return open_capture();
  if (command == "fork") return write_in_child();
  const long count = command == "close" ? 0 : number();
  if (command == "close") capture::close();
  if (command == "write") on_threads(static_cast<int>(number()), write_dispatches, count);
  if (command == "markers") write_markers(count, number());
  if (command == "pending") leave_pending(count);
  if (command == "lose") test_losses.add(count);
  if (command == "reopen") reopen_while_writing(count);
  if (command != "limit_files") return true;
  const rlimit limit{static_cast<rlim_t>(count), RLIM_INFINITY};
  return setrlimit(RLIMIT_FSIZE, &limit) == 0;
}

}  // namespace

int main() {
  pthread_atfork(capture::before_fork, capture::after_fork_in_parent, capture::after_fork_in_child);
  for (std::string command; std::cin >> command;) {
    std::cout << (obey(command) ? "ok" : "failed") << '\n' << std::flush;
  }
}
