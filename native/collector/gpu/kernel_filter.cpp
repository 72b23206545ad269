#include "gpu/kernel_filter.h"

#include <cxxabi.h>

#include <cstdlib>
#include <regex>
#include <stdexcept>

namespace wavespan {
namespace {

// The demangler declines names of over a thousand characters; their symbol has the same words.
std::string demangled(const std::string& symbol) {
  if (symbol.rfind("_Z", 0) != 0) return symbol;  // or `f` would become `float`
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

}  // namespace

// The default matcher recurses for each character, so a long name would overflow the application's
// stack. The polynomial one does not, and matching the whole name keeps it to one pass.
class KernelFilter::Pattern {
 public:
  Pattern(const std::string& key, const std::string& text) {
    constexpr auto kSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
    try {
      regex_.assign(text, kSyntax);
      regex_.assign("[\\s\\S]*(?:" + text + ")[\\s\\S]*", kSyntax);
    } catch (const std::regex_error& error) {
      throw std::invalid_argument("WAVESPAN_" + key + " is not a usable regular expression: `" +
                                  text + "` (" + error.what() + ")");
    }
  }

  [[nodiscard]] bool found_in(const std::string& name) const {
    return std::regex_match(name, regex_);
  }

 private:
  std::regex regex_;
};

KernelFilter::KernelFilter(const Settings& settings) {
  const auto compile = [&](const std::string& key) {
    const std::string text = settings.text(key);
    return text.empty() ? nullptr : std::make_shared<const Pattern>(key, text);
  };
  include_ = compile("KERNEL_INCLUDE");
  exclude_ = compile("KERNEL_EXCLUDE");
}

bool KernelFilter::selects(const std::string& symbol) const {
  if (!include_ && !exclude_) return true;
  const std::string name = demangled(symbol);
  return (!include_ || include_->found_in(name)) && !(exclude_ && exclude_->found_in(name));
}

}  // namespace wavespan
