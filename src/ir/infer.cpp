// Each primitive's rule for its operands and results. Backends rely on what is checked here.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ir/cell.h"
#include "ir/primitives.h"

namespace rabbet {
namespace {

using ResultTypes = SmallVector<Form, 1>;

template <class T, class... Others>
constexpr bool is_one_of = (std::same_as<T, Others> || ...);

// Keeps the arithmetic on windows far from overflow.
constexpr int64_t kMostExtent = int64_t{1} << 30;

bool broadcasts_to(const Extents& from, const Extents& to) {
  return std::equal(from.begin(), from.end(), to.begin(), to.end(),
                    [](Extent a, Extent b) { return a == 1 || a == b; });
}

class Inference {
 public:
  Inference(const Op& op, std::span<const Form* const> operands) : op_(op), operands_(operands) {}

  ResultTypes operator()(const Map& op) const {
    expect(!operands_.empty(), "an operand");
    Extents result = shape(0);
    for (const Form* operand : operands_.subspan(1)) {
      expect(operand->shape.size() == result.size(), "equal ranks");
      if (!broadcasts_to(operand->shape, result)) result = broadcast(result, operand->shape);
    }
    for (const Instruction& i : op.program.code) {
      if (i.opcode == Opcode::input) expect(dtype(i.args[0]) == i.dtype, "the program's types");
    }
    ResultTypes types;
    for (const int32_t v : op.program.results) {
      types.push_back(
          {op.program.code[v].dtype, types.empty() ? std::exchange(result, {}) : types[0].shape});
    }
    return types;
  }

  Form operator()(const Reduce& op) const {
    Form result = at(0);
    expect_axes(op.axes);
    if (op.kind == Reduce::Kind::argmax || op.kind == Reduce::Kind::argmin) {
      expect(op.axes.size() == 1 && shape(0)[op.axes[0]] > 0, "one axis that is not empty");
      result.dtype = DType::i64;
    }
    for (const int64_t axis : op.axes) result.shape[axis] = 1;
    return result;
  }

  Form operator()(const Prefix& op) const {
    expect_axes({op.axis});
    return at(0);
  }

  ResultTypes operator()(const TopK& op) const {
    expect_axes({op.axis});
    Extents result = shape(0);
    if (op.k < 0 || op.k > result[op.axis])
      fail("cannot take the top {} of {}", op.k, result[op.axis]);
    result[op.axis] = op.k;
    return {{dtype(0), result}, {DType::i64, result}};
  }

  Form operator()(const MatMul&) const {
    const Extents& a = shape(0);
    const Extents& b = shape(1);
    const size_t rank = a.size();
    expect(rank >= 2 && b.size() == rank && a[rank - 1] == b[rank - 2], "[...,M,K] and [...,K,N]");
    Extents result = broadcast(a.part(0, rank - 2), b.part(0, rank - 2));
    result.insert(result.end(), {a[rank - 2], b[rank - 1]});
    const DType sum = sum_type();
    if (operands_.size() == 4) {
      expect(shape(2)[rank - 1] == 1 && shape(3)[rank - 2] == 1,
             "zero points that are constant along K");
    }
    return {sum, std::move(result)};
  }

  Form operator()(const Conv& op) const {
    Extents result = slide(op.window, false);
    result.back() = filters(op.window, op.groups);
    const DType sum = sum_type();
    if (operands_.size() == 4) {
      expect(at(2).size() == 1 && at(3).size() == shape(3)[0],
             "a zero point for the tensor or each filter");
    }
    return {sum, std::move(result)};
  }

  Form operator()(const ConvTranspose& op) const {
    const Window& w = op.window;
    expect_window(w, -kMostExtent);
    expect(operands_.size() == 2, "two operands");
    Extents result = shape(0);
    for (size_t i = 0; i < w.size.size(); ++i) {
      result[i + 1] =
          checked_mul(result[i + 1] - 1, w.strides[i]) + w.reach(i) - w.before[i] - w.after[i];
    }
    result.back() = filters(w, op.groups);
    return {sum_type(), std::move(result)};
  }

