#include "backend/gpu/kernels/heads.h"

#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {

void Heads::locate(std::string_view tile) {
  k_.extent("heads", shape_[1]);
  k_.extent("queries", queries());
  k_.extent("keys", k_.operand_shape(1)[2]);
  k_.text("const int tiles = (queries - 1) / QUERIES + 1;");
  k_.line("const int top = {0} % tiles * QUERIES, head = {0} / tiles % heads;", tile);
  k_.line("const int batch = {} / tiles / heads, source = head / {};", tile,
          shape_[1] / k_.operand_shape(1)[1]);
  std::string length = "keys";
  if (op_.has_lengths) {
    const Point point{{shape_[0]}, {{"batch", {0}}}};
    length = fmt::format("min({}, keys)", k_.read(k_.stage.anchor.inputs.back(), point));
  }
  k_.line("const int length = {};\nint end = {};", length,
          skips() ? "min(length, top + QUERIES + length - queries)" : "length");
}

void Heads::inspect_skipped(int64_t threads) {
  k_.text("bool odd = false;");
  for (const size_t operand : {1, 2}) {
    const std::string name = operand == 1 ? "key" : "value";
    const int64_t size = k_.operand_shape(operand)[3], width = k_.width(name, size, kFloats);
    const std::string vectors = k_.number(name + "_vectors", size / width);
    k_.open("for (int item = max(end, 0) * {0} + thread; item < length * {0}; item += {1})",
            vectors, threads);
    k_.line("const int key = item / {0}, feature = item % {0} * {1};", vectors, width);
    k_.line("EACH(j, {}) odd |= !(fabs({}) <= 65504);\n}}", width,
            k_.read(k_.operand(operand), point(operand, width)));
  }
}

Point Heads::point(size_t operand, int64_t width, const std::string& guard) const {
  return {k_.operand_shape(operand),
          {{"batch", {0}},
           {operand == 0 ? "head" : "source", {1}},
           {operand == 0 ? "query" : "key", {2}},
           {"feature", {3}}},
          width,
          guard};
}

Heads::ScoreMask Heads::masking() {
  k_.text("const bool inside = query < queries && key < end;");
  const Point point{{shape_[0], shape_[1], queries(), k_.operand_shape(1)[2]},
                    {{"batch", {0}}, {"head", {1}}, {"query", {2}}, {"key", {3}}},
                    1,
                    "inside"};
  std::string bias = op_.has_mask ? k_.read(k_.operand(3), point) : "0";
  if (op_.causal)
    bias = fmt::format("(key <= query + length - queries ? 0 : -INFINITY){}",
                       op_.has_mask ? " + " + bias : "");
  return {op_.has_choice ? "inside && " + k_.read(k_.operand(4), point) : "inside",
          fmt::format("inside ? {} : -INFINITY", bias)};
}

void Heads::write(int64_t width, std::string_view sum) {
  if (!op_.guarded) return k_.write(result(width), fmt::format("{} * share", sum));
  k_.line("EACH(j, {0}) {1} = share < INFINITY ? {1} * share : 0;", width, sum);
  k_.unroll(1);
  k_.text("for (int key = share < INFINITY ? length : 0; key < length; ++key) {");
  k_.line("EACH(j, {}) {} += 0 * {};\n}}", width, sum, k_.read(k_.operand(2), point(2, width)));
  k_.write(result(width), std::string(sum));
}

}  // namespace rabbet::gpu
