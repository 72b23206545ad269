#include "gpu/kernel_filter.h"

// Matching recurses for each state that takes no character, on a stack of the application's.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): libstdc++'s name
#define _GLIBCXX_REGEX_STATE_LIMIT 40000

#include <cxxabi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <regex>
#include <string_view>
#include <vector>

#include "capture/capture.h"

namespace wavespan {
namespace {

// Compiling recurses for each character and each group.
constexpr std::size_t kLongestPatternBytes = 32768;
constexpr std::ptrdiff_t kMostParentheses = 1024;

std::string replaced(std::string text, std::string_view old, std::string_view fresh) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; ++at) {
    text.replace(at, old.size(), fresh);
  }
  return text;
}

// Empty if the demangler declines it, as it does past a thousand characters. Before GCC 13 it does
// not know the 16-bit floats, so the decimal ones, which no GPU has, stand in for them.
std::string demangled(const std::string& symbol) {
  const std::string known = replaced(replaced(symbol, "DF16_", "Dd"), "DF16b", "De");
  int status = 0;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(known.c_str(), nullptr, nullptr, &status), std::free);
  if (status == -1) throw std::bad_alloc();
  if (!name) return {};
  return replaced(replaced(name.get(), "decimal64", "_Float16"), "decimal128", "std::bfloat16_t");
}

void note_unread_name() {
  static capture::OncePerCapture once;
  if (!once.first()) return;
  capture::note(
      "--kernel-include left out kernels whose names could not be demangled inside the program, as "
      "is usual past a thousand characters. It saw only their symbols, which have a name's words "
      "but not its punctuation.");
}

}  // namespace

// The default matcher recurses for each character, so a long name would overflow the application's
// stack. The polynomial one does not, and matching the whole name keeps it to one pass.
class KernelFilter::Pattern {
 public:
  Pattern(const std::string& key, const std::string& text) {
    if (text.size() > kLongestPatternBytes ||
        std::count(text.begin(), text.end(), '(') > kMostParentheses) {
      throw BadSetting(key, "is too large: the limits are 32 KiB and 1,024 opening parentheses");
    }
    constexpr auto kSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
    try {
      regex_.assign(text, kSyntax);
      regex_.assign("[\\s\\S]*(?:" + text + ")[\\s\\S]*", kSyntax);
    } catch (const std::regex_error& error) {
      throw BadSetting(key, error.code() == std::regex_constants::error_space
                                ? "is too large: it repeats too much"
                                : "is not a usable regular expression in ECMAScript's syntax: `" +
                                      text + "` (" + error.what() + ")");
    }
  }

  [[nodiscard]] bool found_in(const std::vector<std::string>& texts) const {
    return std::any_of(texts.begin(), texts.end(), [&](const std::string& text) {
      return !text.empty() && std::regex_match(text, regex_);
    });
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
  const bool is_mangled = symbol.rfind("_Z", 0) == 0;  // or `f` would become `float`
  const std::string name = is_mangled ? demangled(symbol) : "";
  // The reading verbs show LLVM's spelling or, on Python 3.10, GCC's.
  std::vector<std::string> texts{symbol, name};
  if (std::string joined = replaced(name, "> >", ">>"); joined != name) texts.push_back(joined);
  if (exclude_ && exclude_->found_in(texts)) return false;
  if (!include_ || include_->found_in(texts)) return true;
  if (is_mangled && name.empty()) note_unread_name();
  return false;
}

}  // namespace wavespan

// For `record`, which tries a filter before the launch. Returns whether it selects the symbol, or
// -1 with the reason why it cannot be used.
extern "C" [[gnu::visibility("default")]] int wavespan_python_try_filter(const char* pattern,
                                                                         const char* symbol,
                                                                         char* reason,
                                                                         std::size_t room) {
  using namespace wavespan;
  try {
    return KernelFilter(Settings().with("KERNEL_INCLUDE", pattern)).selects(symbol) ? 1 : 0;
  } catch (const std::exception& error) {
    std::snprintf(reason, room, "%s", error.what());
    return -1;
  }
}
