#include "backend/gpu/kernels/projection.h"

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

// Lines that load so many words of `w.name` from `first` on, in vectors that lie `pitch` apart.
std::string load_words(const Dialect& dialect, std::string_view name, int64_t words,
                       const std::string& first, int64_t pitch) {
  const int64_t width = std::min<int64_t>(words, 4);
  if (words == 0) return "";
  if (width == 1) return fmt::format("w.{}[0] = record[{}];\n", name, first);
  std::string lines = fmt::format(
      "EACH(i, {0}) {{\nconst uint{1} v = *({2}const uint{1}*)(record + {3} + {4} * i);\n",
      words / width, width, dialect.global, first, pitch);
  for (int64_t j = 0; j < width; ++j) {
    lines += fmt::format("w.{}[{} * i + {}] = v.{};\n", name, width, j, "xyzw"[j]);
  }
  return lines + "}\n";
}

// The level of `code`, from a table in two literals.
std::string level_function(KernelText& k, std::span<const int8_t> levels) {
  std::array<uint64_t, 2> words{};
  for (size_t i = 0; i < levels.size(); ++i)
    words[i / 8] |= uint64_t{static_cast<uint8_t>(levels[i])} << (i % 8 * 8);
  return k.function(
      "int", "level", "uint code",
      fmt::format("return (signed char)((code < 8 ? {:#x}ul : {:#x}ul) >> code % 8 * 8);", words[0],
                  words[1]));
}

}  // namespace

bool has_many_rows(const Extents& x) {
  constexpr int64_t kFewRows = 16;
  return count(x, 0, x.size() - 1) > kFewRows;
}

CoreTerms core_terms(const Projection& op, DType weights, DType halves,
                     const DeviceLimits& limits) {
  if (!limits.tensor_cores) return {};
  // Codes turn into float16 fastest. Where that is not `halves`, rows are scaled to fit it.
  if (op.blocks.int8) return {DType::f16, 1};
  if (halves != DType::f32) return {halves, 1};
  // A float32 has 24 digits, of which each part takes 11 or 8, and one more by its sign.
  if (weights == DType::f16) return {weights, 2};
  return weights == DType::bf16 ? CoreTerms{weights, 3} : CoreTerms{};
}

ProjectionWriter::ProjectionWriter(Writer& k, const Projection& op)
    : op(op),
      layout(span_layout(k.graph, k.stage.anchor, k.halves)),
      parts(k.operand_shape(0)[0]),
      rows(count(k.result().shape, 0, k.result().shape.size() - 1)),
      terms(core_terms(op, k.operand_dtype(1), k.halves, k.limits)),
      k_(k) {}

// The first code in the low half of a word, and the second in the high half.
std::string ProjectionWriter::codes_of_pair() const {
  const auto plane = [](std::string_view name, int64_t bits) {
    return fmt::format("(w->{0}[pair / {1}] >> pair % {1} * {2} & {3:#x})", name,
                       SpanLayout::kPairs / bits, bits, ((1 << bits) - 1) * 0x10001);
  };
  const std::string low = plane("low", layout.low_bits);
  return layout.high_bits == 0
             ? low
             : fmt::format("{} | {} << {}", low, plane("high", layout.high_bits), layout.low_bits);
}

// The bits of a pair's scale or offset.
std::string ProjectionWriter::factor(int64_t kind) const {
  const std::string run = fmt::format(
      "{}pair / {}", kind > 0 ? fmt::format("{} + ", SpanLayout::kSpan / layout.run) : "",
      layout.run / 4);
  return layout.factor_dtype == DType::f32
             ? fmt::format("w->factors[2 * ({}) + pair % 2]", run)
             : fmt::format("(ushort)(w->factors[{}] >> pair % 2 * 16)", run);
}

std::string ProjectionWriter::declare_weights() {
  const auto member = [](std::string_view name, int64_t words) {
    return words > 0 ? fmt::format("uint {}[{}];\n", name, words) : "";
  };
  k_.declare(fmt::format("typedef struct {{\n{}{}{}}} Weights;", member("low", layout.low_bits),
                         member("high", layout.high_bits),
                         member("factors", layout.factor_words())));
  const auto plane = [&](std::string_view name, int64_t bits, int64_t first) {
    const std::string lane = fmt::format("{} * lane", std::min<int64_t>(bits, 4));
    return load_words(k_.dialect, name, bits,
                      first > 0 ? fmt::format("{} + {}", first, lane) : lane,
                      4 * SpanLayout::kLanes);
  };
  k_.function(
      "Weights", "load_weights", fmt::format("{}const uint* record, int lane", k_.dialect.global),
      fmt::format(
          "Weights w;\n{}{}{}return w;", plane("low", layout.low_bits, 0),
          plane("high", layout.high_bits, SpanLayout::kLanes * layout.low_bits),
          load_words(k_.dialect, "factors", layout.factor_words(),
                     fmt::format("{} + lane / 4 * {}", layout.code_words(), layout.factor_words()),
                     4)));

  const auto real = [&](DType dtype, const std::string& bits) {
    return dtype == DType::f32 ? bitcast(k_, bits, DType::u32, dtype) : unpacked(k_, dtype, bits);
  };
  std::string body;
  if (layout.format == nullptr) {
    body = fmt::format("return {};", real(layout.dtype, layout.dtype == DType::f32
                                                            ? "w->low[2 * pair + j]"
                                                            : "(ushort)(w->low[pair] >> 16 * j)"));
  } else {
    // In the last digits of 2^23, a code needs no conversion.
    const std::string code =
        layout.format->levels.empty()
            ? fmt::format("({} - {}.0f)", real(DType::f32, "0x4b000000 | code"),
                          (1 << 23) + layout.zero)
            : level_function(k_, layout.format->levels) + "(code)";
    const std::string scale = real(layout.factor_dtype, factor(0));
    body = fmt::format("const uint code = (ushort)(({}) >> 16 * j);\nreturn {};", codes_of_pair(),
                       layout.kinds > 1 ? fmt::format("mad((float){}, {}, {})", code, scale,
                                                      real(layout.factor_dtype, factor(1)))
                                        : fmt::format("{} * {}", code, scale));
  }
  k_.function("float", "weight", "const Weights* w, int pair, int j", body);
  k_.constant("RECORD", layout.record_bytes() / 4);
  k_.pack(k_.operand(1), {.dtype = DType::u32, .size = layout.bytes() / 4, .spans = layout});
  return k_.address(k_.operand(1), {k_.operand_shape(1)});
}

