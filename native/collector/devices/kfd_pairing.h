// Joins the start and the end of a driver's event into one record.
#pragma once

#include <cstdint>
#include <vector>

#include "devices/kfd_lines.h"
#include "gpu/agents.h"

namespace wavespan::kfd {

// For one thread, within one capture.
class Pairing {
 public:
  Pairing();

  // An event is recorded if its first line came while the session was not paused.
  void add(const Agent& gpu, const Line& line);
  // Records the starts that still wait, as orphans.
  void give_up();

  struct Slot;

 private:
  struct Open {
    const Agent* gpu;
    Line line;
    std::uint64_t id;  // 0 if it is not to be recorded
    Slot* slot;        // where it outlives a killed process; may be null
  };
  using Position = std::vector<Open>::iterator;

  void begin(const Agent& gpu, const Line& line);
  void end(const Agent& gpu, const Line& line);
  // Without `end` it is an orphan.
  void close(Position open, const Line* end);

  std::vector<Open> open_;  // oldest first
  std::vector<Slot*> free_slots_;
};

}  // namespace wavespan::kfd
