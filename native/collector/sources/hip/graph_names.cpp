// A launch registers a signal handler for each part of the graph, which reads that part's names,
// and then one that drops the launch's hold on the graph. HSA runs ready handlers in any order, so
// we hold the last back until the others have run. A graph can then be destroyed at any time.
#include "sources/hip/graph_names.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <utility>

#include "capture/capture.h"
#include "capture/catalogue.h"
#include "hsa/functions.h"
#include "sources/hip/late_handlers.h"
#include "support/hash.h"
#include "support/poll.h"

namespace wavespan::hip_graph_names {
namespace {

using hip_late_handlers::Callback;
using hip_late_handlers::has_dropped;

// Short, since a handler may be one of the graph's host functions, which can take any time.
constexpr std::int64_t kTurnNs = kNsPerSecond / 10;
constexpr std::int64_t kPollNs = 20'000;

// Graphs that share one only wait for each other more often.
struct Graph {
  std::atomic<std::uint32_t> unhandled;  // handlers
  std::atomic<std::uint32_t> handling;
  std::atomic<std::uint32_t> changing;  // calls
  std::atomic<bool> switched;           // so its next launch rebuilds the list of names
  std::atomic<bool> overdue;            // a call has waited for the running handler in vain
  std::atomic<hsa::Signal> latest_end;
  std::atomic<bool> without_handlers;  // as with AMD_DIRECT_DISPATCH=0
};

struct Stream {
  std::atomic<std::uint32_t> unhandled;
};

struct Handler;

struct Replay {
  std::atomic<bool> taken;  // by the launching call
  std::atomic<std::uint32_t> unhandled;
  std::atomic<std::uint32_t> last;     // a handler's number; 0 until the call ends
  std::atomic<std::uint32_t> reached;  // the highest number that HSA has called
  Graph* graph;
  Stream* stream;
  Handler* held;  // only for the handler thread

  bool take() {
    if (taken.exchange(true)) return false;
    if (unhandled == 0) return true;
    taken = false;
    return false;
  }
};

struct Handler {
  std::atomic<bool> taken;
  std::uint32_t number;
  Callback callback;
  void* argument;
  std::int64_t value;
  std::atomic<Replay*> replay;  // stored last: it hands the rest over to HSA's thread

  bool take() { return !taken.exchange(true); }
};

template <class Item, std::size_t kSize>
class Ring {
 public:
  // Null if it is crowded.
  Item* take() {
    for (int tries = 0; tries < 64; ++tries) {
      Item& item = items_[next_.fetch_add(1, std::memory_order_relaxed) % kSize];
      if (item.take()) return &item;
    }
    return nullptr;
  }

