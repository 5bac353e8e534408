// Takes graphs through passes, planner and backends.
#pragma once

#include <rabbet/rabbet.hpp>

#include "base/fork_mutex.h"
#include "runtime/backends.h"
#include "runtime/cut.h"

namespace rabbet {

// Safe from many threads.
class Compiler {
 public:
  explicit Compiler(const Options& options);

  // Appends to `segment` the pieces that compute `part`. `before` are the segments that run first.
  void compile(Part part, Segment& segment, Path before);

  // Those that were asked for, in order of preference, and last the one that runs host code.
  const std::vector<Engine>& engines() const { return engines_; }

 private:
  void place(Part part, size_t engine, Segment& segment, Path before);
  void add_piece(Part part, size_t engine, Segment& segment, Path before);

  std::vector<Engine> engines_;
  ForkMutex mutex_;
};

}  // namespace rabbet
