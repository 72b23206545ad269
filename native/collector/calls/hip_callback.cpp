#include "calls/hip_callback.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <new>
#include <optional>
#include <string_view>

#include "calls/hip_arguments.h"
#include "calls/hip_table.h"
#include "calls/library_notes.h"
#include "calls/open_call.h"
#include "calls/rccl_group.h"
#include "sources/hip/activity.h"
#include "sources/hip/graph_names.h"
#include "sources/hip/late_handlers.h"
#include "sources/hip/symbols.h"
#include "sources/hip/tickets.h"
#include "support/guarded.h"
#include "support/warn.h"

namespace wavespan::calls::hip_callback {
namespace {

constexpr std::uint32_t kActivityDomain = 2;
constexpr std::uint32_t kCallDomain = 3;
constexpr int kWanted = 0;
constexpr int kUnwanted = 1;

using GraphUse = hip_graph_names::Use;

struct Function {
  FunctionName name;
  const HipArguments* arguments = nullptr;
  hip_tickets::Work work = hip_tickets::Work::kNone;
  GraphUse graph_use = GraphUse::kNone;
  bool recorded = false;
};

// What we keep while a call runs.
struct Frame {
  const Function* function;
  bool records_call;
  bool reads_arguments;
  std::optional<OpenCall<schema::Call>> call;
};

// HIP's record of a call, on the caller's stack and uninitialised.
struct CallRecord {
  using Phase = void (*)(std::uint32_t operation, CallRecord*);

  std::uint64_t ticket;  // comes back in the activity records of the call's work
  std::uint64_t unused;
  // HIP fills in arguments only before an `enter`. Those that we ask for are far shorter than this.
  std::array<char, 1024> arguments;
  alignas(Frame) std::array<char, 496> frame;
  Phase enter;
  Phase exit;
};
static_assert(offsetof(CallRecord, enter) == 1536 && sizeof(Frame) <= sizeof(CallRecord::frame));

const HipLibrary* library = nullptr;
std::array<std::atomic<const Function*>, 512> functions{};
// HIP calls some of its own functions. The table does not show those calls either.
[[gnu::tls_model("initial-exec")]] thread_local bool inside_hip = false;

// Releases before this function of 7.1 copy a graph's names at its launch.
bool may_read_names_late() {
  for (std::uint32_t operation = 0; operation < functions.size(); ++operation) {
    const char* const name = library->function_name(operation);
    if (name != nullptr && std::string_view(name) == "hipLibraryLoadData") return true;
  }
  return false;
}

GraphUse graph_use_of(const char* name) {
  const GraphUse use = hip_graph_names::use_of(name != nullptr ? name : "");
  if (use == GraphUse::kDestroysStream) return use;
  if (use == GraphUse::kNone || !may_read_names_late()) return GraphUse::kNone;
  if (use == GraphUse::kLaunches && !library->has_known_call_record()) {
    note_in_each_capture(
        category::kHip | category::kKernel,
        "The program uses graphs on a release of HIP that wavespan does not know. "
        "With a tracer's callback, HIP may crash when one is changed or destroyed.");
  } else if (use == GraphUse::kSwitchesNode) {
    note_in_each_capture(category::kHip | category::kKernel,
                         "The program enables or disables nodes of a graph. With a tracer's "
                         "callback, HIP 7.2.0 may crash on a disabled node; 7.2.4 does not.");
  }
  return use;
}

[[gnu::noinline]] const Function* introduce(std::uint32_t operation) {
  static const Function ignored;
  const Function* function = &ignored;
  hip_late_handlers::start_watching();
  const auto learn = [&] {
    const char* const name = library->function_name(operation);
    const GraphUse graph_use = graph_use_of(name);
    if (!library->has_known_call_record()) {
      const std::string text =
          std::string("wavespan does not know this release of HIP's callback, so ") +
          (hip_table_is_hooked() ? "kernels are not tied to their calls"
                                 : "HIP calls are not recorded") +
          ". Upgrade wavespan.";
      warn_once("%s", text.c_str());
      note_in_each_capture(category::kHip | category::kKernel, text);
      return;
    }
    // The compiler's own calls around each launch start with underscores.
    if (name == nullptr || name[0] == '_') return;
    function = new Function{FunctionName(name), HipArguments::of(name), hip_tickets::work_of(name),
                            graph_use, true};
    if (function->work == hip_tickets::Work::kGraph) hip_symbols::find_demangler();
  };
  if (guarded(learn)) functions[operation].store(function, std::memory_order_release);
  return function;
}

Frame& frame_in(CallRecord& record) {
  return *std::launder(reinterpret_cast<Frame*>(record.frame.data()));
}

void enter(std::uint32_t /*operation*/, CallRecord* record) noexcept {
  Frame& frame = frame_in(*record);
  const Function& function = *frame.function;
  if (frame.records_call) {
    frame.call.emplace(function.name, function.arguments != nullptr
                                          ? function.arguments->read(record->arguments.data())
                                          : call_to(schema::Api::kHip));
    if (function.arguments != nullptr) {
      function.arguments->describe_work(record->arguments.data(), frame.call->row());
    }
    rccl_group::launching_on(frame.call->row().stream);
  } else if (frame.reads_arguments) {
    function.arguments->skip(record->arguments.data());
  }
  if (record->ticket != 0) hip_tickets::open(record->ticket, function.work);
  if (function.graph_use != GraphUse::kNone) {
    hip_graph_names::begin(function.graph_use, record->arguments.data());
  }
}

void exit(std::uint32_t /*operation*/, CallRecord* record) noexcept {
  if (frame_in(*record).function->graph_use != GraphUse::kNone) hip_graph_names::end();
  if (record->ticket != 0) hip_tickets::close();
  frame_in(*record).~Frame();
  inside_hip = false;
}

int report_call(std::uint32_t operation, CallRecord& record) {
  const bool gives_calls = state::enabled(category::kHip) && !hip_table_is_hooked();
  const bool records_call = gives_calls && context::wanted(category::kHip);
  const bool gives_tickets = hip_activity::running();
  if (inside_hip || operation >= functions.size()) return kUnwanted;
  const Function* function = functions[operation].load(std::memory_order_acquire);
  if (function == nullptr) function = introduce(operation);
  const bool needs_ticket = gives_tickets && function->work != hip_tickets::Work::kNone;
  const bool reads_arguments = gives_calls && function->arguments != nullptr &&
                               (records_call || function->arguments->bears_on_later_calls());
  const bool uses_graph = function->graph_use != GraphUse::kNone;
  if (!function->recorded || !(records_call || reads_arguments || needs_ticket || uses_graph)) {
    return kUnwanted;
  }

  inside_hip = true;
  auto* frame = new (record.frame.data()) Frame;
  frame->function = function;
  frame->records_call = records_call;
  frame->reads_arguments = reads_arguments;
  record.ticket = needs_ticket ? hip_tickets::issue() : 0;
  record.exit = exit;
  // For an `enter`, HIP copies each text argument to the heap and never frees it.
  record.enter = reads_arguments || uses_graph ? enter : nullptr;
  if (record.enter == nullptr) enter(operation, &record);
  return kWanted;
}

}  // namespace

void prepare(const HipLibrary& hip) noexcept { library = &hip; }

int report(std::uint32_t domain, std::uint32_t operation, void* data) noexcept {
  if (domain == kCallDomain) return report_call(operation, *static_cast<CallRecord*>(data));
  return domain == kActivityDomain && hip_activity::running() &&
                 hip_activity::report(operation, data)
             ? kWanted
             : kUnwanted;
}

}  // namespace wavespan::calls::hip_callback
