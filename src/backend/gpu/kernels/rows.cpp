#include "backend/gpu/kernels/rows.h"

#include <algorithm>
#include <tuple>

#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {
namespace {

// How many partial results a thread combines between two barriers.
constexpr int64_t kRadix = 32;
// Short rows share a group until it has so many threads.
constexpr int64_t kLeastGroupThreads = 64;
// Where vectors run across the rows, so many neighbouring threads read neighbouring vectors.
constexpr int64_t kLeastSlots = 4;
// A row gets more lanes only while each has more than so many vectors of it.
constexpr int64_t kLaneVectors = 4;
constexpr int64_t kUnrolledPasses = 8;  // Their loads overlap.
constexpr int64_t kMostKeptPasses = 6;

constexpr std::string_view kLocatePass = R"(const int at = (turn * LANES + lane) * STEP;
const bool inside = active && at < length;)";

// {lanes that share a row, rows in a group}
std::pair<int64_t, int64_t> choose_lanes(const Writer& k, int64_t rows, int64_t vectors,
                                         bool along) {
  const int64_t most = k.limits.group_threads;
  int64_t lanes = along ? std::min({power_of_two(vectors), kWarp, most}) : 1;
  const int64_t least_slots =
      along ? 1 : std::min<int64_t>({power_of_two(rows), kLeastSlots, most});
  while (rows * lanes < busy_threads(k) && kLaneVectors * lanes < vectors &&
         2 * lanes * least_slots <= most) {
    lanes *= 2;
  }
  return {lanes, std::max(least_slots, std::min<int64_t>(most, kLeastGroupThreads) / lanes)};
}

}  // namespace

Rows::Rows(Writer& k, const std::string& name, const Dims& axes) : k_(k) {
  const Shape& shape = k.operand_shape(0);
  const Dims kept = other_axes(shape, axes);
  const int64_t width = shape.empty() ? 1 : widest(shape.back(), kFloats);
  const int64_t rows = count_over(shape, kept), length = count_over(shape, axes);
  length_ = length;
  along_ = !axes.empty() && axes.back() == std::ssize(shape) - 1;
  point_ = {shape, {{"row", kept}, {"at", axes}}, width, "inside"};
  const int64_t items = along_ ? rows : rows / width;
  std::tie(lanes_, slots_) = choose_lanes(k, items, along_ ? length / width : length, along_);

  k.launch(name, ceil_div(items, slots_), lanes_ * slots_);
  k.constant("WIDTH", width);
  k.constant("LANES", lanes_);
  k.constant("SLOTS", slots_);
  k.constant("STEP", along_ ? width : 1);
  k.extent("rows", rows);
  k.extent("length", length);
  k.text(along_
             ? "const int lane = thread % LANES, row = group * SLOTS + thread / LANES;"
             : "const int lane = thread / SLOTS, row = (group * SLOTS + thread % SLOTS) * WIDTH;");
  k.text("const bool active = row < rows;");
}

// A length that varies would take a kernel for each number of passes.
void Rows::keep_in_registers() {
  const int64_t passes = ceil_div(length_, lanes_ * point_.width);
  if (!along_ || passes == 0 || passes > kMostKeptPasses ||
      k_.number("length", length_) == "length")
    return;
  kept_passes_ = passes;
  if (k_.stage.epilogue) {
    for (const ValueId value : k_.stage.epilogue->inputs)
      if (k_.is_given(value)) k_.preload(value, point_, passes, kLocatePass);
  }
  k_.wait_for_inputs();
  k_.line("{} kept[{}][WIDTH];", register_type(k_.operand_dtype(0)), passes);
  k_.open("EACH(turn, {})", passes);
  k_.text(kLocatePass);
  k_.line("EACH(j, WIDTH) kept[turn][j] = {};\n}}", k_.read(k_.operand(0), point_));
  k_.preload(point_, passes, kLocatePass);
}

// Every lane makes the same number of passes, so that the loop can be unrolled.
void Rows::open_pass() {
  if (kept_passes_ > 0) {
    k_.open("EACH(turn, {})", kept_passes_);
    k_.text(kLocatePass);
    return k_.line("const {}* const x = kept[turn];", register_type(k_.operand_dtype(0)));
  }
  k_.unroll(kUnrolledPasses);
  k_.text(R"(for (int first = 0; first < length; first += LANES * STEP) {
               const int at = first + lane * STEP;
               const bool inside = active && at < length;)");
  const std::string x = k_.read(k_.operand(0), point_);
  k_.line("{} x[WIDTH];\nEACH(j, WIDTH) x[j] = {};", register_type(k_.operand_dtype(0)), x);
}

void Rows::reduce(const std::string& name, DType dtype, Opcode opcode, const std::string& start,
                  const std::string& term) {
  k_.line("\n{1} {0}[WIDTH];\nEACH(j, WIDTH) {0}[j] = {2};", name, register_type(dtype), start);
  open_pass();
  k_.line("EACH(j, WIDTH) if (inside) {}[j] = {};\n}}", name,
          spell(k_, opcode, dtype, {name + "[j]", term}));
  const bool folds = along_ && point_.width > 1;
  if (folds) {
    k_.line("EACH(j, WIDTH - 1) {}[0] = {};", name,
            spell(k_, opcode, dtype, {name + "[0]", name + "[j + 1]"}));
  }
  share(name, dtype, opcode);
  if (folds) k_.line("EACH(j, WIDTH) {0}[j] = {0}[0];", name);
}

// Combines across the lanes: within a warp by shuffles, and beyond it through local memory.
void Rows::share(const std::string& name, DType dtype, Opcode opcode) {
  const int64_t values = along_ ? 1 : point_.width, threads = lanes_ * slots_;
  const int64_t end = along_ ? lanes_ : threads;
  const std::string own = name + "[j]";
  int64_t apart = along_ ? 1 : slots_;
  if (const int64_t stop = std::min(end, kWarp); apart < stop && !k_.dialect.shuffle.empty()) {
    k_.line("#pragma unroll\nfor (int apart = {}; apart < {}; apart *= 2) {{", apart, stop);
    const std::string other = fmt::format(fmt::runtime(k_.dialect.shuffle), own, "apart");
    k_.line("EACH(j, {}) {} = {};\n}}", values, own, spell(k_, opcode, dtype, {own, other}));
    apart = stop;
  }
  for (; apart < end; apart *= kRadix) {
    const int64_t radix = std::min(kRadix, end / apart);
    const std::string partial = fmt::format("partial[j * {} + leader + i * {}]", threads, apart);
    k_.local_array(register_type(dtype), "partial", values * threads);
    k_.line("EACH(j, {}) partial[j * {} + thread] = {};", values, threads, own);
    k_.barrier();
    k_.open("EACH(j, {})", values);
    k_.line("const int leader = thread & ~{};", (radix - 1) * apart);
    k_.line("{} = partial[j * {} + leader];", own, threads);
    k_.line("for (int i = 1; i < {}; ++i) {} = {};\n}}", radix, own,
            spell(k_, opcode, dtype, {own, partial}));
    k_.barrier();
  }
}

void Rows::write_each(const std::string& formula) {
  k_.text("\n");
  open_pass();
  k_.text("if (inside) {");
  k_.write({point_.shape, point_.coordinates, point_.width}, formula);
  k_.close(2);
}

void Rows::write_one(const std::string& formula) {
  k_.text("if (active && lane == 0) {");
  k_.write({k_.result().shape, {point_.coordinates[0]}, along_ ? 1 : point_.width}, formula);
  k_.close();
}

}  // namespace rabbet::gpu
