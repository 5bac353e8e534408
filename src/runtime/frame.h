#pragma once

#include <deque>

#include "compile/lowering.h"
#include "runtime/ledger.h"
#include "runtime/tensor_store.h"

namespace rabbet {

// Runs one function at a time, segment by segment. Its memory stays from run to run.
class Frame final : private RunSoFar {
 public:
  Frame(Compiler& compiler, PlanCache& cache, Host& host);

  // Runs all but the last segment, and gives the types of the results. The inputs, of which any may
  // be no tensor, must stay until `finish` returns.
  std::span<const Type> start(const Function& function, std::span<const Tensor* const> inputs);
  void finish(std::span<const Tensor* const> results);

  // The segments that this run has reached.
  Path path() const override { return {path_.data(), reached_}; }

  const HostUse& host_use() const { return host_use_; }

  // Lets go of what the run does not need at present, or with `all`, of everything.
  void shed(bool all);
  // Keeps no plan alive until the next run.
  void forget_path();

  // If set, it is told of all memory before that is taken.
  Ledger* ledger = nullptr;
  // The frame of the function that this one's runs inside, if any.
  Frame* outer = nullptr;
  // If set on the outermost frame, `host_use` is whole; otherwise it has only the results' sizes.
  bool measures = false;
  // If set, each step's time is added here, and after a segment's steps that of its call.
  std::vector<double>* seconds = nullptr;
  // If set before the first run, the backends that can do so work in it, one after another.
  LentBlock lent;

 private:
  std::span<const Tensor* const> slots() const override { return slots_; }
  const Tensor& on_host(Slot slot) override;
  Beside beside() const override { return {path(), host_use_, outer_bytes()}; }
  void advance(const std::shared_ptr<Segment>& segment) override;

  // Unless it is the last, runs the segment and leaves in `key_` what must follow it.
  void enter(std::shared_ptr<const Segment> segment);
  void enter_again();
  void run_pieces(const Segment& segment, std::span<const Tensor* const> results);
  void run_piece(const Piece& piece);
  void run_call(const Segment& segment);
  Workspace& workspace(const Piece& piece);
  const Tensor& fit(const Segment& segment, Slot slot);
  // In host memory, and of the type of the slot's tensor.
  const Tensor& stand_in(Slot slot);
  TensorStore& store(Slot slot);
  int64_t outer_bytes() const;
  std::span<double> next_timers(size_t count);

  Compiler& compiler_;
  PlanCache& cache_;
  Host& host_;
  struct Held {
    std::unique_ptr<Workspace> workspace;
    Charge charge;
  };
  std::vector<Held> workspaces_;  // One a backend, made when first wanted.
  HostUse host_use_;

  // Past `reached_` lie the last run's segments: meeting them again takes no lock.
  std::vector<std::shared_ptr<const Segment>> path_;
  size_t reached_ = 0, timed_ = 0;
  SegmentKey key_;
  std::vector<const Tensor*> slots_, arguments_;
  std::deque<TensorStore> stores_;
  std::unordered_map<Slot, TensorStore> stand_ins_;
};

}  // namespace rabbet
