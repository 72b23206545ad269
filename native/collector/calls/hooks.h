// Replaces the functions of a table without knowing their signatures, by the x86-64 calling
// convention. A function may take six words and two floats in registers and 16 words on the stack,
// and may return a word or a structure in memory.
#pragma once

#include <algorithm>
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

// What a function's result says about its success.
struct Returns {
  bool status = true;                    // which is 0 for success
  std::array<std::int32_t, 2> benign{};  // further statuses that are no failure

  // The status if it is a failure, and else 0. Every library's codes fit 16 bits.
  [[nodiscard]] std::int16_t failure(Word result) const noexcept {
    const auto code = static_cast<std::int32_t>(result);
    if (code == 0 || !status || code == benign[0] || code == benign[1]) return 0;
    return static_cast<std::int16_t>(std::clamp(code, INT16_MIN, INT16_MAX));
  }
};
inline constexpr Returns kStatus{};
inline constexpr Returns kNoStatus{false};

struct Hook {
  void* next = nullptr;
  Handler handler = nullptr;
  const void* detail = nullptr;  // for the handler
  FunctionName name;
  Returns returns;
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
  // The same, inside a recorded call.
  template <class Row>
  [[nodiscard]] Word forward(OpenCall<Row>& call) const {
    const Word result = forward();
    call.row().return_code = hook.returns.failure(result);
    return result;
  }
};

struct NamedSlot {
  std::string_view name;
  void** slot;
};

// It takes no lock. `name` and `detail` must last. A null slot stays null. Given `only_for`, the
// handler is left out while the collector is active and records none of those categories.
void install_hook(void** slot, std::string_view name, Handler handler, const void* detail = nullptr,
                  Returns returns = kNoStatus, Categories only_for = 0);
inline void install_hook(const NamedSlot& function, Returns returns, Handler handler,
                         const void* detail = nullptr, Categories only_for = 0) {
  install_hook(function.slot, function.name, handler, detail, returns, only_for);
}

// Pairs slots with `names`, which are separated by spaces. Whichever has more is cut short.
std::vector<NamedSlot> name_slots(void** slots, std::size_t count, std::string_view names);

// The functions of one table, as far as this release of the collector knows them.
struct KnownFunctions {
  std::string_view library;  // as users call it
  Categories category;
  std::string_view names;  // in the order of their slots, separated by spaces
};

// Like name_slots(), with a note in the capture if the table is longer than we know.
std::vector<NamedSlot> known_slots(void** slots, std::size_t count, const KnownFunctions& known);
// The same for a table that is its size in bytes, followed by the slots. It leaves out those that
// we have hooked, even if another profiler has since put its own hook on top.
std::vector<NamedSlot> unhooked_slots(void* table, const KnownFunctions& known);

// The handler for a function of which only the name and the times are recorded.
template <Categories kCategory, schema::Api kApi, Arrows kArrows = Arrows::kFromThisCall>
Word record_call(const Invocation& invocation) {
  state::activate();
  if (!context::wanted(kCategory)) return invocation.forward();
  OpenCall call(invocation.hook.name, call_to(kApi), kArrows);
  return invocation.forward(call);
}

}  // namespace wavespan::calls
