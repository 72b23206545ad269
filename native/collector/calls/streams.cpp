#include "calls/streams.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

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
  bool is_reused = false;  // its number has stood for earlier streams
  std::string label;

  [[nodiscard]] std::uint32_t id() const { return number + 1; }
};

struct StreamsState {
  std::mutex mutex;
  std::unordered_map<std::uint64_t, Stream> by_key;
  std::deque<Stream> ended;  // the oldest first
  std::uint32_t last_number = 0;
  std::uint32_t labels = 0;  // given in the open capture
  capture::OncePerCapture first_label;
};

LossCounter unnamed_streams{loss::kStreamNameDropped};

// The capture that knows the stream, above its id.
HandleTable<std::atomic<std::uint64_t>, 8> described;

// Real handles are aligned addresses, so odd keys are free.
inline std::uint64_t key_of(std::uint64_t handle) {
  if (handle != kPerThreadStream) return handle == kDefaultStream ? kLegacyStream : handle;
  if (context::current.thread == 0) context::current.thread = syscall(SYS_gettid);
  return std::uint64_t{context::current.thread} << 1 | 1;
}

void forget_cached(std::uint64_t key) {
  if (auto* entry = described.find(key)) {
    *entry = 0;
    described.erase(entry);
  }
}

void end_stream(std::uint64_t key) noexcept {
  guarded([&] {
    auto& state = forever<StreamsState>();
    const UndisturbedLock lock(state.mutex);
    forget_cached(key);
    if (auto node = state.by_key.extract(key)) state.ended.push_back(std::move(node.mapped()));
  });
}

// HIP destroys a thread's own stream without a call that we could see.
void end_with_this_thread() {
  static const std::optional<pthread_key_t> key = [] {
    const auto on_thread_end = [](void*) {
      if (state::may_need(category::kHip | category::kRccl)) end_stream(key_of(kPerThreadStream));
    };
    pthread_key_t made{};
    return pthread_key_create(&made, on_thread_end) == 0 ? std::optional(made) : std::nullopt;
  }();
  if (key) pthread_setspecific(*key, &key);
}

// A number is only ever reused under the same label, since a capture has one label for it.
std::optional<Stream> reuse_number(StreamsState& state, std::string_view label) {
  if (state.last_number < capture::most_entries()) return std::nullopt;
  const auto found = std::find_if(state.ended.begin(), state.ended.end(),
                                  [&](const Stream& ended) { return ended.label == label; });
  if (found == state.ended.end()) return std::nullopt;
  Stream stream = std::move(*found);
  state.ended.erase(found);
  stream.is_reused = true;
  static capture::OncePerCapture once;
  if (once.first()) {
    capture::note("A process made over " + std::to_string(capture::most_entries()) +
                  " streams, so later streams have the numbers of those that had ended.");
  }
  return stream;
}

Stream with_new_number(StreamsState& state) { return {++state.last_number, 0, false, {}}; }

Stream& find_or_add(StreamsState& state, std::uint64_t key) {
  const auto [entry, is_new] = state.by_key.try_emplace(key);
  if (is_new && key != kLegacyStream) {
    std::optional<Stream> reused = reuse_number(state, {});
    entry->second = reused ? std::move(*reused) : with_new_number(state);
    if (key % 2 == 1) end_with_this_thread();
  }
  return entry->second;
}

void set_label(StreamsState& state, Stream& stream, std::string_view label) {
  const auto move_to = [&](Stream other) {
    state.ended.push_back(std::exchange(stream, std::move(other)));
  };
  if (state.first_label.first()) state.labels = 0;
  // A stream that was renamed keeps its number, and so does the default stream.
  const bool may_move = stream.is_reused || (stream.number != 0 && stream.label.empty());
  if (auto same = may_move ? reuse_number(state, label) : std::nullopt) {
    move_to(std::move(*same));
  } else if (state.labels >= capture::most_entries()) {
    unnamed_streams.add();
  } else {
    ++state.labels;
    if (stream.is_reused) move_to(with_new_number(state));
    stream.label = label;
    stream.described_in = 0;
  }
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

[[gnu::noinline]] std::uint32_t introduce(std::uint64_t key) noexcept {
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
  if (handle > kPerThreadStream) end_stream(handle);
}

void name_stream(const void* stream, std::string_view label) noexcept {
  if (!state::may_need(category::kHip | category::kRccl)) return;
  guarded([&] {
    auto& state = forever<StreamsState>();
    const UndisturbedLock lock(state.mutex);
    const std::uint64_t key = key_of(reinterpret_cast<std::uint64_t>(stream));
    Stream& named = find_or_add(state, key);
    if (named.label != label) set_label(state, named, label);
    if (named.described_in != capture::generation()) describe(named);
    forget_cached(key);
  });
}

}  // namespace wavespan::calls