  Form operator()(const Pool& op) const { return {dtype(0), slide(op.window, op.ceil)}; }

  Form operator()(const Resize& op) const {
    expect_axes(op.axes);
    Form result = at(0);
    for (size_t i = 0; i < op.axes.size(); ++i) {
      const Extents& table = shape(1 + 2 * i);
      expect(table.size() == 2 && dtype(1 + 2 * i) == DType::i32 &&
                 at(2 + 2 * i) == Form{DType::f32, table},
             "int32 indices and float32 weights");
      expect(table[1] == 1 || (table[1] > 1 && is_float(result.dtype)), "floats to interpolate");
      result.shape[op.axes[i]] = table[0];
    }
    return result;
  }

  Form operator()(const View& op) const {
    const Extents& from = shape(0);
    expect(op.starts.size() == from.size() && op.axes.size() == op.shape.size() &&
               op.steps.size() == op.shape.size(),
           "a view of the same rank");
    if (count(op.shape) == 0) return {dtype(0), op.shape};
    const auto inside = [&](size_t axis, Extent index) {
      if (index < 0 || index >= from[axis]) {
        fail("index {} is out of range on axis {} of {}", index, axis, text(from));
      }
    };
    for (size_t axis = 0; axis < from.size(); ++axis) inside(axis, op.starts[axis]);
    for (size_t i = 0; i < op.shape.size(); ++i) {
      const int64_t axis = op.axes[i];
      if (axis < 0) continue;
      expect(axis < std::ssize(from) && std::count(op.axes.begin(), op.axes.end(), axis) == 1,
             "each axis at most once");
      inside(axis, checked_add(op.starts[axis], checked_mul(op.shape[i] - 1, op.steps[i])));
    }
    return {dtype(0), op.shape};
  }

  Form operator()(const Reshape& op) const {
    if (count(op.shape) != at(0).size())
      fail("cannot reshape {} to {}", text(shape(0)), text(op.shape));
    return {dtype(0), op.shape};
  }

  Form operator()(const Concat& op) const {
    expect_axes({op.axis});
    Form result = at(0);
    Extent total = 0;
    for (const Form* part : operands_) {
      expect(part->shape.size() == result.shape.size(), "equal ranks");
      result.shape[op.axis] = part->shape[op.axis];
      expect(*part == result, "parts that differ only along the axis");
      total = checked_add(total, part->shape[op.axis]);
    }
    result.shape[op.axis] = total;
    return result;
  }

  Form operator()(const Pad& op) const {
    Form result = at(0);
    expect(op.before.size() == result.shape.size() && op.after.size() == result.shape.size(),
           "amounts for each axis");
    for (size_t i = 0; i < result.shape.size(); ++i) {
      expect(op.before[i] >= 0 && op.after[i] >= 0, "amounts that are not negative");
      result.shape[i] = checked_add(checked_add(op.before[i], op.after[i]), result.shape[i]);
    }
    return result;
  }

  Form operator()(const Gather& op) const {
    expect_axes({op.axis});
    expect_indices();
    Extents result = shape(0);
    expect(result[op.axis] > 0 || at(1).size() == 0, "elements to gather from");
    result.insert(result.erase(result.begin() + op.axis), shape(1).begin(), shape(1).end());
    return {dtype(0), std::move(result)};
  }

  Form operator()(const Scatter&) const {
    expect_indices();
    expect(!shape(0).empty() && shape(1).size() == 1, "data[n,...] and indices[m]");
    Form updates = at(0);
    updates.shape[0] = shape(1)[0];
    expect(at(2) == updates, "one update for each index");
    return at(0);
  }

  Form operator()(const ScatterRuns&) const {
    expect_indices();
    expect(!shape(0).empty() && shape(1).size() == 1 && shape(2).size() > 1,
           "data[n,...], starts[m] and updates[m,r,...]");
    Form updates = at(0);
    updates.shape[0] = shape(2)[1];
    updates.shape.insert(updates.shape.begin(), shape(1)[0]);
    expect(at(2) == updates && shape(2)[1] <= shape(0)[0], "a run that fits for each start");
    return at(0);
  }

