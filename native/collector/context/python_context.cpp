// Finds the current span of the Python task that a thread is running.
//
// An event loop switches tasks, and so spans, without a call that we could hook. So we look at the
// launch, in the thread's `contextvars` context, where wavespan/_opentelemetry.py keeps the span's
// ids. The launching thread may not hold the interpreter's lock and must not wait for it. It need
// not: a context is a tree of immutable nodes, which only the thread that is in it can replace, and
// `tp_traverse` walks them without writing anything.
#include <sched.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstring>

#include "context/launch_context.h"
#include "state/service.h"

namespace wavespan {

using Visit = int (*)(const char* object, void* argument);
using Traverse = int (*)(const char* object, Visit visit, void* argument);

// Python measures all this on the running interpreter, so no version's layout is compiled in.
struct PythonLayout {
  const char* (*thread_state)();  // null on a thread that Python does not know
  std::size_t context_offset;     // in a thread state
  std::size_t type_offset;        // in an object
  Traverse traverse_context;
  std::array<const char*, 4> node_types;
  std::array<Traverse, 4> traverse_node;
  const char* ids_type;    // of the one value that we look for
  std::size_t ids_offset;  // of the TraceContext in it
};

namespace {

constexpr std::int64_t kUnlinkPatienceNs = kNsPerSecond;

PythonLayout layout;
alignas(64) std::atomic<int> readers{0};

const char* pointer_at(const char* address) {
  const char* pointer = nullptr;
  std::memcpy(&pointer, address, sizeof pointer);
  return pointer;
}

int visit(const char* object, void* found) {
  const char* type = pointer_at(object + layout.type_offset);
  if (type == layout.ids_type) {
    std::memcpy(found, object + layout.ids_offset, sizeof(TraceContext));
    return 1;
  }
  for (std::size_t index = 0; index < layout.node_types.size(); ++index) {
    if (type == layout.node_types[index]) return layout.traverse_node[index](object, visit, found);
  }
  return 0;
}

TraceContext find_trace() noexcept {
  TraceContext found;
  ++readers;
  const char* state = context::interpreter_trace != nullptr ? layout.thread_state() : nullptr;
  if (const char* variables =
          state != nullptr ? pointer_at(state + layout.context_offset) : nullptr) {
    layout.traverse_context(variables, visit, &found);
  }
  readers.fetch_sub(1, std::memory_order_release);
  return found;
}

class PythonContextService final : public Service {
  void after_fork_in_child() override { readers = 0; }
};

}  // namespace

Service& python_context_service() {
  static PythonContextService service;
  return service;
}

}  // namespace wavespan

using namespace wavespan;

#pragma GCC visibility push(default)
extern "C" {

// Not while linked.
void wavespan_python_link(const PythonLayout* measured) {
  layout = *measured;
  context::interpreter_trace = find_trace;
}

// Before the interpreter frees the states of daemon threads, which may still be launching.
void wavespan_python_unlink() {
  context::interpreter_trace = nullptr;
  const std::int64_t deadline = boot_ns() + kUnlinkPatienceNs;
  while (readers != 0 && boot_ns() < deadline) sched_yield();
}

// What a launch would find now, for Python to check.
void wavespan_python_find_trace(TraceContext* found) { *found = find_trace(); }
}
#pragma GCC visibility pop
