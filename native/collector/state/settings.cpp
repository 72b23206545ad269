#include "state/settings.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

namespace wavespan {
namespace {

constexpr std::string_view kPrefix = "WAVESPAN_";

}  // namespace

BadSetting::BadSetting(std::string_view which, const std::string& problem)
    : std::invalid_argument(std::string(kPrefix).append(which) + " " + problem), key(which) {}

Settings Settings::from_environment() {
  Values values;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::size_t equals = variable.find('=');
    if (variable.substr(0, kPrefix.size()) != kPrefix || equals == std::string_view::npos) continue;
    values.emplace(variable.substr(kPrefix.size(), equals - kPrefix.size()),
                   variable.substr(equals + 1));
  }
  return Settings(std::move(values));
}

std::string Settings::text(std::string_view key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? std::string() : found->second;
}

bool Settings::flag(std::string_view key) const {
  const std::string value = text(key);
  return !value.empty() && value != "0" && value != "false" && value != "no" && value != "off";
}

std::uint64_t Settings::number(std::string_view key, std::uint64_t if_absent) const {
  const std::string value = text(key);
  if (value.empty()) return if_absent;
  std::uint64_t parsed = 0;
  const char* end = value.data() + value.size();
  const auto [stop, error] = std::from_chars(value.data(), end, parsed);
  if (error != std::errc() || stop != end) {
    throw BadSetting(key, "must be a whole number, not `" + value + "`");
  }
  return parsed;
}

std::vector<std::string> Settings::list(std::string_view key) const {
  constexpr const char* kSeparators = ", ";
  const std::string value = text(key);
  std::vector<std::string> words;
  std::size_t start = value.find_first_not_of(kSeparators);
  while (start != std::string::npos) {
    const std::size_t end = std::min(value.find_first_of(kSeparators, start), value.size());
    words.push_back(value.substr(start, end - start));
    start = value.find_first_not_of(kSeparators, end);
  }
  return words;
}

}  // namespace wavespan