  Form operator()(const GatherElements& op) const {
    expect_axes({op.axis});
    expect_indices();
    expect(shape(1).size() == shape(0).size(), "indices of the data's rank");
    expect(shape(0)[op.axis] > 0 || at(1).size() == 0, "elements to gather from");
    for (int64_t i = 0; i < std::ssize(shape(0)); ++i)
      expect(i == op.axis || shape(1)[i] <= shape(0)[i],
             "indices that are no longer than the data");
    return {dtype(0), shape(1)};
  }

  Form operator()(const ScatterElements& op) const {
    expect(at(2) == (*this)(GatherElements{op.axis}), "one update for each index");
    return at(0);
  }

  Form operator()(const Quantize&) const {
    expect_scales();
    expect(dtype(0) == dtype(1), "values of the scale's type");
    return {dtype(2), shape(0)};
  }

  Form operator()(const Dequantize&) const {
    expect_scales();
    expect(dtype(0) == dtype(2), "values of the zero point's type");
    return {dtype(1), shape(0)};
  }

  Form operator()(const Softmax& op) const {
    expect_axes({op.axis});
    expect_floats(1);
    return at(0);
  }

  Form operator()(const Norm& op) const {
    expect_axes(op.axes);
    expect_floats(1);
    return at(0);
  }

  Form operator()(const Attention& op) const {
    expect_floats(op.has_mask ? 4 : 3);
    const Form result = attended(op.has_mask ? 3 : 0);
    if (op.has_choice)
      expect(op.has_mask && at(4) == Form{DType::boolean, shape(3)}, "a choice for each of a mask");
    if (op.has_lengths) expect_lengths(3 + op.has_mask + op.has_choice);
    return result;
  }

  Form operator()(const CacheAttention& op) const {
    expect(is_float(dtype(0)) && is_float(dtype(1)) && dtype(2) == dtype(1) &&
               (!op.has_mask || dtype(4) == dtype(0)),
           "floats");
    expect(op.window == 0 || (op.window > 0 && op.causal), "a window only if it is causal");
    const Form result = attended(op.has_mask ? 4 : 0, op.has_slots);
    expect_lengths(3);
    if (op.has_slots)
      expect(at(4 + op.has_mask) == Form{DType::i64, {shape(0)[0]}}, "int64 slots[B]");
    return result;
  }

  ResultTypes operator()(const CacheStep& op) const {
    using enum CacheStep::Operand;
    expect_floats(3);
    const Form result = attended(0);
    const Extents& q = shape(kQ);
    expect(shape(kK)[2] == q[2] && op.window >= 0, "a key for each query");
    const Extents& keys = shape(kKeys);
    expect(is_float(dtype(kKeys)) && keys.size() == 4 && keys[1] == shape(kK)[1] &&
               keys[3] == q[3] &&
               at(kValues) == Form{dtype(kKeys), {keys[0], keys[1], keys[2], shape(kV)[3]}},
           "keys[P,G,T,D] and values[P,G,T,E] of one float type");
    expect(at(kSlots) == Form{DType::i64, {q[0]}} && at(kStarts) == at(kSlots),
           "int64 slots[B] and starts[B]");
    if (op.turns) {
      const Extents& cos = shape(kCos);
      expect(cos.size() == 3 && at(kCos) == Form{dtype(kQ), {q[0], q[2], cos[2]}} &&
                 at(kSin) == at(kCos) && 2 * cos[2] <= q[3],
             "cos and sin[B,S,n]");
    }
    return {result, at(kKeys), at(kValues)};
  }

  Form operator()(const BlockMatMul& op) const {
    Form result = at(0);
    expect(is_float(dtype(0)) && !shape(0).empty(), "float rows");
    expect_blocks(op, shape(0).back(), operands_.size());
    result.shape.back() = shape(1)[0];
    return result;
  }

