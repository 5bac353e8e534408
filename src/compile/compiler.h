// Takes graphs through passes, planner and backends.
#pragma once

#include <rabbet/rabbet.hpp>

#include "base/allowance.h"
#include "base/fork_mutex.h"
#include "compile/partitioner.h"

namespace rabbet {

// What is alive while a segment runs.
struct Beside {
  Path path;  // The segments before it.
  const HostUse& host;
  int64_t outer_bytes = 0;  // At most, of the functions that it runs inside.
};

// Safe from many threads, none of which waits for another's plan.
class Compiler {
 public:
  // Pins name nodes of the `source`.
  explicit Compiler(const Options& options, const Source* source = nullptr);

  // For making one plan.
  Allowance allowance() const { return Allowance(limits_, file_bytes_); }

  // Appends to `outline` the pieces that compute `subgraph`. Keep the result until it is compiled.
  std::shared_ptr<const void> draft(Subgraph subgraph, Outline& outline);
  // It shares the pieces in which nothing varies with `like`, another segment of that outline.
  std::shared_ptr<Segment> compile(std::shared_ptr<const Outline> outline,
                                   const Valuation& valuation, const Beside& beside,
                                   const Segment* like = nullptr);

  // Pieces name theirs by its position here.
  const Backends& backends() const { return partitioner_.backends; }
  // The backend that holds a context's state: the one that runs everything, or else host code's.
  Backend& state_home() const;
  // In bytes, less those that are `reserved`; 0 if there is none.
  int64_t memory_limit() const;
  // A context's state, which it holds twice.
  int64_t state_bytes() const { return state_bytes_; }
  const std::set<std::shared_ptr<const File>>& files() const { return files_; }

  // The part of the memory limit that is set aside for a caller's tensors.
  std::atomic<int64_t> reserved = 0;

 private:
  PlanOptions planning_for(const Backend& backend) const;
  void add_piece(const Outline::Piece& piece, const Valuation& valuation, Segment& segment,
                 const Beside& beside);

  Partitioner partitioner_;

  Limits limits_;
  std::set<std::shared_ptr<const File>> files_;
  bool least_memory_;
  int64_t memory_limit_;
  int64_t file_bytes_ = 0, state_bytes_ = 0;
};

}  // namespace rabbet
