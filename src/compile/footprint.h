// The memory of a whole run, over all its segments and backends.
#pragma once

#include "compile/compiler.h"

namespace rabbet {

struct Footprint {
  int64_t weight_bytes = 0, arena_bytes = 0, scratch_bytes = 0;
  int64_t crossing_bytes = 0;  // The part of the arena that outlives a piece.
  // Each with its backend's name, or "host". Steps count through the run, and a call is one.
  std::vector<std::pair<std::string, Buffer>> buffers;
};

Footprint footprint_of(Path path, const Compiler& compiler, const HostUse& host = {});

}  // namespace rabbet