void ProjectionWriter::declare_pairs() {
  std::string body = "return w->low[pair];";
  if (layout.format != nullptr && (terms.dtype != DType::f16 || layout.factor_dtype == DType::f32 ||
                                   !layout.format->levels.empty())) {
    body = "return two_halves(weight(w, pair, 0), weight(w, pair, 1));";
  } else if (layout.format != nullptr) {
    // Codes that share a byte need only one shift.
    const int64_t bits = layout.low_bits, in_word = SpanLayout::kPairs / bits;
    body = layout.high_bits > 0
               ? fmt::format("const uint up = 0, codes = {}, mask = ~0;\n", codes_of_pair())
               : fmt::format(
                     "const uint at = pair % {0} * {1}, up = at % 8, codes = w->low[pair / {0}] >> "
                     "at - up, mask = {2:#x} << up;\n",
                     in_word, bits, ((1 << bits) - 1) * 0x10001);
    body +=
        fmt::format(R"cuda(// Among the digits of a power of two, a code needs no conversion.
      const uint power = (25 - up << 10) * 0x10001;
      uint both;
      asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(both) : "r"(codes), "r"(mask), "r"(power));
      asm("sub.f16x2 %0, %0, %1;" : "+r"(both) : "r"(power + ({:#x} << up)));
      asm("{{.reg .b32 a, b; mov.b32 a, {{%1, %1}}; mov.b32 b, {{%2, %2}}; fma.rn.f16x2 %0, %0, a, b;}}"
      : "+r"(both) : "h"({}), "h"({}));
      return both;)cuda",
                    layout.zero * 0x10001, factor(0), layout.kinds > 1 ? factor(1) : "(ushort)0");
  }
  k_.function("uint", "two_weights", "const Weights* w, int pair", body);
}

Point ProjectionWriter::input(int64_t width, const std::string& guard) const {
  const Shape& shape = k_.operand_shape(0);
  const int64_t last = std::ssize(shape) - 1;
  return {shape, {{"part", {0}}, {"row", axes_between(1, last)}, {"term", {last}}}, width, guard};
}

Point ProjectionWriter::gain(int64_t width, const std::string& guard) const {
  return {{1, layout.depth}, {{"term", {1}}}, width, guard};
}

Point ProjectionWriter::result(int64_t width) const {
  const Shape& shape = k_.result().shape;
  const int64_t last = std::ssize(shape) - 1;
  return {shape, {{"row", iota(last)}, {"column", {last}}}, width};
}

void ProjectionWriter::write_result(const Point& point, std::string_view sum) {
  std::string factor;
  if (is_normed()) {
    factor = fmt::format("rsqrt(squares * {} + {})",
                         literal(1.0 / static_cast<double>(layout.depth), DType::f32),
                         literal(op.epsilon, DType::f32));
  } else if (op.scaling == Projection::Scaling::rows) {
    factor = k_.read(k_.stage.anchor.inputs.back(), {point.shape, {point.coordinates[0]}});
  }
  if (!factor.empty()) k_.line("const float factor = {};", factor);
  const int64_t sides = op.gate ? 2 : 1;
  k_.line("float total[{}][{}];", sides, point.width);
  k_.line("EACH(which, {}) EACH(j, {}) {{\ntotal[which][j] = 0;", sides, point.width);
  k_.line("const int line = {} + j;\n{}", op.gate ? "own / 8 * 16 + own % 8 + 8 * which" : "own",
          sum);
  if (!factor.empty()) k_.text("total[which][j] *= factor;");
  k_.close();
  const std::string_view j = point.width > 1 ? "j" : "0";
  const std::array totals{fmt::format("total[0][{}]", j), fmt::format("total[1][{}]", j)};
  k_.write(point, op.gate ? k_.apply(*op.gate, totals, point.width) : totals[0]);
}

void write(Writer& k, const Projection& op) {
  ProjectionWriter projection(k, op);
  if (projection.terms.parts == 0) return write_in_registers(k, projection);
  if (!has_many_rows(k.result().shape)) return write_for_few_rows(k, projection);
  const int64_t last = std::ssize(k.operand_shape(0)) - 1;
  const std::optional<BoxSource> boxes =
      k.as_boxes(k.operand(0), {{last}, axes_between(1, last), {0}});
  boxes&& k.limits.warp_groups&& k.operand_dtype(0) == projection.terms.dtype
      ? write_by_warp_groups(k, projection, *boxes)
      : write_for_many_rows(k, projection);
}

}  // namespace rabbet::gpu
