// HIP 7 reports a graph's kernels by their demangled names, and all others by their symbols. One
// kernel must have one name, so this finds the way back.
#pragma once

#include <string>
#include <string_view>

namespace wavespan::hip_symbols {

void patch_runtime();
// Takes the loader's lock, so call it outside HIP's own locks, before a graph is first launched.
void find_demangler() noexcept;
// The loaded kernel that HIP would call so, or else the name itself. It is slow.
std::string symbol_of(std::string_view name);

}  // namespace wavespan::hip_symbols