  Form operator()(const Projection& op) const {
    using enum Projection::Scaling;
    const Extents& x = shape(0);
    expect(is_float(dtype(0)) && x.size() >= 2, "floats [P,...,K]");
    Extents result(x.begin() + 1, x.end());
    result.back() = 1;
    const size_t end = operands_.size() - (op.scaling == none ? 0 : 1);
    if (op.blocks.format != nullptr) {
      expect_blocks(op.blocks, x.back(), end);
    } else {
      expect(is_float(dtype(1)) && shape(1).size() == 2 && shape(1)[1] == x.back(),
             "weights [N,K]");
    }
    if (op.scaling == rows) expect(at(end) == Form{DType::f32, result}, "a factor for each row");
    if (op.scaling == norm) expect(at(end) == Form{DType::f32, {1, x.back()}}, "a gain [1,K]");
    expect(!op.gate || shape(1)[0] % 2 == 0, "pairs of columns");
    result.back() = shape(1)[0] / (op.gate ? 2 : 1);
    return {DType::f32, result};
  }

  Form operator()(const Trees& op) const {
    for (size_t i = 0; i < 4; ++i) {
      expect(shape(i).size() == 2 && (i < 3 ? dtype(i) == DType::i32 : is_float(dtype(i))),
             "three matrices of int32 and one of floats");
    }
    return {dtype(3), {shape(0)[0], op.targets}};
  }

  Form operator()(const Sample&) const {
    expect(dtype(0) == DType::f32 && shape(0).size() == 2 && shape(0)[1] > 0 &&
               at(1) == Form{DType::f32, {shape(0)[0], Sample::kSettings}},
           "float32 logits and settings for each row");
    return {DType::i32, {shape(0)[0]}};
  }

  ResultTypes operator()(const Recurrent& op) const {
    const Cell& cell = *op.cell;
    expect(shape(0).size() == 3 && shape(1).size() == 2, "x[T,B,m] and states [B,n]");
    const Extent steps = shape(0)[0], batch = shape(0)[1];
    for (const Cell::Line& line : cell.lines) {
      if (line.operand < 0) continue;
      const Form& given = at(line.operand);
      if (line.kind == Cell::Line::Kind::product) {
        const DType weights = is_float(line.dtype) ? line.dtype : DType::i8;
        expect(given == Form{weights, {line.size, line.args[0].size}}, "float or int8 weights");
      } else if (line.kind == Cell::Line::Kind::lookup) {
        expect(given.dtype == DType::i16 && given.shape.size() == 1, "a table of int16");
      } else {
        Form wanted{line.dtype, {line.size}};
        if (line.operand <= cell.states()) wanted.shape = {batch, line.size};
        if (line.operand == 0) wanted.shape = {steps, batch, line.size};
        expect(given == wanted, "x[T,B,m] and states [B,n]");
      }
    }
    if (op.has_lengths)
      expect(at(operands_.size() - 1) == Form{DType::i32, {batch}}, "int32 lengths[B]");
    ResultTypes types{{dtype(1), {steps, batch, shape(1)[1]}}};
    for (int32_t s = 1; s <= cell.states(); ++s) {
      const int32_t next = cell.next[s - 1];
      expect(next == s || cell.lines[next].kind == Cell::Line::Kind::map, "a step for each state");
      types.push_back(at(s));
    }
    if (op.room > 0) types.push_back({DType::i64, {batch, op.room}});
    return types;
  }

  Form operator()(const FilterGradient& op) const {
    expect_floats(2);
    const Extents &x = shape(0), &dy = shape(1);
    if (x.size() != 2 || !op.window.size.empty()) expect_window(op.window, -kMostExtent);
    expect(dy.size() == x.size() && dy[0] == x[0] && op.groups > 0 && x.back() % op.groups == 0 &&
               dy.back() % op.groups == 0,
           "x[N,...,C] and dy[N,...,O] in whole groups");
    Extents result{dy.back()};
    result.insert(result.end(), op.window.size.begin(), op.window.size.end());
    result.push_back(x.back() / op.groups);
    return {dtype(0), std::move(result)};
  }

