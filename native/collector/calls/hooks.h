// Replaces the functions of a table without knowing their signatures, by the x86-64 calling
// convention. A function may take six words and two floats in registers and 16 words on the stack,
// and may return a word or a structure in memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "calls/open_call.h"
#include "state/activation.h"
#include "state/service.h"

namespace wavespan::calls {

using Word = std::uint64_t;
inline constexpr unsigned kRegisterWords = 6;
inline constexpr unsigned kStackWords = 16;  // ncclCommInitRank takes 128 bytes by value

struct StackWords {
  std::array<Word, kStackWords> words;
};

struct Invocation;
using Handler = Word (*)(const Invocation&);

struct Hook {
  void* next = nullptr;
  Handler handler = nullptr;
  const void* detail = nullptr;  // for the handler
  FunctionName name;
  void** slot = nullptr;
};

// One call of a hooked function.
struct Invocation {
  std::array<Word, kRegisterWords> registers;
  std::array<double, 2> floats;
  const StackWords& stack;
  const Hook& hook;

  // Registers count first, then the stack. Above a narrower argument, a word holds anything.
  [[nodiscard]] Word word(unsigned index) const noexcept {
    return index < kRegisterWords ? registers[index] : stack.words[index - kRegisterWords];
  }
  [[nodiscard]] std::int32_t integer(unsigned index) const noexcept {
    return static_cast<std::int32_t>(word(index));
  }
  // Calls the function that was replaced.
  [[nodiscard]] Word forward() const;
};

// Only under the session's lock. `name` and `detail` must last. A null slot stays null.
void install_hook(void** slot, std::string_view name, Handler handler,
                  const void* detail = nullptr);

struct NamedSlot {
  std::string_view name;
  void** slot;
};

// Pairs slots with `names`, which are separated by spaces. Whichever has more is cut short.
std::vector<NamedSlot> name_slots(void** slots, std::size_t count, std::string_view names);
// The same for a library's first table, which is its size in bytes followed by the slots.
std::vector<NamedSlot> name_slots(const LibraryTables& library, std::string_view names);

// The handler for a function of which only the name and the times are recorded.
template <Categories kCategory, schema::Api kApi, Arrows kArrows = Arrows::kFromThisCall>
Word record_call(const Invocation& invocation) {
  state::activate();
  if (!context::wanted(kCategory)) return invocation.forward();
  const OpenCall call(invocation.hook.name, call_to(kApi), kArrows);
  return invocation.forward();
}

}  // namespace wavespan::calls
