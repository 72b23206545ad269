#include "calls/streams.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <string>
#include <unordered_map>

#include "capture/capture.h"
#include "context/launch_context.h"
#include "state/request.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/handle_table.h"
#include "support/undisturbed.h"

namespace wavespan::calls {
namespace {

struct Stream {
  std::uint32_t number = 0;
  std::uint32_t described_in = 0;
  std::string label;

  [[nodiscard]] std::uint32_t id() const { return number + 1; }
};

struct StreamsState {
  std::mutex mutex;
  std::unordered_map<std::uint64_t, Stream> by_key;
  std::uint32_t last_number = 0;
};

// The capture that knows the stream, above its id.
HandleTable<std::atomic<std::uint64_t>, 8> described;

// Real handles are aligned addresses, so odd keys are free.
std::uint64_t key_of(std::uint64_t handle) {
  if (handle != kPerThreadStream) return handle == kDefaultStream ? kLegacyStream : handle;
  if (context::current.thread == 0) context::current.thread = syscall(SYS_gettid);
  return std::uint64_t{context::current.thread} << 1 | 1;
}

Stream& find_or_add(StreamsState& state, std::uint64_t key) {
  const auto [entry, is_new] = state.by_key.try_emplace(key);
  if (is_new && key != kLegacyStream) entry->second.number = ++state.last_number;
  return entry->second;
}

void describe(Stream& stream) {
  stream.described_in = capture::generation();
  schema::Stream row;
  capture::Texts texts;
  row.id = stream.id();
  row.number = stream.number;
  row.label = texts.add(stream.label);
  capture::describe(row, texts);
}

[[gnu::noinline]] std::uint32_t introduce(std::uint64_t key) {
  std::uint32_t id = 0;
  guarded([&] {
    auto& state = forever<StreamsState>();
    const UndisturbedLock lock(state.mutex);
    Stream& stream = find_or_add(state, key);
    if (stream.described_in != capture::generation()) describe(stream);
    id = stream.id();
    if (auto* entry = described.find_or_add(key)) {
      *entry = std::uint64_t{stream.described_in} << 32 | id;
    }
  });
  return id;
}

}  // namespace

std::uint32_t stream_id(std::uint64_t handle) noexcept {
  const std::uint64_t key = key_of(handle);
  const auto* entry = described.find(key);
  const std::uint64_t known = entry != nullptr ? entry->load(std::memory_order_acquire) : 0;
  return known >> 32 == capture::generation() ? static_cast<std::uint32_t>(known) : introduce(key);
}

void forget_stream(std::uint64_t handle) noexcept {
  if (handle <= kPerThreadStream) return;
  guarded([&] {
    auto& state = forever<StreamsState>();
    const std::lock_guard lock(state.mutex);
    state.by_key.erase(handle);
    if (auto* entry = described.find(handle)) {
      *entry = 0;
      described.erase(entry);
    }
  });
}

void name_stream(const void* stream, std::string_view label) noexcept {
  if (!state::may_need(category::kHip | category::kRccl)) return;
  guarded([&] {
    auto& state = forever<StreamsState>();
    const UndisturbedLock lock(state.mutex);
    Stream& named = find_or_add(state, key_of(reinterpret_cast<std::uint64_t>(stream)));
    named.label = label;
    describe(named);
  });
}

}  // namespace wavespan::calls
