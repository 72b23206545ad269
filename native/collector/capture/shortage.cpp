#include "capture/shortage.h"

#include <cerrno>
#include <cstring>

#include "support/loss.h"
#include "support/warn.h"

namespace wavespan::capture {
namespace {

LossCounter buffer_full{loss::kBufferFull};
LossCounter capture_stalled{loss::kCaptureStalled};
LossCounter disk_full{loss::kDiskFull};
LossCounter file_size_limit{loss::kFileSizeLimit};
LossCounter no_descriptor{loss::kNoDescriptor};
LossCounter no_address_space{loss::kNoAddressSpace};
LossCounter capture_unwritable{loss::kCaptureUnwritable};

#define WAVESPAN_NO_ROOM "cannot grow %s: %s. Records are lost, and counted, until there is room. "

struct Explanation {
  LossCounter& counter;
  const char* warning;
};

Explanation explanation_of(Shortage cause) {
  switch (cause) {
    case kAtSizeLimit:
      return {buffer_full, nullptr};
    case kStalled:
      return {capture_stalled, nullptr};
    case ENOSPC:
    case EDQUOT:
      return {disk_full, WAVESPAN_NO_ROOM "Free some space, or record with --ring."};
    case EFBIG:
      return {file_size_limit, WAVESPAN_NO_ROOM "Raise `ulimit -f`, or record with --ring."};
    case EMFILE:
    case ENFILE:
      return {no_descriptor, WAVESPAN_NO_ROOM "Raise `ulimit -n`."};
    case ENOMEM:
      return {no_address_space, WAVESPAN_NO_ROOM "Raise `ulimit -v`."};
    case ENOENT:  // a deleted capture has its own warning
      return {capture_unwritable, nullptr};
    default:
      return {capture_unwritable, WAVESPAN_NO_ROOM "Check the folder and its disk."};
  }
}

#undef WAVESPAN_NO_ROOM

}  // namespace

void count_dropped(Shortage cause, std::size_t records) noexcept {
  explanation_of(cause).counter.add(records);
}

void warn_no_room(const std::string& path, Shortage cause) noexcept {
  if (const char* warning = explanation_of(cause).warning) {
    warn_once(warning, path.c_str(), std::strerror(cause));
  }
}

}  // namespace wavespan::capture
