#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace wavespan {

// A value that cannot be used. The message is for the user: the variable's name, then `problem`.
struct BadSetting : std::invalid_argument {
  BadSetting(std::string_view which, const std::string& problem);

  std::string key;
};

// What a recording is asked to do. The key `RING` is the variable WAVESPAN_RING, or the same key
// sent over the control socket. An empty value counts as absent.
class Settings {
 public:
  using Values = std::map<std::string, std::string, std::less<>>;

  Settings() = default;
  explicit Settings(Values values) : values_(std::move(values)) {}
  static Settings from_environment();
  [[nodiscard]] Settings with(const std::string& key, std::string value) const {
    Settings changed = *this;
    changed.values_[key] = std::move(value);
    return changed;
  }

  [[nodiscard]] std::string text(std::string_view key) const;
  // False if absent, `0`, `false`, `no` or `off`.
  [[nodiscard]] bool flag(std::string_view key) const;
  // Throws BadSetting if it is not a whole number.
  [[nodiscard]] std::uint64_t number(std::string_view key, std::uint64_t if_absent = 0) const;
  // The value's comma-separated words.
  [[nodiscard]] std::vector<std::string> list(std::string_view key) const;

 private:
  Values values_;
};

}  // namespace wavespan
