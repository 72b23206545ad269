#include "session/bad_settings.h"

#include <string>

#include "calls/library_notes.h"
#include "support/warn.h"

namespace wavespan::session {

void start_despite_bad_settings(Settings& settings, const std::function<void()>& start) {
  std::string mistakes;
  for (bool accepted = false; !accepted;) {
    try {
      start();
      accepted = true;
    } catch (const BadSetting& bad) {
      // Without a limit, a mistyped one would fill the disk.
      const bool is_limit = bad.key == "RING" || bad.key == "BUFFER";
      const std::string mistake =
          std::string(bad.what()) + (is_limit ? ". It is taken as 256 MiB." : ". It is ignored.");
      calls::note_in_each_capture(~Categories{0}, mistake);
      mistakes.append(mistakes.empty() ? "" : " ").append(mistake);
      settings = settings.with(bad.key, is_limit ? std::to_string(256 << 20) : "");
    }
  }
  if (!mistakes.empty()) warn_once("%s", mistakes.c_str());
}

}  // namespace wavespan::session
