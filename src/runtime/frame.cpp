#include "runtime/frame.h"

#include <chrono>
#include <cstring>

#include "backend/memory_space.h"
#include "base/error.h"
#include "base/poll.h"
#include "base/watch.h"
#include "compile/footprint.h"
#include "compile/observed.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

using End = Outline::End;

auto appending_to(SegmentKey& key) {
  return [&key](int64_t number, bool /*varies*/, DType) { key.push_back(number); };
}

std::vector<Tensor> call(const Outline& outline, Host& host, std::span<const Tensor> operands) {
  try {
    return outline.function(host, operands);
  } catch (const Error& error) {
    if (outline.names.empty() || error.kind() == Error::Kind::cancelled) throw;
    fail(error.kind(), "node '{}': {}", outline.names[0], error.what());
  }
}

}  // namespace

Frame::Frame(Compiler& compiler, PlanCache& cache, Host& host)
    : compiler_(compiler), cache_(cache), host_(host), workspaces_(compiler.backends().size()) {}

std::span<const Type> Frame::start(const Function& function,
                                   std::span<const Tensor* const> inputs) {
  if (std::exchange(has_added_, false)) cache_.trim();  // After a run that failed.
  reached_ = timed_ = 0;
  host_use_.calls.clear();
  stores_.start_run();
  slots_.assign(inputs.begin(), inputs.end());
  homes_.assign(inputs.size(), SlotStores::kNone);
  sights_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) sights_.push_back({function.varying_axes(i)});
  in_stretch_ = !function.stretches().empty();
  if (in_stretch_) {
    function.check(inputs);
    take_stretches(function.stretches());
  } else {
    go_through(function, {});
  }
  if (std::exchange(has_added_, false)) cache_.trim();
  const Segment& last = *path_[reached_ - 1];
  return std::span(last.types).first(last.outline->operands.size());
}

void Frame::finish(std::span<const Tensor* const> results) {
  run_pieces(*path_[reached_ - 1], results);
}

void Frame::shed(bool all) {
  for (Held& held : workspaces_) held = {};
  if (all) {
    reached_ = 0;
    stores_.start_run();
  }
  path_.resize(reached_);
  stores_.shed();
}

void Frame::forget_path() {
  path_.clear();
  reached_ = 0;
}

void Frame::take_stretches(std::span<const Stretches::value_type> stretches) {
  table_.clear();
  for (size_t i = 0; i < slots_.size(); ++i) table_.push_back({slots_[i], sights_[i], homes_[i]});
  for (const auto& stretch : stretches) {
    slots_.clear();
    homes_.clear();
    sights_.clear();
    for (const int32_t place : stretch->inputs) {
      add_slot(*table_[place].tensor, table_[place].home);
      sights_.push_back(table_[place].sight);
    }
    if (stretch == stretches.back()) return go_through(*stretch, {});
    go_through(*stretch, stretch->readers);
    const Outline& pause = *path_[reached_ - 1]->outline;
    for (size_t i = 0; i < pause.operands.size(); ++i) {
      const Slot slot = pause.operands[i];
      const size_t place = stretch->outputs[i];
      if (place >= table_.size()) table_.resize(place + 1);
      table_[place] = {slots_[slot], pause.carried[i].sight, homes_[slot]};
      stores_.keep(homes_[slot], stretch->readers[i]);
    }
    stores_.end_stretch();
  }
}

void Frame::go_through(const Function& function, std::optional<std::span<const int32_t>> readers) {
  function_ = &function;
  own_first_ = reached_;
  key_.assign({-function.id});
  for (size_t i = 0; i < sights_.size(); ++i)
    for_each_number(*slots_[i], sights_[i], appending_to(key_));
  const End last = readers ? End::pause : End::results;
  while (reached_ == own_first_ || path_[reached_ - 1]->outline->end != last) {
    if (reached_ < path_.size() && keys_[reached_] == key_) {
      enter_again();
    } else if (std::shared_ptr<const Segment> found = find_segment()) {
      enter(std::move(found));
    } else {
      function.check(std::span(slots_).first(sights_.size()));
      const Budget::Scope planning(ledger != nullptr ? ledger->planning() : nullptr);
      lower_rest(function, sights_, readers, compiler_, *this);
    }
  }
}

