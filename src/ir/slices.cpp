#include "ir/slices.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/file.h"
#include "ir/blocks.h"
#include "ir/narrow.h"

namespace rabbet {
namespace {

Constant sliced(const Constant& constant, int64_t axis, int64_t first, int64_t size) {
  const Shape& shape = constant.type().shape;
  if (size == shape[axis]) return constant;
  View view = View::permutation(shape, iota(std::ssize(shape)));
  view.starts[axis] = first;
  view.shape[axis] = size;
  return constant.viewed(view);
}

// Each operand's axis that runs beside `axis`, or -1 for an operand that is needed whole. Empty if
// slices cannot be taken before the recipe's last step.
Dims operand_axes(const Constant& constant, int64_t axis) {
  const Shape& shape = constant.type().shape;
  const std::span operands = constant.operands();
  if (const auto* view = std::get_if<View>(constant.op())) {
    const bool alone = std::ranges::count(view->axes, view->axes[axis]) == 1;
    return alone && view->steps[axis] == 1 ? Dims{view->axes[axis]} : Dims{};
  }
  if (std::get_if<Reshape>(constant.op()) != nullptr) {
    const Shape& before = operands[0].type().shape;
    for (size_t i = 0; i < before.size(); ++i) {
      if (before[i] == shape[axis] && count(before, 0, i) == count(shape, 0, axis))
        return {static_cast<int64_t>(i)};
    }
  }
  if (std::get_if<Concat>(constant.op()) != nullptr) return Dims(operands.size(), axis);
  Dims axes;
  if (const auto* map = std::get_if<Map>(constant.op()); map && map->program.results.size() == 1) {
    for (const Constant& operand : operands)
      axes.push_back(operand.type().shape[axis] == 1 ? -1 : axis);
  }
  return axes;
}

// Whether these strides name each element of the range once.
bool fills_range(const Type& type, const Constant::Stored& stored) {
  Dims order = iota(std::ssize(type.shape));
  std::ranges::sort(order, {}, [&](int64_t axis) { return -stored.strides[axis]; });
  return is_dense(permuted(type.shape, order), permuted(stored.strides, order));
}

// The view that undoes one which only reorders axes, or adds or drops those of one element.
std::optional<View> undoing(const View& view, const Shape& operand) {
  if (count(view.shape) != count(operand)) return {};
  View back{operand, Dims(operand.size(), -1), Dims(operand.size()), Dims(view.shape.size())};
  for (int64_t i = 0; i < std::ssize(view.shape); ++i) {
    const int64_t axis = view.axes[i];
    if (view.shape[i] == 1) continue;
    if (view.steps[i] != 1 || view.shape[i] != operand[axis] || back.steps[axis] != 0) return {};
    back.axes[axis] = i;
    back.steps[axis] = 1;
  }
  return back;
}

Constant narrowed(const Constant& constant, DType dtype) {
  Program program;
  program.results = {program.add({Opcode::cast, dtype, {program.input(0, DType::f32)}})};
  return Constant::fold(Map{program}, {&constant, 1}, constant.type().shape, dtype);
}

// An equal constant whose elements are in memory.
Constant held(const Constant& constant) {
  const Op* op = constant.op();
  if (std::get_if<View>(op) == nullptr && std::get_if<Reshape>(op) == nullptr)
    return Constant::decoded(constant.type(), [tensor = constant.load()] { return tensor; });
  return Constant::fold(*op, std::array{held(constant.operands()[0])}, constant.type().shape);
}

// The bytes of a constant in blocks as a matrix, each of whose rows runs along all of `axis`. Empty
// if those are not whole blocks.
Constant rows_of_bytes(const Constant& constant, int64_t axis) {
  const Around around(constant.type().shape, axis);
  const BlockFormat& format = *constant.block_format();
  const int64_t values = around.extent * around.inner;
  if (values % format.values != 0) return {};
  const Shape shape{around.outer, values / format.values * format.bytes};
  return Constant::fold(Reshape{shape}, {&constant.block_bytes(), 1}, shape);
}

// Decodes only the blocks that hold the slice. `bytes` cuts the rows of `rows_of_bytes`.
Constant sliced_blocks(const Constant& constant, const Slicer& bytes, int64_t axis, int64_t first,
                       int64_t size) {
  const BlockFormat& format = *constant.block_format();
  Type type = constant.type();
  const int64_t inner = Around(type.shape, axis).inner;
  const int64_t granule = format.values / std::gcd(format.values, inner);
  const int64_t start = first / granule * granule;
  type.shape[axis] = round_up(first + size, granule) - start;
  const auto in_bytes = [&](int64_t steps) { return steps * inner / format.values * format.bytes; };
  const Constant blocks = bytes.slice(in_bytes(start), in_bytes(type.shape[axis]));
  return sliced(from_blocks(type, format, blocks), axis, first - start, size);
}

}  // namespace

Slicer::Slicer(const Constant& constant, int64_t axis) : constant_(constant), axis_(axis) {
  if (axis < 0 || constant.find()) return;
  if (constant.block_format() != nullptr) {
    if (const Constant bytes = rows_of_bytes(constant, axis)) operands_.push_back({bytes, 1});
    return;
  }
  const Dims axes = operand_axes(constant, axis);
  for (size_t i = 0; i < axes.size(); ++i) operands_.push_back({constant.operands()[i], axes[i]});
}

Slicer::Slicer(const Constant& constant, std::span<const int64_t> axes)
    : Slicer(constant, axes[0]) {
  for (const int64_t axis : axes.subspan(1)) {
    if (constant.type().shape[axis] == 1) continue;
    Slicer other(constant, axis);
    if (constant.type().shape[axis_] == 1 || other.whole_bytes() < whole_bytes())
      *this = std::move(other);
  }
  hold_wholes();
}

// A slice of a file's bytes is read from its lowest address to its highest.
bool Slicer::is_whole() const {
  if (!operands_.empty()) return false;
  const std::optional<Constant::Stored> stored = constant_.find();
  const Shape& shape = constant_.type().shape;
  if (axis_ < 0 || !stored || shape[axis_] == 1) return true;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && std::abs(stored->strides[i]) > std::abs(stored->strides[axis_]))
      return true;
  }
  return false;
}

