// Before ROCm 7.0, the runtime clears four times the size of a new sample buffer. It takes the
// buffer from 2 MiB blocks of fine-grained GPU memory that the application's allocations share.
#pragma once

#include <cstddef>
#include <vector>

#include "gpu/agents.h"

namespace wavespan::sampling {

// While it lives, the next buffer has enough free memory behind it.
class BufferRoom {
 public:
  // Throws std::invalid_argument, with a message for the user, if there are no such blocks.
  explicit BufferRoom(const Agent& gpu);
  ~BufferRoom();
  BufferRoom(const BufferRoom&) = delete;
  BufferRoom& operator=(const BufferRoom&) = delete;

  // The size to ask for; 0 if there is no safe place.
  [[nodiscard]] std::size_t buffer_bytes() const { return buffer_bytes_; }

 private:
  std::size_t buffer_bytes_ = 0;
  std::vector<char*> plugs_;
};

}  // namespace wavespan::sampling
