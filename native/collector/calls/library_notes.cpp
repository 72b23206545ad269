#include "calls/library_notes.h"

#include <atomic>
#include <utility>

#include "capture/capture.h"
#include "state/service.h"
#include "state/switches.h"

namespace wavespan {
namespace calls {
namespace {

// A list that only grows, so that a library's constructor waits for no lock to add to it.
struct StandingNote {
  Categories categories;
  std::string text;
  StandingNote* earlier;
  capture::OncePerCapture once{};
};

std::atomic<StandingNote*> latest_note{nullptr};

void write_standing_notes() {
  for (StandingNote* note = latest_note; note != nullptr; note = note->earlier) {
    if (state::enabled(note->categories) && note->once.first()) capture::note(note->text);
  }
}

class LibraryNotesService final : public Service {
  void session_started(const Settings& /*settings*/) override { write_standing_notes(); }
};

}  // namespace

void note_in_each_capture(Categories any, std::string text) {
  for (const StandingNote* note = latest_note; note != nullptr; note = note->earlier) {
    if (note->text == text) return;
  }
  auto* const note = new StandingNote{any, std::move(text), latest_note};
  while (!latest_note.compare_exchange_weak(note->earlier, note)) {
  }
  write_standing_notes();
}

}  // namespace calls

Service& library_notes_service() {
  static calls::LibraryNotesService service;
  return service;
}

}  // namespace wavespan
