// The ranges and marks that the application makes, whichever interface it uses.
//
// A range is kept if the session recorded at any moment of it. One that began before the session
// is not.
#pragma once

#include <string_view>

#include "support/loss.h"
#include "wavespan_schema.h"

namespace wavespan::markers {

struct Range;

inline LossCounter too_many_open{loss::kTooManyOpenRanges};

// Null if too many are open. Any thread may end it, once. A nested range that ends before those
// inside it, as in interleaved coroutines, becomes a free one.
Range* begin(std::string_view text, schema::MarkerStyle style) noexcept;
void end(Range* range) noexcept;

// This thread's stack. Both give the range's depth from 0, and pop() -1 if there is none.
int push(std::string_view text) noexcept;
int pop() noexcept;

void mark(std::string_view text) noexcept;

// For the whole process.
void pause() noexcept;
void resume() noexcept;

// In this capture and in later ones.
void name_thread(std::string_view name) noexcept;

}  // namespace wavespan::markers
