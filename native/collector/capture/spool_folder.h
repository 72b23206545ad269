// The folder that holds a capture's raw files until they are packed.
#pragma once

#include <string>

#include "capture/capture.h"

namespace wavespan::capture {

struct SpoolFolder {
  std::string path;  // absolute; empty if it could not be made, with the reason in errno
  std::string link;  // to it from the output folder, if it is elsewhere
};

// Makes a folder whose name no other process on any host has.
SpoolFolder make_spool_folder(const Options& options);

// For a capture that could not be opened.
void remove_spool_folder(const SpoolFolder& folder);

}  // namespace wavespan::capture
