#include "calls/hooks.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <stdexcept>

// Stub N puts N in a register that no hooked function takes an argument in, and jumps on with the
// caller's stack as it is. There are enough for two copies of each library in one process.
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
    jmp wavespan_enter_hook
    .p2align 5
    .set .Lstub, .Lstub + 1
    .endr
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
std::size_t hook_count = 0;

}  // namespace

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

void install_hook(void** slot, std::string_view name, Handler handler, const void* detail) {
  // A table is filled afresh in each round of hsa_init, and when its library is loaded again.
  const Hook* const earlier =
      std::find_if(hooks.data(), hooks.data() + hook_count,
                   [&](auto& hook) { return hook.slot == slot && hook.handler == handler; });
  const std::size_t index = earlier - hooks.data();
  if (index == kStubs) throw std::length_error("too many copies of ROCm's libraries are loaded");
  void* const stub = wavespan_stubs + (index * kStubBytes);
  if (*slot == nullptr || *slot == stub) return;
  new (&hooks[index]) Hook{*slot, handler, detail, FunctionName(name), slot};
  hook_count = std::max(hook_count, index + 1);
  *slot = stub;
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

std::vector<NamedSlot> name_slots(const LibraryTables& library, std::string_view names) {
  auto* const size = static_cast<std::uint64_t*>(library.tables[0]);
  if (size == nullptr || *size < sizeof *size) return {};
  return name_slots(reinterpret_cast<void**>(size + 1), (*size / sizeof(void*)) - 1, names);
}

}  // namespace wavespan::calls
