// The figures of a whole run's plan, over all its segments and backends.
#pragma once

#include "compile/footprint.h"

namespace rabbet {

struct StepSummary {
  std::string kind, backend;
  Names nodes;
  bool plain = false;
  int64_t flops = 0, bytes = 0;
  std::string reason;
  int64_t beside = -1;  // The earlier step with which it runs, if any.
};

struct Summary {
  Footprint memory;
  int64_t lower_bound_bytes = 0;
  int64_t unshared_bytes = 0;  // What the arena would take if no two buffers shared a byte.
  int64_t launches = 0;
  std::vector<StepSummary> steps;  // In the order of Frame::seconds.
};

Summary summarize(Path path, const Compiler& compiler, const HostUse& host = {});

}  // namespace rabbet
