#pragma once

#include "runtime/ledger.h"
#include "runtime/tensor_store.h"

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
  // If set before the first run, the backends on the host work in this memory, one after another.
  std::optional<std::span<std::byte>> arena;

 private:
  friend class Lowering;

  // Unless it is the last, runs the segment and leaves in `key_` what must follow it.
  void enter(std::shared_ptr<const Segment> segment);
  void enter_again();
  void run_pieces(const Segment& segment, std::span<const Tensor* const> results);
  void run_call(const Segment& segment);
  Workspace& workspace(const Piece& piece);
  const Tensor& fit(const Segment& segment, Slot slot);
  // The slot's tensor, or if that lies on a device a stand-in, which `on_host` also fills.
  const Tensor& host_side(Slot slot);
  const Tensor& on_host(Slot slot);
  Cell& cell(Slot slot);
  int64_t outer_bytes() const;
  std::span<double> next_timers(size_t count);

  Compiler& compiler_;
  PlanCache& cache_;
  Host& host_;
  struct Space {
    std::unique_ptr<Workspace> workspace;
    Charge charge;
  };
  std::vector<Space> spaces_;  // One an engine, made when first wanted.
  HostUse host_use_;

  // Past `reached_` lie the last run's segments: meeting them again takes no lock.
  std::vector<std::shared_ptr<const Segment>> path_;
  size_t reached_ = 0, timed_ = 0;
  Key key_;
  std::vector<const Tensor*> slots_, arguments_;
  std::deque<Cell> cells_;
  std::unordered_map<Slot, Cell> stand_ins_;
};

}  // namespace rabbet
