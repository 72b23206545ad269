// Libraries that the application has loaded. RTLD_DEFAULT and RTLD_NEXT miss those that Python
// loads privately, such as the copy of HIP in a PyTorch wheel.
#pragma once

#include <string>
#include <string_view>

namespace wavespan {

// The path of the first loaded library whose file name starts with `prefix`, or else nothing.
std::string loaded_library(std::string_view prefix);

// A symbol of that loaded library or of one that it depends on, or null. It loads nothing.
void* library_symbol(const std::string& path, const char* name) noexcept;

}  // namespace wavespan
