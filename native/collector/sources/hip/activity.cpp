#include "sources/hip/activity.h"

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "capture/capture.h"
#include "dispatch/ids.h"
#include "gpu/agents.h"
#include "gpu/kernels.h"
#include "sources/hip/graph_names.h"
#include "sources/hip/symbols.h"
#include "sources/hip/tickets.h"
#include "sources/kernel_source.h"
#include "state/request.h"
#include "state/service.h"
#include "state/switches.h"
#include "support/guarded.h"
#include "support/handle_table.h"
#include "support/poll.h"

namespace wavespan {
namespace hip_activity {
namespace {

constexpr std::uint32_t kDispatch = 0;
constexpr std::uint32_t kCopy = 1;
constexpr std::uint32_t kGraphCommand = 0x11F1;
// Later releases announce each record with this address.
constexpr std::uintptr_t kAnnouncement = 1;

constexpr std::int64_t kQuietNs = 5'000'000;  // without a new record, after which none is expected

struct Record {
  std::uint32_t domain;
  std::uint32_t command;  // as OpenCL numbers them
  std::uint32_t operation;
  std::uint64_t ticket;
  std::int64_t start;
  std::int64_t end;
  std::int32_t node;
  std::uint64_t queue;  // HIP's number for the stream's queue, which is not a hardware queue
  union {
    const char* kernel_name;
    std::uint64_t bytes;
  };
};

// A value that holds for one epoch of the kernels, and so within one session.
class EpochCache {
 public:
  template <class Find>
  std::uint32_t get(std::uint64_t key, Find find) {
    const std::uint32_t epoch = kernels::epoch();
    auto* entry = entries_.find_or_add(key != 0 ? key : 1);
    const std::uint64_t known = entry != nullptr ? entry->load(std::memory_order_acquire) : 0;
    if (known >> 32 == epoch) return static_cast<std::uint32_t>(known);
    const std::uint32_t value = find();
    if (entry != nullptr) *entry = std::uint64_t{epoch} << 32 | value;
    return value;
  }