int64_t Slicer::whole_bytes() const {
  int64_t bytes = is_whole() ? constant_.type().bytes() : 0;
  for (const Slicer& operand : operands_) bytes += operand.whole_bytes();
  return bytes;
}

void Slicer::hold_wholes() {
  for (Slicer& operand : operands_) operand.hold_wholes();
  if (is_whole()) constant_ = held(constant_);
}

Constant Slicer::slice(int64_t first, int64_t size) const {
  if (axis_ < 0) return constant_;
  if (operands_.empty()) return sliced(constant_, axis_, first, size);
  if (constant_.block_format() != nullptr)
    return sliced_blocks(constant_, operands_[0], axis_, first, size);
  Shape shape = constant_.type().shape;
  shape[axis_] = size;
  Op op = *constant_.op();
  if (auto* reshape = std::get_if<Reshape>(&op)) reshape->shape = shape;
  if (auto* view = std::get_if<View>(&op)) {
    view->shape = shape;
    first += std::exchange(view->starts[view->axes[axis_]], 0);
  }
  const auto* concat = std::get_if<Concat>(&op);
  SmallVector<Constant> parts;
  for (const Slicer& operand : operands_) {
    if (concat == nullptr || concat->axis != axis_) {
      parts.push_back(operand.slice(first, size));
      continue;
    }
    const int64_t extent = operand.constant_.type().shape[axis_];
    const int64_t from = std::max<int64_t>(first, 0), to = std::min(first + size, extent);
    if (from < to) parts.push_back(operand.slice(from, to - from));
    first -= extent;
  }
  if (concat != nullptr && parts.size() == 1) return parts[0];
  return Constant::fold(op, parts, shape, constant_.type().dtype);
}

bool comes_from_copy(const Constant& constant) {
  if (const std::optional<Constant::Stored> stored = constant.find())
    return stored->file->is_copy();
  return std::ranges::any_of(constant.operands(), comes_from_copy);
}

void hand_over(const Constant& constant, const Constant& twin) {
  if (const std::optional<Constant::Stored> stored = constant.find()) {
    if (!fills_range(constant.type(), *stored)) return;
    return stored->file->hand_over(stored->range, [twin, strides = stored->strides](std::byte* to) {
      const Constant::Strided from = twin.view();
      copy_strided(to, strides, from.data, from.strides, twin.type().shape,
                   size_of(twin.type().dtype));
    });
  }
  if (constant.op() == nullptr || constant.operands().empty()) return;
  const Constant& operand = constant.operands()[0];
  const auto& [dtype, shape] = operand.type();
  if (const auto* view = std::get_if<View>(constant.op())) {
    if (const std::optional<View> back = undoing(*view, shape))
      hand_over(operand, twin.viewed(*back));
  } else if (std::holds_alternative<Reshape>(*constant.op())) {
    hand_over(operand, Constant::fold(Reshape{shape}, {&twin, 1}, shape));
  } else if (const auto* map = std::get_if<Map>(constant.op())) {
    if (widens_exactly(*map)) hand_over(operand, narrowed(twin, dtype));
  } else if (const auto* concat = std::get_if<Concat>(constant.op())) {
    int64_t first = 0;
    for (const Constant& part : constant.operands()) {
      const int64_t size = part.type().shape[concat->axis];
      hand_over(part, sliced(twin, concat->axis, first, size));
      first += size;
    }
  }
}

}  // namespace rabbet
