// Decides which threads get a catalogue entry, since a server may start one for each request.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace wavespan::capture {

// The first threads each get an entry. After those, the first name that comes twice in a row
// becomes the common name, which readers give to every thread without an entry.
class ThreadNames {
 public:
  enum class Step : std::uint8_t { kNothing, kAddEntry, kSetCommonName, kDrop };

  Step admit(std::uint32_t id, std::string_view name, std::size_t most_later_entries) {
    const auto known = names_.find(id);
    const bool has_entry = known != names_.end();
    if (has_entry ? known->second == name : common_ == name) return Step::kNothing;
    if (entries_ >= kFirstEntries + most_later_entries) {
      common_.reset();
      return Step::kDrop;
    }
    if (entries_ >= kFirstEntries && !has_entry && !common_ && name == previous_) {
      common_ = name;
      return Step::kSetCommonName;
    }
    names_[id] = previous_ = name;
    ++entries_;
    return Step::kAddEntry;
  }

 private:
  static constexpr std::size_t kFirstEntries = 1024;

  std::unordered_map<std::uint32_t, std::string> names_;
  std::size_t entries_ = 0;
  std::string previous_;
  std::optional<std::string> common_;
};

}  // namespace wavespan::capture
