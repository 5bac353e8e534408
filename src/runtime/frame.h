#pragma once

#include "runtime/cell.h"
#include "runtime/compiler.h"
#include "runtime/plan_cache.h"

namespace rabbet {

// Runs one function at a time, segment by segment. Its memory stays from run to run.
class Frame {
 public:
  Frame(Compiler& compiler, PlanCache& cache, Host& host);

  // Runs all but the last segment, and gives the types of the results. The inputs, of which any may
  // be no tensor, must stay until `finish` returns.
  std::span<const Type> start(const Function& function, std::span<const Tensor* const> inputs);
  void finish(std::span<const Tensor* const> results);

  // The segments that this run has reached.
  Path path() const { return {path_.data(), reached_}; }

  // If set, each step's time is added here, and after a segment's steps that of its call.
  std::vector<double>* seconds = nullptr;
  // If set before the first run, the backends on the host work in this memory, one after another.
  std::optional<std::span<std::byte>> arena;

 private:
  friend class Lowering;

  // Unless it is the last, runs the segment and leaves in `key_` what must follow it.
  void enter(std::shared_ptr<const Segment> segment);
  void enter_again();
  void run_pieces(const Segment& segment, std::span<const Tensor* const> results);
  void run_call(const Segment& segment);
  const Tensor& fit(const Segment& segment, Slot slot);
  // The slot's tensor, or if that lies on a device a stand-in, which `on_host` also fills.
  const Tensor& host_side(Slot slot);
  const Tensor& on_host(Slot slot);
  Cell& cell(Slot slot);
  std::span<double> next_timers(size_t count);

  Compiler& compiler_;
  PlanCache& cache_;
  Host& host_;
  std::vector<std::unique_ptr<Workspace>> workspaces_;  // One an engine, made when first wanted.

  // Past `reached_` lie the last run's segments: meeting them again takes no lock.
  std::vector<std::shared_ptr<const Segment>> path_;
  size_t reached_ = 0, timed_ = 0;
  Key key_;
  std::vector<const Tensor*> slots_, arguments_;
  std::deque<Cell> cells_;
  std::unordered_map<Slot, Cell> stand_ins_;
  std::map<std::pair<Slot, size_t>, Tensor> resident_;
};

}  // namespace rabbet
