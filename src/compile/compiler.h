// Takes graphs through passes, planner and backends.
#pragma once

#include <rabbet/rabbet.hpp>

#include "base/allowance.h"
#include "base/fork_mutex.h"
#include "compile/partitioner.h"

namespace rabbet {

// Safe from many threads.
class Compiler {
 public:
  // Pins name nodes of the `source`.
  explicit Compiler(const Options& options, const Source* source = nullptr);

  // For making one plan.
  Allowance allowance() const { return Allowance(limits_, file_bytes_); }

  // What is alive while a segment runs.
  struct Beside {
    Path path;  // The segments before it.
    const HostUse& host;
    int64_t outer_bytes = 0;  // At most, of the functions that it runs inside.
  };
  // Appends to `segment` the pieces that compute `part`.
  void compile(Part part, Segment& segment, const Beside& beside);

  const std::vector<Engine>& engines() const { return placer_.engines; }
  // In bytes; 0 if there is none.
  int64_t memory_limit() const { return engines()[0].planning.memory_limit; }
  // A context's state, which it holds twice.
  int64_t state_bytes() const { return state_bytes_; }
  const std::set<std::shared_ptr<const File>>& files() const { return files_; }

 private:
  void add_piece(Part part, size_t engine, Segment& segment, const Beside& beside);

  Placer placer_;
  ForkMutex mutex_;
  Limits limits_;
  std::set<std::shared_ptr<const File>> files_;
  int64_t file_bytes_ = 0, state_bytes_ = 0;
};

}  // namespace rabbet
