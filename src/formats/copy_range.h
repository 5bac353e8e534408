#pragma once

#include "base/file.h"
#include "base/new_file.h"

namespace rabbet {

// Holds only a piece at a time.
void copy_range(const File& from, File::Range range, NewFile& to);

}  // namespace rabbet
