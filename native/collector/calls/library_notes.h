// What is wrong with a library is found out once, often before any capture is open.
#pragma once

#include <string>

#include "state/categories.h"

namespace wavespan::calls {

// Notes it in the open capture and in each later one, if they have any of these categories.
void note_in_each_capture(Categories any, std::string text);

}  // namespace wavespan::calls
