// The figures of a whole run's plan, over all its segments and backends.
#pragma once

#include "compile/compiler.h"

namespace rabbet {

struct StepSummary {
  std::string kind, backend;
  Names nodes;
  bool plain = false;
  int64_t flops = 0, bytes = 0;
  std::string reason;
};

struct Summary {
  int64_t weight_bytes = 0, arena_bytes = 0, scratch_bytes = 0;
  int64_t crossing_bytes = 0;  // The part of the arena that outlives a piece.
  int64_t lower_bound_bytes = 0, unshared_bytes = 0, launches = 0;
  std::vector<StepSummary> steps;  // In the order of Frame::seconds.
  std::vector<std::pair<std::string, Buffer>> buffers;
};

Summary summarize(Path path, const Compiler& compiler, const HostUse& host = {});

}  // namespace rabbet
