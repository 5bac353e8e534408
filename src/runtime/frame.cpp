#include "runtime/frame.h"

#include <chrono>
#include <cstring>

#include "backend/memory_space.h"
#include "base/watch.h"
#include "compile/footprint.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

void append_type(SegmentKey& key, const Tensor& tensor) {
  const auto rank = static_cast<int64_t>(tensor.shape().size());
  key.push_back(tensor ? rank << 8 | static_cast<int64_t>(tensor.dtype()) : -1);
  for (const int64_t extent : tensor.shape()) key.push_back(extent);
}

void append_elements(SegmentKey& key, const Tensor& tensor) {
  if (tensor.size() == 0) return;
  const size_t start = key.size();
  key.resize(start + (tensor.bytes() + sizeof(int64_t) - 1) / sizeof(int64_t));
  std::memcpy(&key[start], tensor.data(), tensor.bytes());
}

}  // namespace

Frame::Frame(Compiler& compiler, PlanCache& cache, Host& host)
    : compiler_(compiler), cache_(cache), host_(host), workspaces_(compiler.backends().size()) {}

std::span<const Type> Frame::start(const Function& function,
                                   std::span<const Tensor* const> inputs) {
  reached_ = timed_ = 0;
  host_use_.calls.clear();
  slots_.assign(inputs.begin(), inputs.end());
  key_.assign({0, function.id});
  for (const Tensor* input : inputs) append_type(key_, *input);

  while (reached_ == 0 || path_[reached_ - 1]->end != Segment::End::results) {
    if (reached_ < path_.size() && path_[reached_]->key == key_) {
      enter_again();
    } else if (auto found = cache_.find(key_)) {
      enter(std::move(found));
    } else {
      const Budget::Scope planning(ledger != nullptr ? ledger->planning() : nullptr);
      lower_rest(function, inputs.size(), compiler_, *this);
    }
  }
  const Segment& last = *path_[reached_ - 1];
  return std::span(last.types).first(last.operands.size());
}

void Frame::finish(std::span<const Tensor* const> results) {
  run_pieces(*path_[reached_ - 1], results);
}

void Frame::shed(bool all) {
  for (Held& held : workspaces_) held = {};
  if (all) reached_ = 0;
  path_.resize(reached_);
  for (size_t slot = all ? 0 : slots_.size(); slot < stores_.size(); ++slot) stores_[slot] = {};
}

void Frame::forget_path() {
  path_.clear();
  reached_ = 0;
}

void Frame::advance(const std::shared_ptr<Segment>& segment) {
  segment->key = key_;
  cache_.insert(segment);
  enter(segment);
}

void Frame::enter(std::shared_ptr<const Segment> segment) {
  path_.resize(reached_);
  path_.push_back(std::move(segment));
  enter_again();
}

void Frame::enter_again() {
  const Segment& segment = *path_[reached_++];
  cache_.touch(segment);
  Frame* outermost = this;
  while (outermost->outer != nullptr) outermost = outermost->outer;
  if (outermost != this && outermost->measures) {
    for (const Piece& piece : segment.pieces) {
      const Description description = piece.executable->describe();
      outermost->host_use_.weights.insert(description.weights.begin(), description.weights.end());
    }
  }
  if (segment.end == Segment::End::results) return;
  const Budget::Scope running(ledger != nullptr ? ledger->running() : nullptr);
  run_pieces(segment, {});
  key_.assign({segment.id});
  if (segment.end == Segment::End::need) {
    append_elements(key_, on_host(segment.operands[0]));
  } else {
    run_call(segment);
  }
}

void Frame::run_pieces(const Segment& segment, std::span<const Tensor* const> results) {
  slots_.insert(slots_.end(), results.begin(), results.end());
  for (size_t i = results.size(); i < segment.types.size(); ++i) {
    slots_.push_back(&fit(segment, static_cast<Slot>(slots_.size())));
  }
  for (const Tensor& constant : segment.constants) slots_.push_back(&constant);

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

void Frame::run_call(const Segment& segment) {
  const auto begin = std::chrono::steady_clock::now();
  std::vector<Tensor> operands;
  operands.reserve(segment.operands.size());
  for (const Slot slot : segment.operands) operands.push_back(on_host(slot));
  if (measures) {
    ledger->owner().shed();
    ledger->restart_peak();
  }
  const int64_t before = measures ? ledger->run_bytes() : 0;
  HostUse::Each use;
  for (Tensor& result : segment.function(host_, operands)) {
    append_type(key_, result);
    use.result_bytes += static_cast<int64_t>(result.bytes());
    TensorStore& home = store(static_cast<Slot>(slots_.size()));
    home = {};
    home.tensor = std::move(result);
    slots_.push_back(&home.tensor);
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

const Tensor& Frame::fit(const Segment& segment, Slot slot) {
  const Type& type = segment.types[slot - segment.first_slot];
  TensorStore& held = store(slot);
  if (ledger != nullptr && held.charge.bytes() != type.bytes()) {
    held = {};
    held.charge = charge(type.bytes());
  }
  const auto home = segment.resident.find(slot);
  if (home == segment.resident.end()) return held.fit(type.dtype, type.shape);
  return held.fit(type, *compiler_.backends()[home->second]);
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

TensorStore& Frame::store(Slot slot) {
  if (static_cast<size_t>(slot) >= stores_.size()) stores_.resize(slot + 1);
  return stores_[slot];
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
