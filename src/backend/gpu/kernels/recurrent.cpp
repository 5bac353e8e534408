// A group takes one sequence through its steps. Its threads share the elements of each line of the
// cell, and lines of one size run in one loop until one of them needs another thread's elements.
#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "ir/cell.h"

namespace rabbet::gpu {
namespace {

using LineKind = Cell::Line::Kind;

// A launch cannot be cancelled, so it gives a unit about so many operations. A step's barriers
// count as some, and the launches of one layer are bounded.
constexpr int64_t kLaunchWork = 1 << 27, kStepWork = 1 << 12, kMostLaunches = 1 << 10;
// Vectors beyond this go with weights so large that it matters little where they lie.
constexpr int64_t kMostLocalVectorBytes = 16 << 10;
// So many of a sum's loads are in flight.
constexpr int64_t kTermsAtOnce = 16;

// The loops of a step, and the vectors that outlive theirs.
struct CellLoops {
  explicit CellLoops(const Cell& cell) : loop(cell.lines.size(), -1), offset(loop) {
    int64_t current = -1, size = 0;
    for (size_t i = 0; i < loop.size(); ++i) {
      const Cell::Line& line = cell.lines[i];
      if (line.args.empty()) continue;
      const bool sums = line.kind == LineKind::product || line.kind == LineKind::fold;
      const auto waits = [&](const Cell::Part& part) {
        return loop[part.line] == current && (sums || part.size != size);
      };
      if (line.size != size || std::ranges::any_of(line.args, waits)) ++current;
      loop[i] = current;
      size = line.size;
      widest = std::max(widest, size);
      for (const Cell::Part& part : line.args) {
        if (loop[part.line] >= 0 && loop[part.line] != current) hold(cell, part.line);
      }
    }
    for (int32_t s = 0; s < cell.states(); ++s) {
      hold(cell, 1 + s);
      hold(cell, cell.next[s]);
    }
  }

  void hold(const Cell& cell, int32_t line) {
    if (offset[line] >= 0) return;
    offset[line] = words;
    words += ceil_div(Type{cell.lines[line].dtype, {cell.lines[line].size}}.bytes(), 8);
  }

  Dims loop;    // Of each line that is computed.
  Dims offset;  // Of each line that is held, in words of eight bytes.
  int64_t words = 0, widest = 1;
};

// Neighbouring threads should read neighbouring weights. So a prelude transposes those that are not
// constants, as they are in training, and they lie one after the other in the scratch.
struct RelaidWeights {
  RelaidWeights(const Writer& k, const Cell& cell) : starts(k.stage.anchor.inputs.size(), -1) {
    if (k.limits.cpu || k.operand_shape(0)[0] == 1) return;
    for (const Cell::Line& line : cell.lines) {
      if (line.kind != LineKind::product || starts[line.operand] >= 0) continue;
      const ValueId weights = k.operand(line.operand);
      if (k.graph.constant(weights) || k.graph.dtype(weights) != DType::f32 ||
          k.runs_along(weights, 0))
        continue;
      starts[line.operand] = size;
      size += k.graph.type(weights).size();
    }
  }

  ValueId scratch(Writer& k) const { return k.scratch({DType::f32, {size}}); }
  Point at(std::string index) const { return {{size}, {{std::move(index), {0}}}}; }

  Dims starts;  // For each operand, or -1.
  int64_t size = 0;
};

class RecurrentWriter {
 public:
  RecurrentWriter(Writer& k, const Recurrent& op)
      : k_(k),
        op_(op),
        cell_(*op.cell),
        loops_(cell_),
        relaid_(k, cell_),
        threads_(k.limits.barrier_loops ? std::min(k.limits.group_threads,
                                                   std::max(kWarp, power_of_two(loops_.widest)))
                                        : 1) {}

  void write() {
    const int64_t steps = k_.operand_shape(0)[0], batch = k_.operand_shape(0)[1];
    const int64_t work = (cell_.work() + kStepWork) * ceil_div(batch, k_.limits.units);
    k_.launch("recurrent", batch, threads_);
    k_.in_stretches(steps, std::max(kLaunchWork / work, ceil_div(steps, kMostLaunches)));
    declare_length();
    declare_vectors();
    load_states();
    k_.text("for (int i = first; i < end && i < length; ++i) {");
    k_.line("const int t = {};", op_.reverse ? "length - 1 - i" : "i");
    write_lines();
    replace_states();
    k_.close();
    store_states();
  }

