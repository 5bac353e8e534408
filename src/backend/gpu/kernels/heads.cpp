#include "backend/gpu/kernels/heads.h"

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/new_rows.h"

namespace rabbet::gpu {

Heads::Heads(Writer& k, const CacheAttention& cached)
    : op{.scale = cached.scale, .has_mask = cached.has_mask, .causal = cached.causal},
      k_(k),
      shape_(k.result().shape),
      cached_(true),
      has_slots_(cached.has_slots),
      window_(cached.window) {}

Heads::Heads(Writer& k, const CacheStep& step)
    : Heads(k, CacheAttention{.scale = step.scale, .window = step.window}) {}

ValueId Heads::value(size_t operand) const {
  const Node& anchor = k_.stage.anchor;
  return operand > 0 && anchor.as<CacheStep>() ? anchor.outputs[operand] : anchor.inputs[operand];
}

int64_t Heads::window() const {
  constexpr int64_t kEndless = 1 << 30;
  return window_ > 0 ? std::min(window_, kEndless) : kEndless;
}

void Heads::find_keys() {
  if (k_.stage.anchor.as<CacheStep>()) {
    locate_new_rows(k_);
    return k_.text("const int length = exist ? start + queries : 0;");
  }
  const Point point{{shape_[0]}, {{"batch", {0}}}};
  const ValueId last = k_.stage.anchor.inputs.back();
  k_.extent("keys", k_.operand_shape(1)[2]);
  if (has_slots_) {
    k_.read_index("slot", last, point, k_.operand_shape(1)[0]);
  } else {
    k_.text("const int slot = batch;");
  }
  std::string length = "keys";
  if (cached_) length = fmt::format("max(min({}, keys), 0)", k_.read(k_.operand(3), point));
  if (op.has_lengths)
    length =
        fmt::format("min({}, keys)", k_.read(k_.operand(3 + op.has_mask + op.has_choice), point));
  k_.line("const int length = {}{};", has_slots_ ? "!slot_exists ? 0 : " : "", length);
}

void Heads::locate(std::string_view tile) {
  k_.extent("heads", shape_[1]);
  k_.extent("queries", queries());
  k_.text("const int tiles = (queries - 1) / QUERIES + 1;");
  k_.line("const int top = {0} % tiles * QUERIES, head = {0} / tiles % heads;", tile);
  k_.line("const int batch = {} / tiles / heads, source = head / {};", tile, shape_[1] / sources());
  find_keys();
  const bool skips = inspects() || (cached_ && op.causal);
  k_.line("const int begin = {};\nint end = {};",
          window_ > 0 ? fmt::format("max(top + length - queries - {}, 0)", window() - 1) : "0",
          skips ? "min(length, top + QUERIES + length - queries)" : "length");
}

void Heads::inspect_skipped(int64_t threads) {
  k_.text("bool odd = false;");
  for (const size_t operand : {1, 2}) {
    const std::string name = operand == 1 ? "key" : "value";
    const int64_t size = k_.operand_shape(operand)[3], width = widest(size, kFloats);
    const std::string vectors = k_.number(name + "_vectors", size / width);
    k_.open("for (int item = max(end, 0) * {0} + thread; item < length * {0}; item += {1})",
            vectors, threads);
    k_.line("const int key = item / {0}, feature = item % {0} * {1};", vectors, width);
    k_.line("EACH(j, {}) odd |= !(fabs({}) <= 65504);\n}}", width,
            k_.read(k_.operand(operand), point(operand, width)));
  }
}

void Heads::keep_odd_keys(int64_t threads) {
  if (!inspects()) return;
  inspect_skipped(threads);
  k_.local_array("int", "finds", threads);
  k_.text("finds[thread] = odd;");
  k_.barrier();
  k_.line("for (int i = 0; i < {}; ++i) end = finds[i] ? length : end;", threads);
}

void Heads::declare_small(std::string_view type) {
  k_.argument("most_keys", k_.operand_shape(1)[2]);
  k_.line("const {0} small = ({0})0.5f / most_keys;", type);
}

Point Heads::point(size_t operand, int64_t width, const std::string& guard) const {
  return {k_.graph.shape(value(operand)),
          {{operand == 0 ? "batch" : "slot", {0}},
           {operand == 0 ? "head" : "source", {1}},
           {operand == 0 ? "query" : "key", {2}},
           {"feature", {3}}},
          width,
          guard};
}

Point Heads::score_point() const {
  return {{shape_[0], shape_[1], queries(), k_.operand_shape(1)[2]},
          {{"batch", {0}}, {"head", {1}}, {"query", {2}}, {"key", {3}}},
          1,
          "inside"};
}

std::string Heads::given_bias() {
  return op.has_mask ? k_.read(k_.operand(cached_ ? 4 : 3), score_point()) : "0";
}

Heads::ScoreMask Heads::masking() {
  std::string inside = "query < queries && key < end";
  if (cached_ && op.causal) {
    inside += fmt::format(" && (uint)(query + length - queries - key) < {}", window());
  }
  k_.line("const bool inside = {};", inside);
  std::string bias = given_bias();
  if (op.causal && !cached_)
    bias = fmt::format("(key <= query + length - queries ? 0 : -INFINITY){}",
                       op.has_mask ? " + " + bias : "");
  return {op.has_choice ? "inside && " + k_.read(k_.operand(4), score_point()) : "inside",
          fmt::format("inside ? {} : -INFINITY", bias)};
}

void Heads::write(int64_t width, std::string_view sum) {
  if (cached_)
    return k_.write(result(width), fmt::format("share == INFINITY ? 0 : {} * share", sum));
  if (!op.guarded) return k_.write(result(width), fmt::format("{} * share", sum));
  k_.line("EACH(j, {0}) {1} = share < INFINITY ? {1} * share : 0;", width, sum);
  k_.unroll(1);
  k_.text("for (int key = share < INFINITY ? length : 0; key < length; ++key) {");
  k_.line("EACH(j, {}) {} += 0 * {};\n}}", width, sum, k_.read(k_.operand(2), point(2, width)));
  k_.write(result(width), std::string(sum));
}

}  // namespace rabbet::gpu
