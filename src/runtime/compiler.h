// Takes graphs through passes, planner and backends.
#pragma once

#include <rabbet/rabbet.hpp>

#include "base/allowance.h"
#include "base/fork_mutex.h"
#include "runtime/placer.h"

namespace rabbet {

// Safe from many threads.
class Compiler {
 public:
  // Pins name nodes among the `operators`. `file_bytes` is the size of the model's files.
  explicit Compiler(const Options& options, std::span<const OperatorUse> operators = {},
                    int64_t file_bytes = 0);

  // For making one plan.
  Allowance allowance() const { return Allowance(limits_, file_bytes_); }

  // Appends to `segment` the pieces that compute `part`. `before` are the segments that run first.
  void compile(Part part, Segment& segment, Path before);

  const std::vector<Engine>& engines() const { return placer_.engines; }

 private:
  void add_piece(Part part, size_t engine, Segment& segment, Path before);

  Placer placer_;
  ForkMutex mutex_;
  Limits limits_;
  int64_t file_bytes_;
};

}  // namespace rabbet
