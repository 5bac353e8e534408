#pragma once

#include "compile/lowering.h"
#include "runtime/ledger.h"
#include "runtime/slot_stores.h"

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
  // If set, the shapes that it meets are expected again.
  bool keeps_segments = false;
  // If set, each step's time is added here, and after a segment's steps that of its call.
  std::vector<double>* seconds = nullptr;
  // If set before the first run, the backends that can do so work in it, one after another.
  LentBlock lent;

 private:
  Path own_path() const override { return path().subspan(own_first_); }
  std::span<const Tensor* const> slots() const override { return slots_; }
  const Tensor& on_host(Slot slot) override;
  Beside beside() const override { return {path(), host_use_, outer_bytes()}; }
  void advance(const std::shared_ptr<Segment>& segment, Outline& outline) override;

  void take_stretches(std::span<const Stretches::value_type> stretches);
  // Up to the function's last segment, given its inputs in `slots_` and `sights_`. That is a pause
  // if there are `readers`, and has then been run.
  void go_through(const Function& function, std::optional<std::span<const int32_t>> readers);
  // The next segment, from the cache or from an outline there; null if it must be lowered.
  std::shared_ptr<const Segment> find_segment();
  Lineage lineage() const;
  void note_new(Segment& segment);
  // Unless it gives the results, runs the segment and leaves in `key_` what must follow it.
  void enter(std::shared_ptr<const Segment> segment);
  void enter_again();
  void run_pieces(const Segment& segment, std::span<const Tensor* const> results);
  void run_piece(const Piece& piece);
  void run_call(const Outline& outline);
  Workspace& workspace(const Piece& piece);
  void add_slot(const Tensor& tensor, SlotStores::Id home = SlotStores::kNone);
  void add_result_slot(const Segment& segment);
  // In host memory, and of the type of the slot's tensor.
  const Tensor& stand_in(Slot slot);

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
  std::vector<SegmentKey> keys_;  // By which they were found.
  size_t reached_ = 0, timed_ = 0;
  SegmentKey key_;
  bool has_added_ = false;  // To the cache, since that was last trimmed.

  // Of the function, or the stretch, that is running.
  const Function* function_ = nullptr;
  bool in_stretch_ = false;
  size_t own_first_ = 0;  // In `path_`.
  Valuation valuation_;
  std::vector<Sight> sights_;  // Of its inputs.
  std::vector<const Tensor*> slots_, arguments_;
  std::vector<SlotStores::Id> homes_;  // One a slot.
  SlotStores stores_;
  // What stretches hand on.
  struct Passed {
    const Tensor* tensor;
    Sight sight;
    SlotStores::Id home;
  };
  std::vector<Passed> table_;
  std::unordered_map<Slot, TensorStore> stand_ins_;
};

}  // namespace rabbet
