#include "runtime/frame.h"

#include <chrono>
#include <cstring>

#include "backend/gpu/gpu.h"
#include "backend/host_workspace.h"
#include "base/watch.h"
#include "runtime/lowering.h"

namespace rabbet {
namespace {

void append_type(Key& key, const Tensor& tensor) {
  const auto rank = static_cast<int64_t>(tensor.shape().size());
  key.push_back(tensor ? rank << 8 | static_cast<int64_t>(tensor.dtype()) : -1);
  for (const int64_t extent : tensor.shape()) key.push_back(extent);
}

void append_elements(Key& key, const Tensor& tensor) {
  if (tensor.size() == 0) return;
  const size_t start = key.size();
  key.resize(start + (tensor.bytes() + sizeof(int64_t) - 1) / sizeof(int64_t));
  std::memcpy(&key[start], tensor.data(), tensor.bytes());
}

}  // namespace

Frame::Frame(Compiler& compiler, PlanCache& cache, Host& host)
    : compiler_(compiler), cache_(cache), host_(host), workspaces_(compiler.engines().size()) {}

std::span<const Type> Frame::start(const Function& function,
                                   std::span<const Tensor* const> inputs) {
  reached_ = timed_ = 0;
  slots_.assign(inputs.begin(), inputs.end());
  key_.assign({0, reinterpret_cast<intptr_t>(&function)});
  for (const Tensor* input : inputs) append_type(key_, *input);

  while (reached_ == 0 || path_[reached_ - 1]->end != Segment::End::results) {
    if (reached_ < path_.size() && path_[reached_]->key == key_) {
      enter_again();
    } else if (auto found = cache_.find(key_)) {
      enter(std::move(found));
    } else {
      const auto allowance = compiler_.allowance();
      Lowering(*this).run(function, inputs);
    }
  }
  const Segment& last = *path_[reached_ - 1];
  return std::span(last.types).first(last.operands.size());
}

void Frame::finish(std::span<const Tensor* const> results) {
  run_pieces(*path_[reached_ - 1], results);
}

void Frame::enter(std::shared_ptr<const Segment> segment) {
  path_.resize(reached_);
  path_.push_back(std::move(segment));
  enter_again();
}

void Frame::enter_again() {
  const Segment& segment = *path_[reached_++];
  cache_.touch(segment);
  if (segment.end == Segment::End::results) return;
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

  for (const Piece& piece : segment.pieces) {
    check_watch();
    const Engine& engine = compiler_.engines()[piece.backend];
    arguments_.clear();
    for (const Slot slot : piece.inputs) {
      arguments_.push_back(engine.on_host ? &on_host(slot) : slots_[slot]);
    }
    for (const Slot slot : piece.outputs) {
      arguments_.push_back(engine.on_host ? &host_side(slot) : slots_[slot]);
    }
    auto& workspace = workspaces_[piece.backend];
    if (!workspace) workspace = engine.backend->workspace();
    if (arena && engine.on_host) static_cast<HostWorkspace&>(*workspace).borrow(*arena);
    const std::span arguments(arguments_);
    piece.executable->run(
        *workspace, {arguments.first(piece.inputs.size()), arguments.last(piece.outputs.size()),
                     host_, next_timers(piece.plan->steps.size())});
    for (const Slot slot : piece.outputs) {
      if (engine.on_host && slots_[slot]->device()) transfer(host_side(slot), *slots_[slot]);
    }
  }
}

void Frame::run_call(const Segment& segment) {
  const auto begin = std::chrono::steady_clock::now();
  std::vector<Tensor> operands;
  operands.reserve(segment.operands.size());
  for (const Slot slot : segment.operands) operands.push_back(on_host(slot));
  for (Tensor& result : segment.function(host_, operands)) {
    append_type(key_, result);
    slots_.push_back(&(cell(static_cast<Slot>(slots_.size())).tensor = std::move(result)));
  }
  for (double& timer : next_timers(1)) {
    timer += std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
  }
}

const Tensor& Frame::fit(const Segment& segment, Slot slot) {
  const Type& type = segment.types[slot - segment.first_slot];
  const auto home = segment.resident.find(slot);
  if (home == segment.resident.end()) return cell(slot).fit(type.dtype, type.shape);
  Tensor& tensor = resident_[*home];
  if (!tensor || tensor.dtype() != type.dtype || tensor.shape() != type.shape) {
    tensor = {};
    tensor = allocate_on_gpu(compiler_.engines()[home->second].planning.backend, type);
  }
  return tensor;
}

const Tensor& Frame::host_side(Slot slot) {
  const Tensor& tensor = *slots_[slot];
  return tensor.device() ? stand_ins_[slot].fit(tensor.dtype(), tensor.shape()) : tensor;
}

const Tensor& Frame::on_host(Slot slot) {
  const Tensor& host = host_side(slot);
  if (slots_[slot]->device()) transfer(*slots_[slot], host);
  return host;
}

Cell& Frame::cell(Slot slot) {
  if (static_cast<size_t>(slot) >= cells_.size()) cells_.resize(slot + 1);
  return cells_[slot];
}

std::span<double> Frame::next_timers(size_t count) {
  if (!seconds) return {};
  timed_ += count;
  seconds->resize(std::max(seconds->size(), timed_));
  return std::span(*seconds).subspan(timed_ - count, count);
}

}  // namespace rabbet
