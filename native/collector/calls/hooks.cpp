#include "calls/hooks.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string>

#include "calls/library_notes.h"
#include "state/switches.h"

// Stub N puts N in a register that no hooked function takes an argument in, and jumps on with the
// caller's stack as it is. There are enough for two copies of each library in one process.
// On the way it passes Gate N, which leads straight to the library while the handler is idle.
asm(R"(
    .pushsection .text
    .p2align 5
    .type wavespan_stubs, @function
wavespan_stubs:
    .cfi_startproc
    .set .Lstub, 0
    .rept 1536
    endbr64
    movl $.Lstub, %eax
    movq %rax, %xmm2
    leaq wavespan_gates + 32 * .Lstub(%rip), %r11
    jmp .Lgate
    .p2align 5
    .set .Lstub, .Lstub + 1
    .endr
.Lgate:
    movq 16(%r11), %r10
    cmpl $0, 4(%r10)  # is anything holding the session?
    jne .Lnot_recording
    movl (%r10), %eax
    testl %eax, 8(%r11)  # does it have the category?
    jnz wavespan_enter_hook
.Lnot_recording:
    cmpl $0, 8(%r11)  # is the handler never idle?
    je wavespan_enter_hook
    movq 24(%r11), %r10
    cmpb $0, (%r10)  # has it yet to activate the collector?
    je wavespan_enter_hook
    jmp *(%r11)
    .cfi_endproc
    .size wavespan_stubs, . - wavespan_stubs
    .popsection
)");
extern "C" [[gnu::visibility("hidden")]] char wavespan_stubs[];

// The words past a call's last argument belong to its caller, and are copied all the same.
#define WAVESPAN_COPIES_STACK __attribute__((no_sanitize("address", "thread")))

namespace wavespan::calls {
namespace {

constexpr std::size_t kStubs = 1536;
constexpr std::size_t kStubBytes = 32;

std::array<Hook, kStubs> hooks;
std::array<std::atomic<void**>, kStubs> hooked_slots{};
std::atomic<std::size_t> hook_count{0};

// The first with this handler, or given none with any. kStubs if there is none.
std::size_t hook_in(void** slot, Handler handler = nullptr) {
  const std::size_t count = std::min<std::size_t>(hook_count, kStubs);
  for (std::size_t i = 0; i < count; ++i) {
    if (hooked_slots[i] == slot && (handler == nullptr || hooks[i].handler == handler)) return i;
  }
  return kStubs;
}

}  // namespace

struct Gate {
  void* next;
  Categories only_for;
  const std::atomic<std::uint64_t>* switches;
  const std::atomic<bool>* activated;
};
static_assert(sizeof(Gate) == 32 && offsetof(Gate, switches) == 16 && sizeof(Categories) == 4 &&
              state::detail::kHoldShift == 32);
extern "C" {
[[gnu::used, gnu::visibility("hidden")]] std::array<Gate, kStubs> wavespan_gates{};
}

extern "C" [[gnu::used, gnu::visibility("hidden")]] WAVESPAN_COPIES_STACK Word wavespan_enter_hook(
    Word a, Word b, Word c, Word d, Word e, Word f, double x, double y, double stub,
    StackWords stack) {  // NOLINT(performance-unnecessary-value-param): the caller's arguments
  std::size_t index = 0;
  std::memcpy(&index, &stub, sizeof index);
  const Hook& hook = hooks[index];
  return hook.handler({{a, b, c, d, e, f}, {x, y}, stack, hook});
}

WAVESPAN_COPIES_STACK Word Invocation::forward() const {
  using Function = Word (*)(Word, Word, Word, Word, Word, Word, double, double, StackWords);
  const auto& [a, b, c, d, e, f] = registers;
  return reinterpret_cast<Function>(hook.next)(a, b, c, d, e, f, floats[0], floats[1], stack);
}

void install_hook(void** slot, std::string_view name, Handler handler, const void* detail,
                  Returns returns, Categories only_for) {
  if (*slot == nullptr) return;
  // A table is filled afresh in each round of hsa_init, and when its library is loaded again.
  std::size_t index = hook_in(slot, handler);
  if (index == kStubs) index = hook_count++;
  if (index >= kStubs) throw std::length_error("too many copies of ROCm's libraries are loaded");
  void* const stub = wavespan_stubs + (index * kStubBytes);
  if (*slot == stub) return;
  new (&hooks[index]) Hook{*slot, handler, detail, FunctionName(name), returns};
  wavespan_gates[index] = {*slot, only_for, &state::detail::switches, &state::detail::activated};
  hooked_slots[index] = slot;
  __atomic_store_n(slot, stub, __ATOMIC_RELEASE);
}

std::vector<NamedSlot> name_slots(void** slots, std::size_t count, std::string_view names) {
  std::vector<NamedSlot> named;
  while (named.size() < count && !names.empty()) {
    const std::size_t length = std::min(names.find(' '), names.size());
    named.push_back({names.substr(0, length), slots + named.size()});
    names.remove_prefix(std::min(length + 1, names.size()));
  }
  return named;
}

std::vector<NamedSlot> known_slots(void** slots, std::size_t count, const KnownFunctions& known) {
  std::vector<NamedSlot> named = name_slots(slots, count, known.names);
  if (count > named.size()) {
    note_in_each_capture(known.category,
                         std::string(known.library) + " is newer than this wavespan: calls to " +
                             std::to_string(count - named.size()) +
                             " of its functions are not recorded. Upgrade wavespan.");
  }
  return named;
}

std::vector<NamedSlot> unhooked_slots(void* table, const KnownFunctions& known) {
  auto* const size = static_cast<std::uint64_t*>(table);
  if (size == nullptr || *size < sizeof *size) return {};
  std::vector<NamedSlot> slots =
      known_slots(reinterpret_cast<void**>(size + 1), (*size / sizeof(void*)) - 1, known);
  // A library that is loaded again in the same place has its own function back in the slot.
  const auto is_hooked = [](const NamedSlot& function) {
    const std::size_t index = hook_in(function.slot);
    return index < kStubs && *function.slot != hooks[index].next;
  };
  slots.erase(std::remove_if(slots.begin(), slots.end(), is_hooked), slots.end());
  return slots;
}

}  // namespace wavespan::calls
