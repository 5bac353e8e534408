#include "ops/turns.h"

#include <algorithm>
#include <array>

#include "base/allowance.h"
#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

bool has_type(const Tensor& tensor, const Type& type) {
  return tensor && tensor.dtype() == type.dtype && tensor.shape() == type.shape;
}

// The shape's memory passes to the new tensor, so this allocates nothing.
void point_at(Tensor& view, void* data) {
  view = Tensor(view.dtype(), std::move(const_cast<Shape&>(view.shape())), data);
}

const Tensor& point_at(Tensor& view, const Type& type, void* data) {
  if (has_type(view, type)) {
    point_at(view, data);
  } else {
    view = Tensor(type.dtype, type.shape, data);
  }
  return view;
}

// Memory for one tensor after another.
class TurnBuffer {
 public:
  explicit TurnBuffer(Host& host) : host_(&host) {}

  const Tensor& fit(const Type& type) {
    if (has_type(tensor, type)) return tensor;
    tensor = {};
    if (!has_room(type)) {
      memory_.reset();
      // What has grown once tends to grow in every turn.
      room_ = std::max(type.bytes(), room_ + room_ / 2);
      memory_ = host_->allocate(room_);
    }
    return tensor = Tensor(type.dtype, type.shape, memory_.get(), memory_);
  }

  bool has_room(const Type& type) const { return memory_ && type.bytes() <= room_; }
  // The next block is to be larger than the other's.
  void outgrow(const TurnBuffer& other) {
    memory_.reset();
    tensor = {};
    room_ = std::max(room_, other.room_);
  }

  Tensor tensor;

 private:
  Host* host_;

  std::shared_ptr<std::byte> memory_;
  int64_t room_ = 0;
};

// A window is read where it lies if it is all in one piece.
class WindowCutter {
 public:
  WindowCutter(Host& host, const Tensor& source, int64_t axis)
      : source_(&source),
        axis_(axis),
        around_(source.shape(), axis),
        type_(type_of(source)),
        buffer_(host) {}

  const Tensor& cut(int64_t first, int64_t extent) {
    type_.shape[axis_] = extent;
    const int64_t row = around_.inner * static_cast<int64_t>(size_of(type_.dtype));
    auto* const from = static_cast<std::byte*>(source_->data()) + first * row;
    if (around_.outer == 1) return point_at(buffer_.tensor, type_, from);
    auto* const to = static_cast<std::byte*>(buffer_.fit(type_).data());
    Pace pace;
    for (int64_t line = 0; line < around_.outer; ++line, pace(extent * row))
      copy_bytes(to + line * extent * row, from + line * around_.extent * row, extent * row);
    return buffer_.tensor;
  }

 private:
  const Tensor* source_;
  int64_t axis_;
  Around around_;
  Type type_;
  TurnBuffer buffer_;
};

// The layers of one output: a tensor for each run of layers of one type.
class LayerStack {
 public:
  LayerStack(Host& host, bool may_end_early, const Limits& limits)
      : host_(&host), may_end_early_(may_end_early), limits_(&limits) {}

  // The place for more layers, which the first axis of `layers` counts. `turns` includes this one.
  std::byte* extend(const Type& layers, int64_t turns) {
    const Shape& shape = layers.shape;
    if (!memory_ || layers.dtype != run_.dtype ||
        !std::equal(shape.begin() + 1, shape.end(), run_.shape.begin() + 1, run_.shape.end()))
      start_run(layers);
    const int64_t size = run_.shape[0];
    if (size + shape[0] > room_) grow(shape[0], turns);
    run_.shape[0] += shape[0];
    return memory_.get() + size * layer_bytes_;
  }

  std::vector<Tensor> finish() {
    end_run();
    return std::move(runs_);
  }

 private:
  void end_run() {
    if (!memory_) return;
    runs_.emplace_back(run_.dtype, run_.shape, memory_.get(), memory_);
    ended_bytes_ += run_.bytes();
    memory_.reset();
  }

  void start_run(const Type& layers) {
    end_run();
    const Allowance allowance(*limits_);
    foresee_nodes(std::ssize(runs_));  // Each will be an input of the plan that follows.
    run_ = layers;
    layer_bytes_ = layers.bytes() / layers.shape[0];
    run_.shape[0] = room_ = 0;
  }

