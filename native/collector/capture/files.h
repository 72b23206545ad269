// File operations for the capture. No descriptor is kept open: the application may close any.
// Only where an attacher has handed over the files do their descriptors stand in for the paths.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace wavespan::capture {

inline constexpr std::size_t kPageBytes = 4096;

// Each sets errno when it fails.

bool make_directories(const std::string& path);
bool create_file(const std::string& path);
bool rename_file(const std::string& path, const std::string& new_path);
bool was_deleted(const std::string& path);

// Adds the bytes to the file's end, all or none.
bool append_to_file(const std::string& path, std::string_view bytes);

// Maps a range of the file, at `address` if that is not null. The range may lie past the file's
// end: use only the parts that allocate() has been given.
void* map_file(const std::string& path, std::uint64_t offset, std::size_t bytes, void* address);

// Gives disk space to a range that is mapped at `address`, so that a full disk is an error here and
// not a SIGBUS later. From Linux 5.14 it works without a free descriptor.
bool allocate(const std::string& path, std::uint64_t offset, std::size_t bytes, void* address);

// Locks the file until the page returned is unmapped, or the process ends or execs. A forked child
// does not share the lock.
void* hold_lock(const std::string& path);

// For a range that was just allocated. A write brings pages into the cache in large runs, and one
// fault then maps a whole run. Without this, each page costs a fault, and five times as much.
void cache_zeros(const std::string& path, std::uint64_t offset, std::size_t bytes);

// Takes the page faults now, on this thread.
void prefault(void* address, std::size_t bytes);

}  // namespace wavespan::capture
