#include "context/launch_context.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace wavespan::context {
namespace {

// The catalogue lies outside a ring, and a server may start a thread for each request.
constexpr std::uint32_t kMostDescriptions = 65536;

LossCounter unnamed_threads{loss::kThreadNameDropped};
std::atomic<std::uint64_t> descriptions{0};  // the high half is their capture

bool has_room(std::uint32_t generation) {
  std::uint64_t seen = descriptions.load();
  if (seen >> 32 != generation) {
    descriptions.compare_exchange_strong(seen, std::uint64_t{generation} << 32);
  }
  if (static_cast<std::uint32_t>(descriptions.load()) >= kMostDescriptions) return false;
  ++descriptions;
  return true;
}

}  // namespace

void detail::describe_thread() noexcept {
  current.described_in = capture::generation();
  current.thread = syscall(SYS_gettid);
  if (!has_room(current.described_in)) return unnamed_threads.add();
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  schema::Thread row;
  capture::Texts texts;
  row.id = current.thread;
  row.name = texts.add(current.thread_name != nullptr ? current.thread_name : name.data());
  capture::describe(row, texts);
}

}  // namespace wavespan::context
