// WAVESPAN_MARKER: the process records only while one of its threads is in a range with this text.
#pragma once

#include <cstdint>
#include <string_view>

namespace wavespan::markers::selection {

bool selects(std::string_view text) noexcept;

// A selected range begins or ends. `capture` is the generation in which it began.
void enter(std::uint32_t capture) noexcept;
void leave(std::uint32_t capture) noexcept;

}  // namespace wavespan::markers::selection