Lineage Frame::lineage() const {
  const bool first = reached_ == own_first_;
  return {function_->id, in_stretch_, first ? -function_->id : path_[reached_ - 1]->outline->id};
}

std::shared_ptr<const Segment> Frame::find_segment() {
  const auto [like, exact] = cache_.find(key_, lineage(), valuation_);
  if (!like || exact) return like;
  cache_.end_trials();
  const Budget::Scope planning(ledger != nullptr ? ledger->planning() : nullptr);
  const auto allowance = compiler_.allowance();
  std::shared_ptr<Segment> segment;
  try {
    segment = compiler_.compile(like->outline, valuation_, beside(), like.get());
  } catch (const Error& error) {
    // Lowering meets the same fault, and names its node.
    if (error.kind() != Error::Kind::limit && error.kind() != Error::Kind::model) throw;
    return nullptr;
  }
  note_new(*segment);
  if (compiler_.memory_limit() == 0) cache_.keep_weights(*segment, lineage());
  // A device's segment costs more to make again.
  const bool on_device = std::ranges::any_of(compiler_.backends(), &Backend::has_own_memory);
  cache_.insert(key_, segment, lineage(), keeps_segments || on_device);
  return segment;
}

void Frame::note_new(Segment& segment) {
  has_added_ = true;
  if (in_stretch_) segment.updated.clear();  // It names the stretch's slots.
}

void Frame::advance(const std::shared_ptr<Segment>& segment, Outline& outline) {
  note_new(*segment);
  cache_.insert_lowered(key_, lineage(), segment, outline);
  enter(segment);
}

void Frame::enter(std::shared_ptr<const Segment> segment) {
  keys_.resize(std::max(keys_.size(), reached_ + 1));
  keys_[reached_].clear();
  // Later stretches may well meet their last segments again, so those stay.
  path_.resize(in_stretch_ ? std::max(path_.size(), reached_ + 1) : reached_ + 1);
  path_[reached_] = std::move(segment);
  keys_[reached_] = key_;
  enter_again();
}

void Frame::enter_again() {
  const Segment& segment = *path_[reached_++];
  const Outline& outline = *segment.outline;
  cache_.touch(segment);
  Frame* outermost = this;
  while (outermost->outer != nullptr) outermost = outermost->outer;
  if (outermost != this && outermost->measures) {
    for (const Piece& piece : segment.pieces) {
      piece.executable->for_each_weight(
          [&](const auto& weight) { outermost->host_use_.weights.insert(weight); });
    }
  }
  if (outline.end == End::results) return;
  const Budget::Scope running(ledger != nullptr ? ledger->running() : nullptr);
  run_pieces(segment, {});
  if (outline.end == End::pause) return;
  Dims& values = valuation_.values;
  values.resize(outline.formulas.first);
  values.insert(values.end(), segment.values.begin(), segment.values.end());
  key_.assign({segment.id});
  if (outline.end == End::need) {
    for_each_element(on_host(outline.operands[0]), 0, appending_to(key_));
  } else {
    run_call(outline);
  }
}

void Frame::run_pieces(const Segment& segment, std::span<const Tensor* const> results) {
  for (const Tensor& preset : segment.presets) add_slot(preset);
  for (const Tensor* result : results) add_slot(*result);
  for (size_t i = results.size(); i < segment.types.size(); ++i) add_result_slot(segment);
  for (const Piece& piece : segment.pieces) run_piece(piece);
}

// A tensor that the backend does not reach goes by way of host memory.
void Frame::run_piece(const Piece& piece) {
  check_watch();
  const Backend& backend = *compiler_.backends()[piece.backend];
  arguments_.clear();
  for (const Slot slot : piece.inputs) {
    arguments_.push_back(backend.reaches(*slots_[slot]) ? slots_[slot] : &on_host(slot));
  }
  for (const Slot slot : piece.outputs) {
    arguments_.push_back(backend.reaches(*slots_[slot]) ? slots_[slot] : &stand_in(slot));
  }
  Workspace& space = workspace(piece);
  // A device is given its steps ahead, so it cannot stop short of those that replace inputs.
  if (backend.has_own_memory() && !piece.plan->replaced.empty()) lift_watches();
  // The workspace's charge covers what the plain evaluator allocates.
  const Budget::Scope planned(nullptr);
  const auto inputs = std::span(arguments_).first(piece.inputs.size());
  const auto outputs = std::span(arguments_).last(piece.outputs.size());
  piece.executable->run(space, {inputs, outputs, host_, next_timers(piece.plan->steps.size())});
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor* const wanted = slots_[piece.outputs[i]];
    if (outputs[i] != wanted) copy_tensor(*outputs[i], *wanted);
  }
}

