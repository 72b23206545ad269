#include "calls/hip_tickets.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "calls/hooks.h"
#include "calls/hsa_names.h"
#include "capture/capture.h"
#include "hsa/tables.h"

namespace wavespan::calls::hip_tickets {
namespace {

// As many as fit in HIP's four queues of a GPU.
constexpr std::size_t kTickets = std::size_t{1} << 16;

// Consecutive ordinals that a call has set aside for its records. A graph's kernels are reported
// after its call has been written, so each packet that the call submits adds one.
struct alignas(8) Ordinals {
  std::uint32_t first;
  std::uint32_t count;
};

struct Ticket {
  std::atomic<std::uint64_t> number;  // 0 while it is being filled
  std::atomic<Ordinals> ordinals;
  std::atomic<std::uint32_t> packets;
  std::atomic<std::uint32_t> records;
  std::atomic<std::uint32_t> awaited_in;  // the capture that expects a kernel's record, or 0
  std::atomic<bool> used_copy_engine;
  Work work;
  std::uint32_t generation;
  Launch launch;
};

std::array<Ticket, kTickets> tickets;  // untouched pages unless this is the kernels' source
std::atomic<std::uint64_t> last_number{0};
thread_local Ticket* open_ticket = nullptr;

LossCounter unreported{"launch_not_reported_by_hip"};
LossCounter untied{"dispatch_without_its_launch"};

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

Ordinals set_aside(std::uint32_t count) {
  CallContext& call = context::current.call;
  if (call.correlation == 0) return {0, 0};
  call.operations += count;
  return {call.operations - count + 1, count};
}

Word count_packets(const Invocation& invocation) {
  if (Ticket* ticket = open_ticket) {
    const std::uint32_t packets = ticket->packets += invocation.word(1);
    if (ticket->work == Work::kKernels && ticket->records == 0) {
      ticket->awaited_in = ticket->generation;
    }
    const Ordinals held = ticket->ordinals;
    if (packets > held.count && held.first + held.count == context::current.call.operations + 1) {
      ticket->ordinals = {held.first, held.count + set_aside(packets - held.count).count};
    }
  }
  return invocation.forward();
}

Word note_copy_engine(const Invocation& invocation) {
  if (open_ticket != nullptr) open_ticket->used_copy_engine = true;
  return invocation.forward();
}

void hook_all(hsa::Table table, std::string_view names, std::string_view prefix, Handler handler) {
  for (const auto& [name, slot] :
       name_slots(hsa::live_slot(table, 0), hsa::function_count(table), names)) {
    if (name.substr(0, prefix.size()) == prefix) install_hook(slot, name, handler);
  }
}

template <class Visit>
void for_each_unreported(Visit visit) {
  const std::uint32_t generation = capture::generation();
  const std::size_t used = std::min<std::uint64_t>(last_number + 1, kTickets);
  for (std::size_t i = 0; i < used; ++i) {
    if (tickets[i].awaited_in == generation) visit(tickets[i]);
  }
}

}  // namespace

Work work_of(std::string_view function) noexcept {
  if (contains(function, "Launch")) {
    return contains(function, "HostFunc") ? Work::kNone : Work::kKernels;
  }
  const bool moves_data = contains(function, "Memcpy") || contains(function, "Memset");
  return moves_data && !contains(function, "Graph") ? Work::kCopy : Work::kNone;
}

void patch_runtime() {
  hook_all(hsa::Table::kCore, kHsaCoreNames, "hsa_queue_add_write_index", count_packets);
  hook_all(hsa::Table::kAmd, kHsaAmdNames, "hsa_amd_memory_async_", note_copy_engine);
}

std::uint64_t issue() noexcept {
  if (!context::wanted(category::kKernel)) return kUnwanted;
  return last_number.fetch_add(1, std::memory_order_relaxed) + 1;
}

void open(std::uint64_t number, Work work) noexcept {
  if (number == kUnwanted) return;
  Ticket& ticket = tickets[number % kTickets];
  ticket.number = 0;
  ticket.records.exchange(0);  // after its last reader
  ticket.awaited_in = 0;
  ticket.packets = 0;
  ticket.used_copy_engine = false;
  ticket.work = work;
  ticket.launch = context::launch(0);
  ticket.generation = context::current.described_in;
  ticket.ordinals = set_aside(1);
  ticket.number = number;
  open_ticket = &ticket;
}

void close() noexcept {
  Ticket* const ticket = open_ticket;
  open_ticket = nullptr;
  // A copy in the middle of a graph took the next ordinal, so the run starts anew.
  if (ticket != nullptr && ticket->packets > ticket->ordinals.load().count) {
    ticket->ordinals = set_aside(ticket->packets);
  }
}

std::optional<Cause> redeem(std::uint64_t number) noexcept {
  if (number == kUnwanted) return {};
  Ticket& ticket = tickets[number % kTickets];
  if (ticket.number == number) {
    Cause cause{ticket.launch, ticket.used_copy_engine};
    const std::uint32_t generation = ticket.generation;
    const Ordinals ordinals = ticket.ordinals;
    if (ticket.number == number) {
      const std::uint32_t earlier = ticket.records++;
      ticket.awaited_in = 0;
      cause.launch.ordinal = earlier < ordinals.count ? ordinals.first + earlier : 0;
      return generation == capture::generation() ? std::optional(cause) : std::nullopt;
    }
  }
  untied.add();
  return Cause{{}, true};
}

std::size_t count_unreported() noexcept {
  std::size_t count = 0;
  for_each_unreported([&](const Ticket&) { ++count; });
  return count;
}

void write_off_unreported() noexcept {
  for_each_unreported([](Ticket& ticket) {
    if (ticket.awaited_in.exchange(0) != 0) unreported.add();
  });
}

}  // namespace wavespan::calls::hip_tickets
