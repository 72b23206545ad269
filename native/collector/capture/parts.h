// How capture.cpp drives the parts of a capture. Services do not use this.
#pragma once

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
bool open(const std::string& path);
void retry_failed_writes();
void close();
void forget_after_fork();
}  // namespace catalogue_file

namespace pending_file {
std::mutex& mutex();
SpoolHeader* open(const std::string& path);
void close();
void forget_after_fork();
}  // namespace pending_file

namespace writers {
// After `open_generation` turned 0. False if a thread is still writing at the timeout.
bool wait_until_idle(std::int64_t timeout_ns);
void forget_after_fork();
}  // namespace writers

}  // namespace wavespan::capture