 private:
  void open_loop(int64_t size) { k_.open("for (int u = thread; u < {}; u += {})", size, threads_); }

  void barrier() {
    if (threads_ > 1) k_.text(op_.room > 0 ? k_.dialect.global_barrier : k_.dialect.barrier);
  }

  // Element `at` of the group's row of x, y, a state or the room.
  Point in_row(ValueId value, const std::string& at) const {
    const Shape& shape = k_.graph.shape(value);
    if (shape.size() == 2) return {shape, {{"group", {0}}, {at, {1}}}};
    return {shape, {{"t", {0}}, {"group", {1}}, {at, {2}}}};
  }
  Point in_vector(ValueId value, const std::string& at) const {
    return {k_.graph.shape(value), {{at, {0}}}};
  }
  ValueId result(size_t position) const { return k_.stage.anchor.outputs[position]; }

  void declare_length() {
    if (!op_.has_lengths) return k_.text("const int length = total;");
    const ValueId lengths = k_.stage.anchor.inputs.back();
    const std::string given = k_.read(lengths, in_vector(lengths, "group"));
    k_.line("const int length = {0} >= 0 && {0} <= total ? {0} : {1};", given,
            k_.refusal(given, "total"));
  }

  void declare_vectors() {
    const ValueId room = k_.stage.anchor.outputs.back();
    if (op_.room > 0)
      k_.line("{}long* room = {};", k_.dialect.global, k_.address(room, in_row(room, "0")));
    for (size_t i = 0; i < cell_.lines.size(); ++i) {
      if (loops_.offset[i] < 0) continue;
      const std::string_view type = register_type(cell_.lines[i].dtype);
      if (op_.room > 0) {
        k_.line("{0}{1}* vector{2} = ({0}{1}*)(room + {3});", k_.dialect.global, type, i,
                loops_.offset[i]);
      } else {
        k_.local_array(type, fmt::format("vector{}", i), cell_.lines[i].size);
      }
    }
  }

  // A later launch goes on from the results of the one before.
  void load_states() {
    for (int32_t s = 1; s <= cell_.states(); ++s) {
      open_loop(cell_.lines[s].size);
      for (const ValueId from : {k_.operand(s), result(s)}) {
        k_.text(from == result(s) ? "} else {" : "if (first == 0) {");
        k_.line("vector{}[u] = {};", s, k_.read(from, in_row(from, "u")));
      }
      k_.close(2);
    }
    barrier();
  }

  void replace_states() {
    for (int32_t s = 1; s <= cell_.states(); ++s) {
      if (cell_.next[s - 1] == s) continue;
      open_loop(cell_.lines[s].size);
      k_.line("vector{}[u] = vector{}[u];", s, cell_.next[s - 1]);
      if (s == 1) k_.write(in_row(result(0), "u"), "vector1[u]");
      k_.close();
    }
    barrier();
  }

  void store_states() {
    for (int32_t s = 1; s <= cell_.states(); ++s) {
      open_loop(cell_.lines[s].size);
      k_.write(in_row(result(s), "u"), fmt::format("length > 0 ? vector{}[u] : 0", s), s);
      k_.close();
    }
    if (!op_.has_lengths) return;
    k_.text("for (int t = max(first, length); t < end; ++t) {");
    open_loop(cell_.lines[1].size);
    k_.write(in_row(result(0), "u"), "0");
    k_.close(2);
  }

  void write_lines() {
    for (size_t i = 0; i < cell_.lines.size(); ++i) {
      if (loops_.loop[i] < 0) continue;
      if (loops_.loop[i] != current_) {
        if (current_ >= 0) end_loop();
        current_ = loops_.loop[i];
        open_loop(cell_.lines[i].size);
      }
      write_line(cell_.lines[i], fmt::format("v{}", i));
      if (loops_.offset[i] >= 0) k_.line("vector{0}[u] = v{0};", i);
    }
    end_loop();
  }

  void end_loop() {
    k_.close();
    barrier();
  }

  // An expression for the element of a part that `index` names.
  std::string element(const Cell::Part& part, std::string_view index) {
    const Cell::Line& line = cell_.lines[part.line];
    if (line.kind == LineKind::literal) return literal(line.value, line.dtype);
    if (loops_.loop[part.line] == current_) return fmt::format("v{}", part.line);
    const std::string at = part.size == 1    ? std::to_string(part.start)
                           : part.start == 0 ? std::string(index)
                                             : fmt::format("{} + {}", part.start, index);
    if (loops_.offset[part.line] >= 0) return fmt::format("vector{}[{}]", part.line, at);
    const ValueId value = k_.operand(line.operand);
    const std::string term = at.find(' ') == std::string::npos ? at : "(" + at + ")";
    return k_.read(value, part.line == 0 ? in_row(value, term) : in_vector(value, term));
  }

