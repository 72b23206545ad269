#include "state/categories.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>

namespace wavespan {
namespace {

// In the order of their bits.
constexpr std::array<std::string_view, 13> kNames{
    "kernel",  "copy",       "hip",     "hsa", "marker",    "rccl",     "rocdecode",
    "rocjpeg", "allocation", "scratch", "kfd", "telemetry", "pc_sample"};
constexpr Categories kEvery = (1U << kNames.size()) - 1;
constexpr Categories kDefault =
    category::kKernel | category::kCopy | category::kHip | category::kMarker | category::kRccl;

Categories parse_word(const std::string& word) {
  if (word == "all") return kEvery & ~category::kPcSample;
  const auto* found = std::find(kNames.begin(), kNames.end(), word);
  if (found == kNames.end()) {
    throw std::invalid_argument("WAVESPAN_TRACE has the unknown category `" + word +
                                "`; choose from all," + category_names(kEvery));
  }
  return 1U << (found - kNames.begin());
}

}  // namespace

Categories parse_categories(const std::vector<std::string>& words) {
  Categories categories = words.empty() ? kDefault : 0;
  for (const std::string& word : words) categories |= parse_word(word);
  return categories;
}

std::string category_names(Categories categories) {
  std::string names;
  for (std::size_t bit = 0; bit < kNames.size(); ++bit) {
    if ((categories >> bit & 1U) != 0) names.append(names.empty() ? "" : ",").append(kNames[bit]);
  }
  return names;
}

}  // namespace wavespan
