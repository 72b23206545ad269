#include "calls/table_search.h"

#include <cxxabi.h>

#include <cstring>
#include <initializer_list>

namespace wavespan::calls {
namespace {

using TableGetter = std::uint64_t* (*)();

// Reads x86-64 instructions. Each method moves on only if the next one is what it is asked for.
class CodeReader {
 public:
  using Bytes = std::initializer_list<std::uint8_t>;

  CodeReader(const LoadedLibrary& library, const void* start)
      : library_(library), next_(static_cast<const std::uint8_t*>(start)) {}

  bool take(Bytes opcode, std::size_t operand_bytes = 0) {
    if (!library_.has(next_, opcode.size() + operand_bytes, PF_X | PF_R) ||
        std::memcmp(next_, opcode.begin(), opcode.size()) != 0) {
      return false;
    }
    next_ += opcode.size() + operand_bytes;
    return true;
  }

  // What an instruction that ends in a relative address refers to, or null.
  template <class Distance = std::int32_t>
  void* take_address(Bytes opcode) {
    if (!take(opcode, sizeof(Distance))) return nullptr;
    return const_cast<std::uint8_t*>(next_) + operand<Distance>();
  }

  TableGetter take_call() {
    take({0x67});  // what the linker leaves of a call that went through the GOT
    void* const target = take_address({0xE8});
    return library_.has(target, 1, PF_X) ? reinterpret_cast<TableGetter>(target) : nullptr;
  }

  void skip_prologue() {
    take({0xF3, 0x0F, 0x1E, 0xFA});  // endbr64
    // push %rax, %rbx or %rbp; mov %rsp,%rbp; sub $N,%rsp
    while (take({0x50}) || take({0x53}) || take({0x55}) || take({0x48, 0x89, 0xE5}) ||
           take({0x48, 0x83, 0xEC}, 1)) {
    }
  }

  // Whether it goes on to use this slot of the table in %rax.
  bool uses_slot(std::size_t slot) {
    // pop %rcx, %rbx or %rbp; add $N,%rsp
    while (take({0x59}) || take({0x5B}) || take({0x5D}) || take({0x48, 0x83, 0xC4}, 1)) {
    }
    const auto offset = static_cast<std::int64_t>((slot + 1) * sizeof(void*));
    // mov N(%rax),%rax; jmp *N(%rax); call *N(%rax): with a short N, and then with a long one
    if (take({0x48, 0x8B, 0x40}, 1) || take({0xFF, 0x60}, 1) || take({0xFF, 0x50}, 1)) {
      return operand<std::int8_t>() == offset;
    }
    return (take({0x48, 0x8B, 0x80}, 4) || take({0xFF, 0xA0}, 4) || take({0xFF, 0x90}, 4)) &&
           operand<std::int32_t>() == offset;
  }

 private:
  template <class Number>
  [[nodiscard]] Number operand() const {
    Number number = 0;
    std::memcpy(&number, next_ - sizeof number, sizeof number);
    return number;
  }

  const LoadedLibrary& library_;
  const std::uint8_t* next_;
};

// The compiler has inlined `static auto* table = fill();`. We do what its first run would.
std::uint64_t* table_in_static(const LoadedLibrary& library, CodeReader code, std::size_t slot) {
  void* const guard = code.take_address({0x0F, 0xB6, 0x05});              // movzbl guard,%eax
  if (guard == nullptr || !code.take({0x84, 0xC0})) return nullptr;       // test %al,%al
  CodeReader first_run(library, code.take_address<std::int8_t>({0x74}));  // je
  void* const variable = code.take_address({0x48, 0x8B, 0x05});           // mov variable,%rax
  if (!code.uses_slot(slot) || !library.has(guard, 8, PF_W) || !library.has(variable, 8, PF_W)) {
    return nullptr;
  }
  // lea guard,%rdi; call __cxa_guard_acquire; test %eax,%eax; je; call fill; mov %rax,variable
  if (first_run.take_address({0x48, 0x8D, 0x3D}) != guard || first_run.take_call() == nullptr ||
      !first_run.take({0x85, 0xC0, 0x74}, 1)) {
    return nullptr;
  }
  const TableGetter fill = first_run.take_call();
  if (fill == nullptr || first_run.take_address({0x48, 0x89, 0x05}) != variable) return nullptr;

  auto* const table = static_cast<std::uint64_t**>(variable);
  if (abi::__cxa_guard_acquire(static_cast<abi::__guard*>(guard)) != 0) {
    *table = fill();
    abi::__cxa_guard_release(static_cast<abi::__guard*>(guard));
  }
  return *table;
}

}  // namespace

std::uint64_t* table_behind(const LoadedLibrary& library, const void* function, std::size_t slot) {
  CodeReader code(library, function);
  code.skip_prologue();
  std::uint64_t* table = nullptr;
  if (const TableGetter getter = code.take_call()) {
    if (code.uses_slot(slot)) table = getter();
  } else {
    table = table_in_static(library, code, slot);
  }
  const bool plausible = library.has(table, sizeof *table, PF_W) && *table % sizeof(void*) == 0 &&
                         *table > (slot + 1) * sizeof(void*) && library.has(table, *table, PF_W);
  return plausible ? table : nullptr;
}

}  // namespace wavespan::calls
