// How capture.cpp drives the parts of a capture. Services do not use this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>

#include "capture/capture.h"
#include "capture/format.h"

namespace wavespan::capture {

// Asks the housekeeping thread for more ready blocks.
void wake_housekeeper() noexcept;

namespace catalogue_file {
std::mutex& mutex();
bool open(const std::string& path, SpoolHeader& header);
void retry_failed_writes();
void close();
void forget_after_fork();
}  // namespace catalogue_file

namespace pending_file {
std::mutex& mutex();
SpoolHeader* open(const std::string& path);
// A file that `is_whole` gets its checksum.
void close(bool is_whole);
void forget_after_fork();
}  // namespace pending_file

namespace writers {
// Sets how many the threads share, so that their open blocks are a small part of these.
void fit_into(std::size_t blocks);
// Of the writers that are idle.
void seal_open_blocks();
// After `open_generation` turned 0. False if a thread is still writing at the timeout.
bool wait_until_idle(std::int64_t timeout_ns);
void forget_after_fork();
}  // namespace writers

}  // namespace wavespan::capture