Workspace& Frame::workspace(const Piece& piece) {
  Held& held = workspaces_[piece.backend];
  if (ledger != nullptr && held.charge.bytes() < piece.working_bytes) {
    held = {};
    held.charge = charge(piece.working_bytes);
  }
  if (!held.workspace) held.workspace = compiler_.backends()[piece.backend]->workspace(lent);
  return *held.workspace;
}

void Frame::run_call(const Outline& outline) {
  const auto begin = std::chrono::steady_clock::now();
  std::vector<Tensor> operands;
  operands.reserve(outline.operands.size());
  for (const Slot slot : outline.operands) operands.push_back(on_host(slot));
  if (measures) {
    ledger->owner().shed();
    ledger->restart_peak();
  }
  const int64_t before = measures ? ledger->run_bytes() : 0;
  HostUse::Each use;
  for (Tensor& result : call(outline, host_, operands)) {
    for_each_number(result, {}, appending_to(key_));
    use.result_bytes += static_cast<int64_t>(result.bytes());
    const SlotStores::Id id = stores_.take();
    TensorStore& home = stores_[id];
    home = {};
    home.tensor = std::move(result);
    add_slot(home.tensor, id);
  }
  if (measures) {
    const int64_t peak = ledger->peak_bytes() - before;
    ledger->owner().shed();
    // A result may have room to spare.
    use.result_bytes = std::max(use.result_bytes, ledger->run_bytes() - before);
    use.working_bytes = std::max<int64_t>(peak - use.result_bytes, 0);
  }
  host_use_.calls.push_back(use);
  for (double& timer : next_timers(1)) {
    timer += std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
  }
}

void Frame::add_slot(const Tensor& tensor, SlotStores::Id home) {
  slots_.push_back(&tensor);
  homes_.push_back(home);
}

void Frame::add_result_slot(const Segment& segment) {
  const auto slot = static_cast<Slot>(slots_.size());
  const Outline& outline = *segment.outline;
  const Type& type = segment.types[slot - outline.first_slot];
  const SlotStores::Id id = stores_.take();
  TensorStore& held = stores_[id];
  if (ledger != nullptr && held.charge.bytes() != type.bytes()) {
    held = {};
    held.charge = charge(type.bytes());
  }
  const auto home = outline.resident.find(slot);
  const bool on_host = home == outline.resident.end();
  add_slot(on_host ? held.fit(type.dtype, type.shape)
                   : held.fit(type, *compiler_.backends()[home->second]),
           id);
}

const Tensor& Frame::stand_in(Slot slot) {
  return stand_ins_[slot].fit(slots_[slot]->dtype(), slots_[slot]->shape());
}

const Tensor& Frame::on_host(Slot slot) {
  const Tensor& tensor = *slots_[slot];
  if (!tensor.device()) return tensor;
  const Tensor& copy = stand_in(slot);
  copy_tensor(tensor, copy);
  return copy;
}

// Their workspaces can be shed, and their weights may be this function's too.
int64_t Frame::outer_bytes() const {
  if (outer == nullptr || ledger == nullptr) return 0;
  int64_t bytes = ledger->run_bytes();
  for (const Frame* frame = this; frame != nullptr; frame = frame->outer) {
    for (const Held& held : frame->workspaces_) bytes -= held.charge.bytes();
    if (frame != this) bytes += footprint_of(frame->path(), compiler_).weight_bytes;
  }
  return bytes;
}

std::span<double> Frame::next_timers(size_t count) {
  if (!seconds) return {};
  timed_ += count;
  seconds->resize(std::max(seconds->size(), timed_));
  return std::span(*seconds).subspan(timed_ - count, count);
}

}  // namespace rabbet