  // The room doubles toward that for all the turns, so a loop that takes them wastes none.
  void grow(int64_t more, int64_t turns) {
    const int64_t size = run_.shape[0], needed = size + more;
    check_tensor_bytes(ended_bytes_ + needed * layer_bytes_, "a loop's stacked output", *limits_);
    const int64_t most = limits_->tensor_bytes / std::max<int64_t>(layer_bytes_, 1);
    int64_t room = std::max(needed, size + std::min(turns, (most - size) / more) * more);
    while ((may_end_early_ || !runs_.empty()) && room > needed && room - room / 2 >= needed)
      room -= room / 2;
    // The host would also keep the blocks that are outgrown.
    const bool is_last = !may_end_early_ && runs_.empty();
    const int64_t bytes = room * layer_bytes_;
    const auto larger = is_last ? host_->allocate(bytes) : allocate_charged(bytes);
    copy_bytes(larger.get(), memory_.get(), size * layer_bytes_);
    memory_ = larger;
    room_ = room;
  }

  Host* host_;
  bool may_end_early_;
  const Limits* limits_;
  std::vector<Tensor> runs_;  // Those that have ended.
  int64_t ended_bytes_ = 0;
  Type run_;
  int64_t layer_bytes_ = 0, room_ = 0;
  std::shared_ptr<std::byte> memory_;
};

// A carried tensor has the same position among a turn's inputs and among its results.
class Turns {
 public:
  Turns(Host& host, const TurnLayout& layout, const Limits& limits,
        std::span<const Tensor> operands)
      : limits_(limits),
        most_(operands[0].as<int64_t>()[0]),
        go_(operands[1].as<uint8_t>()[0]),
        first_carried_(operands.subspan(2, layout.carried)),
        scanned_(operands.subspan(2 + layout.carried, layout.scanned)),
        buffers_(layout.carried, {TurnBuffer(host), TurnBuffer(host)}),
        stacks_(layout.stacks, LayerStack(host, layout.may_end_early, limits)) {
    inputs_.push_back(&number_view_);
    for (const Tensor& operand : operands.subspan(2)) inputs_.push_back(&operand);
    layers_.reserve(scanned_.size());
    for (const Tensor& x : scanned_) {
      layers_.emplace_back(x.dtype(), Shape(x.shape().begin() + 1, x.shape().end()), x.data());
      inputs_[layout.carried + layers_.size()] = &layers_.back();
    }
    if (layout.windows.empty()) return;
    bound_inputs_ = inputs_;
    for (const auto [input, axis] : layout.windows)
      cutters_.emplace_back(host, *inputs_[input], axis);
    for (const size_t input : layout.unread) inputs_[input] = &absent_;
    inputs_.resize(inputs_.size() + cutters_.size());
    while (bounds_.size() < 2 * cutters_.size()) bounds_.emplace_back(DType::i64, Shape());
    for (const Tensor& bound : bounds_) bound_results_.push_back(&bound);
  }

  void take(Host& host, const Function& turn, const Function* bounds) {
    const Host::Placer placer = [this](auto types, auto updated) { return place(types, updated); };
    for (; number_ < most_ && go_ != 0; ++number_) {
      for (size_t i = 0; i < layers_.size(); ++i) {
        point_at(layers_[i],
                 static_cast<std::byte*>(scanned_[i].data()) + number_ * layers_[i].bytes());
      }
      if (!cutters_.empty()) cut_windows(host, *bounds);
      host.run(turn, inputs_, placer);
      for (size_t i = 1; i <= buffers_.size(); ++i) {
        if (results_[i] != &blank_) inputs_[i] = results_[i];
      }
      for (; !grown_.empty(); grown_.pop_back()) {
        const auto& [i, buffer, type] = grown_.back();
        inputs_[i] = &buffer->fit(type);
      }
    }
  }

  std::vector<Tensor> finish() {
    std::vector<Tensor> results;
    for (size_t i = 1; i <= buffers_.size(); ++i)
      results.push_back(is_operand(i) ? blank_ : *inputs_[i]);
    for (LayerStack& stack : stacks_) {
      for (Tensor& run : stack.finish()) results.push_back(std::move(run));
      results.push_back(blank_);
    }
    return results;
  }

 private:
  bool is_operand(size_t i) const { return inputs_[i] == &first_carried_[i - 1]; }

