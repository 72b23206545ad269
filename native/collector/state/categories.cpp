#include "state/categories.h"

#include <algorithm>

#include "state/settings.h"

namespace wavespan {
namespace {

using category::kNames;

Categories parse_word(const std::string& word) {
  if (word == "all") return category::kAll;
  const auto* found = std::find(kNames.begin(), kNames.end(), word);
  if (found == kNames.end()) {
    throw BadSetting("TRACE", "has the unknown category `" + word + "`; choose from all," +
                                  category_names(~Categories{0}));
  }
  return 1U << (found - kNames.begin());
}

}  // namespace

Categories parse_categories(const std::vector<std::string>& words) {
  Categories categories = words.empty() ? category::kDefault : 0;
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
