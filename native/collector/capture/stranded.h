// Counts the markers of a forked worker that cannot open a capture, in that of its parent.
#pragma once

namespace wavespan::capture::stranded {

// Makes the counter that this process will share with its children, unless it has inherited one.
void prepare() noexcept;

// Whether this process is such a worker. A child begins as none.
void set(bool is_stranded) noexcept;

// Counts one record if it is.
void drop_record() noexcept;

// Moves the count into the open capture.
void collect() noexcept;

}  // namespace wavespan::capture::stranded