  void cut_windows(Host& host, const Function& bounds) {
    std::copy_n(inputs_.begin(), 1 + buffers_.size(), bound_inputs_.begin());
    host.run(bounds, bound_inputs_, [this](auto, auto) { return Host::Tensors(bound_results_); });
    const auto bound = [&](size_t i) { return bounds_[i].as<int64_t>()[0]; };
    for (size_t i = 0; i < cutters_.size(); ++i)
      inputs_[bound_inputs_.size() + i] = &cutters_[i].cut(bound(2 * i), bound(2 * i + 1));
  }

  Host::Tensors place(std::span<const Type> types, std::span<const int32_t> updated) {
    results_.resize(types.size());
    if (views_.size() < types.size()) views_.resize(types.size());
    LayerStack* stack = stacks_.data();
    for (size_t i = 0; i < types.size(); ++i) {
      if (i > buffers_.size() && stack == stacks_.data() + stacks_.size()) {
        const size_t carried = i + 1 + buffers_.size() - types.size();
        results_[i] = has_type(blank_, types[i])
                          ? &blank_
                          : &point_at(views_[i], types[i], append(carried, types[i]));
      } else if (has_type(blank_, types[i])) {
        results_[i] = &blank_;
        if (i > buffers_.size()) ++stack;
      } else if (i == 0) {
        results_[i] = &go_view_;
      } else if (i <= buffers_.size()) {
        const bool in_place = i < updated.size() && std::cmp_equal(updated[i], i);
        results_[i] = &place_carried(i, types[i], in_place);
      } else {
        results_[i] = &point_at(views_[i], types[i], stack->extend(types[i], most_ - number_));
      }
    }
    return results_;
  }

  // The place for `more` after a carried tensor, which moves only if its buffer is full.
  std::byte* append(size_t i, const Type& more) {
    const Tensor& old = *inputs_[i];
    Type whole = type_of(old);
    whole.shape[whole.shape.size() - more.shape.size()] += more.shape[0];
    check_tensor_bytes(whole.bytes(), "a loop's carried tensor", limits_);
    auto& [one, other] = buffers_[i - 1];
    TurnBuffer* home = &old == &one.tensor ? &one : &other;
    if (is_operand(i) || !home->has_room(whole)) {
      TurnBuffer* const fresh = home == &one ? &other : &one;
      fresh->outgrow(*home);
      copy_bytes(fresh->fit(whole).data(), old.data(), old.bytes());
      home = fresh;
    }
    grown_.push_back({i, home, std::move(whole)});
    return static_cast<std::byte*>(home->tensor.data()) + old.bytes();
  }

  // Otherwise than in place, two buffers take turns.
  const Tensor& place_carried(size_t i, const Type& type, bool in_place) {
    if (in_place && !is_operand(i) && has_type(*inputs_[i], type)) return *inputs_[i];
    auto& [one, other] = buffers_[i - 1];
    return (inputs_[i] == &one.tensor ? other : one).fit(type);
  }

  struct Grown {
    size_t position;
    TurnBuffer* buffer;
    Type type;
  };

  const Limits& limits_;
  std::vector<Grown> grown_;  // In this turn, which still reads them as they were.
  int64_t most_, number_ = 0;
  uint8_t go_;
  const Tensor number_view_{DType::i64, {}, &number_}, go_view_{DType::boolean, {}, &go_};
  const Tensor blank_{DType::boolean, Shape(kBlankRank)}, absent_;
  std::span<const Tensor> first_carried_, scanned_;
  std::vector<std::array<TurnBuffer, 2>> buffers_;
  std::vector<LayerStack> stacks_;
  std::vector<Tensor> layers_, views_;  // Into the scanned operands, and into the stacks.
  std::vector<const Tensor*> inputs_, results_;
  std::vector<WindowCutter> cutters_;
  std::vector<Tensor> bounds_;
  std::vector<const Tensor*> bound_inputs_, bound_results_;
};

}  // namespace

std::vector<Tensor> take_turns(Host& host, const Function& turn, const TurnLayout& layout,
                               const Limits& limits, std::span<const Tensor> operands) {
  Turns turns(host, layout, limits, operands);
  turns.take(host, turn, layout.bounds);
  return turns.finish();
}

}  // namespace rabbet