  void write_line(const Cell::Line& line, const std::string& name) {
    const std::string_view type = register_type(line.dtype);
    if (line.kind == LineKind::map) return k_.line("const {} {} = {};", type, name, formula(line));
    const Cell::Part& x = line.args[0];
    if (line.kind == LineKind::fold) {
      k_.line("{} {} = {};", type, name, element(x, "0"));
      k_.open("for (int n = 1; n < {}; ++n)", x.size);
      return k_.line("{} = {};\n}}", name,
                     spell(k_, line.opcode, line.dtype, {name, element(x, "n")}));
    }
    const ValueId operand = k_.operand(line.operand);
    const Type& given = k_.graph.type(operand);
    if (line.kind == LineKind::lookup) {
      const std::string at = fmt::format("min(max({}, 0), {})", element(x, "u"), given.size() - 1);
      return k_.line("const {} {} = {};", type, name, k_.read(operand, in_vector(operand, at)));
    }
    // Neighbouring threads read neighbouring weights, but a processor's run one after the other.
    if (!k_.limits.cpu) k_.pack(operand, {given.dtype, {1, line.size}, given.size()});
    k_.line("{} {} = 0;", type, name);
    k_.unroll(kTermsAtOnce);
    k_.open("for (int n = 0; n < {}; ++n)", x.size);
    const std::string term = element(x, "n");
    Point point{given.shape, {{"u", {0}}, {"n", {1}}}};
    const int64_t start = relaid_.starts[line.operand];
    if (start >= 0) point = relaid_.at(fmt::format("{} + n * {} + u", start, line.size));
    const std::string weight = k_.read(start >= 0 ? relaid_.scratch(k_) : operand, point);
    k_.line("{}\n}}", add_product(line.dtype, name, term, weight));
  }

  std::string formula(const Cell::Line& map) {
    std::vector<std::string> args;
    for (const Cell::Part& part : map.args) args.push_back(element(part, "u"));
    return spell_instruction(k_, map.opcode, cell_.lines[map.args.back().line].dtype, map.dtype,
                             args);
  }

  Writer& k_;
  const Recurrent& op_;
  const Cell& cell_;
  const CellLoops loops_;
  const RelaidWeights relaid_;
  const int64_t threads_;
  int64_t current_ = -1;  // The loop that is being written.
};

}  // namespace

void write_prelude(Writer& k, const Recurrent& op) {
  const RelaidWeights relaid(k, *op.cell);
  if (relaid.size == 0) return;
  const Point out = each_item(k, "relay_weights", {relaid.size}, {{"index", {0}}});
  relaid.scratch(k);
  for (size_t i = 0; i < relaid.starts.size(); ++i) {
    if (relaid.starts[i] < 0) continue;
    const Shape& shape = k.operand_shape(i);
    k.line(
        "if ((uint)(index - {0}) < {1}) {{\nconst int u = (index - {0}) % {2}, n = (index - {0}) / "
        "{2};",
        relaid.starts[i], count(shape), shape[0]);
    k.write_scratch(out, k.read(k.operand(i), {shape, {{"u", {0}}, {"n", {1}}}}));
    k.close();
  }
}

void write(Writer& k, const Recurrent& op) { RecurrentWriter(k, op).write(); }

void add_recurrent_room(Graph& graph, const DeviceLimits& limits) {
  for (Node& node : graph.nodes) {
    auto* const op = std::get_if<Recurrent>(&node.op);
    if (op == nullptr || op->room > 0) continue;
    const int64_t words = CellLoops(*op->cell).words;
    if (8 * words <= std::min(kMostLocalVectorBytes, limits.local_bytes / 2)) continue;
    op->room = words;
    ValueInfo room = value_of_form({DType::i64, {graph.dim(node.outputs[0], 1), words}});
    room.producer = graph.values[node.outputs[0]].producer;
    node.outputs.push_back(static_cast<ValueId>(graph.values.size()));
    graph.values.push_back(std::move(room));
  }
}

}  // namespace rabbet::gpu