  Form operator()(const PoolGradient& op) const {
    expect_floats(2);
    expect(op.pool.kind == Pool::Kind::max && at(1) == (*this)(op.pool), "a maximum's gradient");
    return at(0);
  }

  ResultTypes operator()(const AttentionGradient& op) const {
    expect(at(operands_.size() - 1) == (*this)(op.attention), "dy[B,H,S,E]");
    return {at(0), at(1), at(2)};
  }

  Form operator()(const BlockGradient& op) const {
    expect_blocks(op.blocks, op.depth, operands_.size());
    Form result = at(0);
    expect(is_float(dtype(0)) && !shape(0).empty() && shape(0).back() == shape(1)[0], "dy[...,N]");
    result.shape.back() = op.depth;
    return result;
  }

  Form operator()(const Again&) const { return at(0); }

  ResultTypes operator()(const HostCall& op) const {
    return {op.results.begin(), op.results.end()};
  }

 private:
  const Form& at(size_t i) const {
    expect(i < operands_.size(), "more operands");
    return *operands_[i];
  }
  const Extents& shape(size_t i) const { return at(i).shape; }
  DType dtype(size_t i) const { return at(i).dtype; }

  void expect(bool holds, const char* what) const {
    if (!holds) mismatch(what);
  }

  [[noreturn]] void mismatch(const char* what) const {
    std::string found;
    for (const Form* operand : operands_) found += (found.empty() ? "" : ", ") + text(*operand);
    fail("{}: expected {}, found {}", name_of(op_), what, found);
  }

  void expect_axes(const Dims& axes) const {
    int64_t previous = -1;
    for (const int64_t axis : axes) {
      if (axis <= previous || axis >= std::ssize(shape(0))) {
        fail("{}: the axes {} do not fit {}", name_of(op_), text(axes), text(at(0)));
      }
      previous = axis;
    }
  }

  void expect_floats(size_t operands) const {
    for (size_t i = 0; i < operands; ++i) {
      expect(is_float(dtype(0)) && dtype(i) == dtype(0), "floats of one type");
    }
  }

  void expect_indices() const {
    expect(dtype(1) == DType::i32 || dtype(1) == DType::i64, "int32 or int64 indices");
  }

  void expect_scales() const {
    expect(is_float(dtype(1)) && broadcasts_to(shape(1), shape(0)) &&
               broadcasts_to(shape(2), shape(0)),
           "a float scale and a zero point that broadcast");
  }

  void expect_window(const Window& w, int64_t least_padding) const {
    const auto check = [&](const Dims& dims, const char* what, int64_t least) {
      if (dims.size() < 2 || dims.size() + 2 != shape(0).size() ||
          std::any_of(dims.begin(), dims.end(),
                      [&](int64_t d) { return d < least || d > kMostExtent; })) {
        fail("{}: the {} {} do not fit {}", name_of(op_), what, text(dims), text(at(0)));
      }
    };
    check(w.size, "window extents", 1);
    check(w.strides, "strides", 1);
    check(w.dilations, "dilations", 1);
    check(w.before, "pads", least_padding);
    check(w.after, "pads", least_padding);
  }

  // The operand's shape with the number of window positions on each spatial axis.
  Extents slide(const Window& w, bool ceil) const {
    expect_window(w, 0);
    Extents result = shape(0);
    for (size_t i = 0; i < w.size.size(); ++i) {
      const Extent extent = result[i + 1];
      if (w.same != Window::Same::no) {
        result[i + 1] = ceil_div(extent, w.strides[i]);
        continue;
      }
      const Extent spare =
          extent + w.before[i] + w.after[i] - w.reach(i) + (ceil ? w.strides[i] - 1 : 0);
      if (spare + w.strides[i] < 0) {
        fail("{}: a window of {} does not fit {}", name_of(op_), text(w.size), text(at(0)));
      }
      Extent positions = (spare + w.strides[i]) / w.strides[i];
      if (ceil && positions > 0 && (positions - 1) * w.strides[i] >= extent + w.before[i])
        positions -= 1;
      result[i + 1] = positions;
    }
    return result;
  }