 private:
  std::array<Item, kSize> items_;
  std::atomic<std::size_t> next_;
};

struct ThreadState {
  Graph* changing;
  Replay* launching;
  std::uint32_t registered;
  hsa::Signal latest_signal;
  const Handler* running;
};

constexpr int kHashBits = 14;
std::array<Graph, std::size_t{1} << kHashBits> graphs;
std::array<Stream, std::size_t{1} << kHashBits> streams;
// As many as fit in HIP's four queues of a GPU.
Ring<Replay, std::size_t{1} << 15> replays;
Ring<Handler, std::size_t{1} << 16> handlers;
[[gnu::tls_model("initial-exec")]] thread_local ThreadState own{};
hsa::Hook<hsa::signal_async_handler> next_async_handler;

[[gnu::noinline]] void note_unguarded() {
  static capture::OncePerCapture once;
  if (!once.first()) return;
  capture::note(
      "wavespan could not make sure that HIP had reported the work of a graph or a stream before "
      "that was changed or destroyed. A graph's kernels may have wrong names, and HIP can crash.");
}

std::size_t hash_of_handle(const char* arguments, std::size_t position) {
  std::uint64_t handle = 0;
  std::memcpy(&handle, arguments + position * sizeof handle, sizeof handle);
  return hash_place<kHashBits>(handle);
}

template <class IsDone>
bool wait_until(IsDone is_done, std::int64_t timeout_ns) {
  bool done = is_done();
  if (!done) poll_until([&] { return done = is_done(); }, timeout_ns, kPollNs);
  return done;
}

// Returns what the handler does: whether it is to be called again.
bool run(const Handler& handler) {
  Graph& graph = *handler.replay.load()->graph;
  ++graph.handling;
  if (!wait_until([&] { return graph.changing == 0; }, kTurnNs)) note_unguarded();
  own.running = &handler;
  const bool again = handler.callback(handler.value, handler.argument);
  own.running = nullptr;
  --graph.handling;
  graph.overdue = false;
  return again;
}

// Returns how many of its launch's handlers are left.
std::uint32_t retire(Handler& handler) {
  Replay& replay = *handler.replay;
  handler.taken = false;
  --replay.graph->unhandled;
  --replay.stream->unhandled;
  return --replay.unhandled;
}

bool handle_in_order(std::int64_t value, void* argument) {
  Handler& handler = *static_cast<Handler*>(argument);
  Replay& replay = *handler.replay;
  handler.value = value;
  if (handler.number > replay.reached) replay.reached = handler.number;
  if (handler.number == replay.last && replay.unhandled > 1) {
    replay.held = &handler;
    return false;
  }
  if (run(handler)) return true;
  Handler* const held = replay.held;
  if (retire(handler) == 1 && held != nullptr) {
    replay.held = nullptr;
    run(*held);  // HIP never asks to be called again: it registers anew
    retire(*held);
  }
  return false;
}

hsa::Status register_handler(hsa::Signal signal, std::uint32_t condition, std::int64_t value,
                             Callback callback, void* argument) {
  const bool renews = own.running != nullptr && own.running->argument == argument;
  Replay* const replay = renews ? own.running->replay.load() : own.launching;
  Handler* const handler = replay != nullptr ? handlers.take() : nullptr;
  if (handler == nullptr) {
    if (replay != nullptr) note_unguarded();
    return next_async_handler(signal, condition, value, callback, argument);
  }
  handler->number = renews ? own.running->number : ++own.registered;
  handler->callback = callback;
  handler->argument = argument;
  handler->replay = replay;
  ++replay->graph->unhandled;
  ++replay->stream->unhandled;
  ++replay->unhandled;
  const hsa::Status status = next_async_handler(signal, condition, value, handle_in_order, handler);
  if (status != hsa::kSuccess) {
    retire(*handler);
  } else if (!renews) {
    own.latest_signal = signal;
  }
  return status;
}

// A launch that still runs is not waited for: the program may be what it is waiting for.
void begin_change(Graph& graph) {
  if (graph.unhandled != 0 && has_dropped(graph.latest_end)) {
    graph.latest_end = hsa::Signal{};  // so that only one call waits in vain
    if (!wait_until([&] { return graph.unhandled == 0; }, kDrainNs)) note_unguarded();
  }
  // It gives way, so that a series of calls cannot starve HSA's thread.
  const auto take_turn = [&] {
    ++graph.changing;
    if (graph.handling == 0) return true;
    --graph.changing;
    return false;
  };
  const bool has_turn = graph.overdue ? take_turn() : wait_until(take_turn, kTurnNs);
  graph.overdue = !has_turn;
  if (has_turn) own.changing = &graph;
  if (!has_turn || graph.without_handlers) note_unguarded();
}

// It waits for running graphs too, as HIP would wait for those itself.
void begin_destruction(const Stream& stream) {
  if (!hip_late_handlers::wait_for_ready() ||
      !wait_until([&] { return stream.unhandled == 0; }, kDrainNs)) {
    note_unguarded();
  }
}

void begin_launch(Graph& graph, Stream& stream) {
  if (graph.switched && graph.switched.exchange(false)) begin_change(graph);
  Replay* const replay = replays.take();
  if (replay == nullptr) return note_unguarded();
  replay->last = 0;
  replay->reached = 0;
  replay->graph = &graph;
  replay->stream = &stream;
  own.launching = replay;
  own.registered = 0;
}

void end_launch(Replay& replay) {
  replay.graph->without_handlers = own.registered == 0;
  if (own.registered != 0) {
    replay.graph->latest_end = own.latest_signal;
    replay.last = own.registered;
    // It came before it was known to be the last. The launch is over, so the others are ready.
    if (replay.reached == own.registered &&
        !wait_until([&] { return replay.unhandled == 0; }, kDrainNs)) {
      note_unguarded();
    }
  }
  replay.taken = false;
}

}  // namespace

Use use_of(std::string_view function) noexcept {
  const auto has = [&](std::string_view part) {
    return function.find(part) != std::string_view::npos;
  };
  if (function == "hipStreamDestroy") return Use::kDestroysStream;
  if (has("GraphLaunch")) return Use::kLaunches;
  if (has("GraphNodeSetEnabled")) return Use::kSwitchesNode;
  return has("GraphExec") && (has("Set") || has("Update")) ? Use::kChanges : Use::kNone;
}

void patch_runtime() {
  hip_late_handlers::patch_runtime();
  next_async_handler.install(register_handler);
}

void begin(Use use, const char* arguments) noexcept {
  const std::size_t first = hash_of_handle(arguments, 0);
  if (use == Use::kDestroysStream) return begin_destruction(streams[first]);
  Graph& graph = graphs[first];
  if (use == Use::kLaunches) return begin_launch(graph, streams[hash_of_handle(arguments, 1)]);
  begin_change(graph);
  if (use == Use::kSwitchesNode) graph.switched = true;
}

void end() noexcept {
  if (Graph* const graph = std::exchange(own.changing, nullptr)) --graph->changing;
  if (Replay* const replay = std::exchange(own.launching, nullptr)) end_launch(*replay);
}

}  // namespace wavespan::hip_graph_names