 private:
  HandleTable<std::atomic<std::uint64_t>, 11> entries_;
};

EpochCache kernel_ids;  // by the name's hash, as HIP reuses the memory of names
EpochCache queue_ids;
std::atomic<bool> timing{false};
std::atomic<std::uint64_t> records_taken{0};

LossCounter unusable{loss::kHipRecordUnusable};

const Agent* agent_on(std::int32_t node) {
  for (const Agent& agent : agents::all()) {
    if (agent.is_gpu() && agent.row.node == node) return &agent;
  }
  return nullptr;
}

// Null, and counted as a loss, if the record makes no sense.
const Agent* usable_agent(const Record& record) {
  const Agent* agent = agent_on(record.node);
  if (agent != nullptr && record.start > 0 && record.end >= record.start) return agent;
  unusable.add();
  return nullptr;
}

// Nothing in a record shows these faults.
void note_graph_faults() {
  static capture::OncePerCapture once;
  if (!once.first()) return;
  capture::note(
      "With --source hip, the kernels of graphs are as HIP reported them. HIP can pair their names "
      "with the wrong times. Those that it omits count as `launch_not_reported_by_hip`. "
      "Record with --source queues to time each one.");
}

void take_dispatch(const Record& record) {
  if (record.command == kGraphCommand) note_graph_faults();
  const std::optional<Launch> launch = hip_tickets::redeem_kernel(record.ticket);
  const Agent* const agent = launch ? usable_agent(record) : nullptr;
  if (!launch || agent == nullptr) return;
  const std::string_view name = record.kernel_name != nullptr ? record.kernel_name : "";
  const std::uint32_t id_and_selected = kernel_ids.get(std::hash<std::string_view>()(name), [&] {
    const kernels::Kernel kernel = kernels::named(
        record.command == kGraphCommand ? hip_symbols::symbol_of(name) : std::string(name));
    return kernel.id << 1 | (kernel.selected ? 1U : 0U);
  });
  if ((id_and_selected & 1) == 0) return;
  schema::Dispatch row;
  launch->copy_to(row);
  row.start = record.start;
  row.end = record.end;
  row.id = new_dispatch_id();
  row.kernel = id_and_selected >> 1;
  row.queue = queue_ids.get(std::uint64_t{agent->row.id} << 32 | record.queue,
                            [&] { return agents::queue_id(*agent, record.queue); });
  capture::write(row);
}

schema::Direction direction_of(std::uint32_t command) {
  constexpr std::uint32_t kRead = 0x11F3, kReadRect = 0x1201, kReadImage = 0x11F6;
  constexpr std::uint32_t kWrite = 0x11F4, kWriteRect = 0x1202, kWriteImage = 0x11F7;
  constexpr std::uint32_t kFill = 0x1207, kFillImage = 0x1208;
  // clang-format off
  switch (command) {
    case kRead: case kReadRect: case kReadImage: return schema::Direction::kDeviceToHost;
    case kWrite: case kWriteRect: case kWriteImage: return schema::Direction::kHostToDevice;
    case kFill: case kFillImage: return schema::Direction::kFill;
    default: return schema::Direction::kUnknown;  // either end may be pinned host memory
  }
  // clang-format on
}

// HIP reports its copy and fill kernels as copies. What a copy engine did is recorded through HSA,
// so it does not matter that HIP 7 often has its times wrong.
void take_copy(const Record& record) {
  const auto copy =
      hip_tickets::redeem_copy(record.ticket, {record.bytes, direction_of(record.command)});
  if (!copy) return;
  const Agent* const agent = usable_agent(record);
  if (agent == nullptr) return;
  schema::Copy row;
  copy->launch.copy_to(row);
  row.start = record.start;
  row.end = record.end;
  row.id = new_dispatch_id() | std::uint64_t{1} << 62;  // apart from the ids of HSA's copies
  row.bytes = copy->part.bytes;
  row.direction = copy->part.direction;
  row.agent = agent->row.id;
  capture::write(row);
}

// HIP may report a kernel just after the application's wait for it has returned.
void wait_for_records() {
  std::uint64_t taken = 0;
  const auto all_have_come = [&] {
    const std::uint64_t before = std::exchange(taken, records_taken);
    return before == taken && hip_tickets::unreported.count() == 0;
  };
  poll_until(all_have_come, kDrainNs, kQuietNs);
}

class HipActivityService final : public Service {
  void patch_runtime() override {
    // The callback may be installed for calls alone.
    if (state::may_need(category::kHip | category::kKernel)) hip_graph_names::patch_runtime();
    if (kernel_source() == KernelSource::kHip && state::may_need(category::kKernel)) {
      hip_tickets::patch_runtime();
      hip_symbols::patch_runtime();
    }
  }

  void gpu_started(const Settings& /*settings*/) override {
    timing = false;
    records_taken = 0;
    if (needed()) hip_tickets::unreported.start();
    if (needed() && !hip_tickets::counts_unreported()) {
      capture::note(
          "Under AMD_DIRECT_DISPATCH=0, kernels that HIP does not report cannot be counted. Record "
          "with --source queues to account for each one.");
    }
    detail::running = needed();
  }

  void gpu_stopping() override {
    if (!running()) return;
    wait_for_records();
    detail::running = false;
    hip_tickets::write_off_unreported();
  }

  void after_fork_in_child() override { detail::running = false; }
};

}  // namespace

bool needed() noexcept {
  return kernel_source() == KernelSource::kHip && state::enabled(category::kKernel);
}

bool report(std::uint32_t operation, const void* record) noexcept {
  if (operation != kDispatch && operation != kCopy) return false;
  if (reinterpret_cast<std::uintptr_t>(record) > kAnnouncement) {
    ++records_taken;
    const auto& taken = *static_cast<const Record*>(record);
    guarded([&] { operation == kDispatch ? take_dispatch(taken) : take_copy(taken); },
            failed_records);
    return true;
  }
  // HIP asks again when the work has finished, so a later pause cannot change the answer.
  if (!timing.load(std::memory_order_relaxed)) {
    if (!context::wanted(category::kKernel)) return false;
    timing = true;
  }
  return true;  // even for copies that are not recorded, as they account for a graph's packets
}

}  // namespace hip_activity

Service& hip_activity_service() {
  static hip_activity::HipActivityService service;
  return service;
}

}  // namespace wavespan