  Extent filters(const Window& window, int64_t groups) const {
    const Extents& w = shape(1);
    expect(w.size() == shape(0).size() &&
               std::equal(window.size.begin(), window.size.end(), w.begin() + 1),
           "filters of the window's size");
    if (groups < 1 || w[0] % groups != 0 || checked_mul(w.back(), groups) != shape(0).back()) {
      fail("{}: {} filters of {} channels in {} groups do not fit an input of {} channels",
           name_of(op_), w[0], w.back(), groups, shape(0).back());
    }
    return w[0];
  }

  // The result type of a sum of products.
  DType sum_type() const {
    if (operands_.size() == 2) {
      expect(dtype(0) == dtype(1) && dtype(0) != DType::boolean, "numbers of one type");
      return dtype(0);
    }
    for (size_t i = 0; i < 2; ++i) {
      expect(is_integer(dtype(i)) && size_of(dtype(i)) <= 2 && dtype(i + 2) == dtype(i) &&
                 broadcasts_to(shape(i + 2), shape(i)),
             "small integers, each with its zero point");
    }
    return DType::i32;
  }

  // The weights are the operands from 1 to `end`.
  void expect_blocks(const BlockMatMul& op, int64_t depth, size_t end) const {
    const BlockFormat& format = *op.format;
    expect(is_integer(dtype(1)) && size_of(dtype(1)) == 1 && shape(1).size() == 2 &&
               shape(1)[1] % format.bytes == 0 &&
               shape(1)[1] / format.bytes >= ceil_div(depth, format.values),
           "a row of whole blocks for each column");
    expect(format.scale ? end == 2 : op.group > 0 && is_float(dtype(2)),
           "scales, unless the blocks hold them");
    for (size_t i = 2; i < end; ++i)
      expect(shape(i) == Extents{shape(1)[0], ceil_div(depth, op.group)},
             "a number for each group");
  }

  // `mask` is its position, or 0 if there is none.
  Form attended(size_t mask, bool has_slots = false) const {
    const Extents& q = shape(0);
    const Extents& k = shape(1);
    const Extents& v = shape(2);
    expect(q.size() == 4 && k.size() == 4 && v.size() == 4 && (has_slots || k[0] == q[0]) &&
               k[3] == q[3] && k[1] > 0 && q[1] % k[1] == 0 &&
               std::equal(k.begin(), k.end() - 1, v.begin()),
           "q[B,H,S,D], k[B,G,T,D] and v[B,G,T,E]");
    if (mask > 0) expect(broadcasts_to(shape(mask), {q[0], q[1], q[2], k[2]}), "a mask [B,H,S,T]");
    return {dtype(0), {q[0], q[1], q[2], v[3]}};
  }

  void expect_lengths(size_t i) const {
    expect(at(i) == Form{DType::i32, {shape(0)[0]}}, "int32 lengths[B]");
  }

  const Op& op_;
  std::span<const Form* const> operands_;
};

// It moves or chooses elements, whatever they are. A Map's program has its own check.
bool takes_strings(const Op& op) {
  return std::visit(
      []<class T>(const T& primitive) {
        if constexpr (std::same_as<T, Scatter> || std::same_as<T, ScatterElements>)
          return primitive.kind == Scatter::Kind::replace;
        return is_one_of<T, Map, View, Reshape, Concat, Pad, Gather, GatherElements, ScatterRuns,
                         Resize, Again, HostCall>;
      },
      op);
}

ResultTypes listed(ResultTypes&& types) { return std::move(types); }
ResultTypes listed(Form&& type) {
  ResultTypes types;
  types.push_back(std::move(type));
  return types;
}

}  // namespace

ResultTypes infer(const Op& op, std::span<const Form* const> operands) {
  for (const Form* operand : operands) {
    if (operand->dtype == kInterned && !takes_strings(op))
      fail("{} does not apply to strings", name_of(op));
  }
  return std::visit(
      [&](const auto& primitive) { return listed(Inference(op, operands)(primitive)); }, op);
}

}  // namespace rabbet
