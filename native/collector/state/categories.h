#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "wavespan_schema.h"

namespace wavespan {

using Categories = std::uint32_t;  // bits of `category`, which the record kinds declare

// No words give the default categories, and `all` gives all but `pc_sample`. Throws
// BadSetting on an unknown word.
Categories parse_categories(const std::vector<std::string>& words);
// As a comma list.
std::string category_names(Categories categories);

}  // namespace wavespan
