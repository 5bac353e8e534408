// Attention with no matrix of scores: keys come in chunks, and each query keeps a running `peak`
// score, the `total` of exp(score - peak), and the values weighted likewise.
#include <algorithm>

#include "backend/gpu/kernels/cuda/tensor_cores.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

class Heads {
 public:
  Heads(Writer& k, const Attention& op) : k_(k), op_(op), shape_(k.result().shape) {}

  int64_t queries() const { return shape_[2]; }
  int64_t key_size() const { return k_.operand_shape(0)[3]; }
  int64_t value_size() const { return shape_[3]; }
  int64_t tiles(int64_t size) const { return shape_[0] * shape_[1] * ceil_div(queries(), size); }

  // Declares which queries `tile` has: QUERIES of them from `top`, in one `batch` and `head`.
  // They see the keys before `end`.
  void locate(std::string_view tile) {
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

  // Whether keys that all the queries' causal masks hide are left out.
  bool skips() const { return op_.causal && !op_.has_mask; }

  // Declares `odd`: whether this thread finds a key or value after `end` that may give NaN even
  // when hidden. If any thread does, nothing may be left out.
  void inspect_skipped(int64_t threads) {
    k_.text("bool odd = false;");
    for (const size_t operand : {1, 2}) {
      const std::string name = operand == 1 ? "key" : "value";
      const int64_t size = k_.operand_shape(operand)[3], width = k_.width(name, size, 4);
      const std::string vectors = k_.number(name + "_vectors", size / width);
      k_.open("for (int item = max(end, 0) * {0} + thread; item < length * {0}; item += {1})",
              vectors, threads);
      k_.line("const int key = item / {0}, feature = item % {0} * {1};", vectors, width);
      k_.line("EACH(j, {}) odd |= !(fabs({}) <= 65504);\n}}", width,
              k_.read(k_.operand(operand), point(operand, width)));
    }
  }

  // Operand 0, 1 or 2, at `query` or `key`, and `feature`.
  Point point(size_t operand, int64_t width, const std::string& guard = "") const {
    return {k_.operand_shape(operand),
            {{"batch", {0}},
             {operand == 0 ? "head" : "source", {1}},
             {operand == 0 ? "query" : "key", {2}},
             {"feature", {3}}},
            width,
            guard};
  }
  Point result(int64_t width) const { return {shape_, point(0, width).coordinates, width}; }

  // Whether the product of `query` and `key` counts, and what is added to it.
  struct ScoreMask {
    std::string chosen, bias;
  };
  ScoreMask masking() {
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

  // Writes `sum` times `share`, which is 1 / the total weight. Where a guard takes a softmax for 0,
  // values that are not finite still give NaN.
  void write(int64_t width, std::string_view sum) {
    if (!op_.guarded) return k_.write(result(width), fmt::format("{} * share", sum));
    k_.line("EACH(j, {0}) {1} = share < INFINITY ? {1} * share : 0;", width, sum);
    k_.unroll(1);
    k_.text("for (int key = share < INFINITY ? length : 0; key < length; ++key) {");
    k_.line("EACH(j, {}) {} += 0 * {};\n}}", width, sum, k_.read(k_.operand(2), point(2, width)));
    k_.write(result(width), std::string(sum));
  }

 private:
  Writer& k_;
  const Attention& op_;
  const Shape& shape_;
};

// Each thread scores one key of the chunk against all the group's queries.
void score_keys(Writer& k, Heads& heads, const Attention& op, DType dtype) {
  const int64_t step = k.width("key", heads.key_size(), 4);
  k.line("{} dot[QUERIES] = {{0}};", register_type(dtype));
  k.unroll(4);
  k.open("for (int feature = 0; feature < {}; feature += {})",
         k.number("key_size", heads.key_size()), step);
  k.text("const int key = min(first + thread, end - 1);");
  const std::string key = k.read(k.operand(1), heads.point(1, step));
  k.text("EACH(i, QUERIES) {\nconst int query = min(top + i, queries - 1);");
  k.line("EACH(j, {}) dot[i] += {} * {};", step, k.read(k.operand(0), heads.point(0, step)), key);
  k.close(2);
  k.text("EACH(i, QUERIES) {\nconst int query = top + i, key = first + thread;");
  const auto [chosen, bias] = heads.masking();
  k.line("scores[i * CHUNK + thread] = ({} ? dot[i] : 0) * {} + ({});\n}}", chosen,
         literal(op.scale, dtype), bias);
}

// SPAN threads share a query, each with one vector of its result.
void write_plain(Writer& k, Heads& heads, const Attention& op) {
  const DType dtype = sum_type(k.result().dtype);
  const std::string_view type = register_type(dtype);
  const int64_t width = k.width("value", heads.value_size(), 4),
                vectors = heads.value_size() / width;
  const int64_t threads = std::min<int64_t>(k.limits.group_threads, 64);
  const int64_t span = std::min(threads, std::max<int64_t>(8, power_of_two(vectors)));
  const int64_t parts = ceil_div(vectors, span);
  const auto exp = [&](const std::string& x) { return spell(k, Opcode::exp, dtype, {x}, k.half); };
  k.launch("attention", heads.tiles(threads / span) * parts, threads);
  k.constant("CHUNK", threads);
  k.constant("SPAN", span);
  k.constant("QUERIES", threads / span);
  k.constant("PARTS", parts);
  k.constant("WIDTH", width);
  k.extent("value_size", heads.value_size());
  k.local_array(type, "scores", threads / span * threads);
  heads.locate("group / PARTS");
  if (heads.skips()) {
    heads.inspect_skipped(threads);
    k.text("scores[thread] = odd;");
    k.barrier();
    k.text("for (int i = 0; i < CHUNK; ++i) end = scores[i] != 0 ? length : end;");
    k.barrier();
  }
  k.text("const int own = thread / SPAN, wanted = (group % PARTS * SPAN + thread % SPAN) * WIDTH;");
  k.line("{} peak = -INFINITY, total = 0, sum[WIDTH] = {{0}};", type);
  k.text("// Keeps huge values from overflowing before a later peak takes their weight away.");
  k.line("const {0} small = ({0})0.5f / keys;", type);

  k.text("\nfor (int first = 0; first < end; first += CHUNK) {");
  score_keys(k, heads, op, dtype);
  k.barrier();
  k.line("const {} before = peak;", type);
  k.text("for (int i = 0; i < CHUNK; ++i) peak = fmax(peak, scores[own * CHUNK + i]);");
  k.line("const {} base = peak == -INFINITY ? 0 : peak, decay = {};", type, exp("before - base"));
  k.text("total *= decay;\nEACH(j, WIDTH) sum[j] *= decay;");
  k.unroll(8);
  k.text(R"(for (int key = first; key < min(first + CHUNK, end); ++key) {
              const int feature = min(wanted, value_size - WIDTH);)");
  k.line("const {} weight = {} * small;\ntotal += weight;", type,
         exp("scores[own * CHUNK + key - first] - base"));
  k.line("EACH(j, WIDTH) sum[j] += weight * {};\n}}", k.read(k.operand(2), heads.point(2, width)));
  k.barrier();
  k.close();

  k.text(R"(
            const int query = top + own, feature = wanted;
            if (query >= queries || feature >= value_size) return;)");
  k.line("const {} share = 1 / total;", type);
  heads.write(width, "sum[j]");
}

constexpr int64_t kChunk =
    64;  // Keys of a warp at a time, and queries of a group, on tensor cores.

int64_t core_bytes(const Heads& heads, int64_t slices) {
  const int64_t key = heads.key_size() + kHalves, value = heads.value_size() + kHalves;
  return kChunk * (key + 2 * slices * (key + value)) * 2;
}

void stage_chunk(Writer& k, const Heads& heads, size_t operand, std::string_view tile) {
  const std::string_view size = operand == 2 ? "VALUE_SIZE" : "KEY_SIZE";
  k.open("EACH(sweep, {} / 16)", size);
  k.line(
      "const int item = (sweep * 128 * SLICES + thread) * 8, line = item / {0}, feature = item % "
      "{0};",
      size);
  if (operand == 0) k.text("if (line >= QUERIES) break;");
  k.text(operand == 0 ? "const int query = top + line;\nconst bool wanted = query < queries;"
                      : "const int key = first + line;\nconst bool wanted = key < end;");
  stage(k, k.operand(operand), fmt::format("{} + line * ({} + 8) + feature", tile, size), kHalves,
        [&] { return heads.point(operand, kHalves, "wanted"); });
  k.close();
}

constexpr std::string_view kCoreScores = R"(await_all_but<1>();
__syncthreads();
float score[CHUNK / 8][4] = {};
EACH(inner, KEY_SIZE / 16) {
  uint a[4], b[4];
  load_matrices(a, query_tile + (warp % 4 * 16 + lane % 16) * (KEY_SIZE + 8) + inner * 16 + lane / 16 * 8);
  EACH(n, CHUNK / 16) {
    load_matrices(b, key_tile(first) + (slice * CHUNK + n * 16 + lane / 16 * 8 + lane % 8) * (KEY_SIZE + 8) + inner * 16 + lane / 8 % 2 * 8);
    EACH(j, 2) multiply_add(score[2 * n + j], a, b + 2 * j);
  }
})";

constexpr std::string_view kCoreSums =
    R"(EACH(n, CHUNK / 8) EACH(i, 4) score[n][i] = score[n][i] * scale + bias[n][i];
EACH(lower, 2) {
  const float before = peak[lower];
  EACH(n, CHUNK / 8) EACH(j, 2) peak[lower] = fmaxf(peak[lower], score[n][2 * lower + j]);
  EACH(bit, 2) peak[lower] = fmaxf(peak[lower], __shfl_xor_sync(0xffffffff, peak[lower], 1 << bit));
  const float base = peak[lower] == -INFINITY ? 0 : peak[lower], decay = quick_exp(before - base);
  total[lower] *= decay;
  EACH(n, VALUE_SIZE / 8) EACH(j, 2) sum[n][2 * lower + j] *= decay;
  EACH(n, CHUNK / 8) EACH(j, 2) total[lower] += score[n][2 * lower + j] = quick_exp(score[n][2 * lower + j] - base);
}
EACH(inner, CHUNK / 16) {
  uint a[4], b[4];
  EACH(i, 4) a[i] = two_halves(score[2 * inner + i / 2][i % 2 * 2], score[2 * inner + i / 2][i % 2 * 2 + 1]);
  EACH(n, VALUE_SIZE / 16) {
    load_transposed(b, value_tile(first) + (slice * CHUNK + inner * 16 + lane % 16) * (VALUE_SIZE + 8) + n * 16 + lane / 16 * 8);
    EACH(j, 2) multiply_add(sum[2 * n + j], a, b + 2 * j);
  }
}
__syncthreads();)";

constexpr std::string_view kJoinSlices = R"(
// The second slice hands its results to the first, through the keys' tiles.
const auto handed = [&](int i) -> float& { return ((float*)key_tile(0))[i * 128 + thread % 128]; };
__syncthreads();
if (slice == 1) {
  EACH(lower, 2) handed(lower) = peak[lower], handed(2 + lower) = total[lower];
  EACH(n, VALUE_SIZE / 8) EACH(i, 4) handed(4 + 4 * n + i) = sum[n][i];
}
__syncthreads();
if (slice == 1) return;
EACH(lower, 2) {
  const float both = fmaxf(peak[lower], handed(lower)), base = both == -INFINITY ? 0 : both;
  const float own = quick_exp(peak[lower] - base), other = quick_exp(handed(lower) - base);
  total[lower] = total[lower] * own + handed(2 + lower) * other;
  EACH(n, VALUE_SIZE / 8) EACH(j, 2) {
    sum[n][2 * lower + j] = sum[n][2 * lower + j] * own + handed(4 + 4 * n + 2 * lower + j) * other;
  }
})";

// Four warps take 16 queries each; if groups are few, a second slice of four shares the keys. One
// chunk loads while the one before is multiplied.
void write_on_cores(Writer& k, Heads& heads, const Attention& op) {
  const bool shared = heads.tiles(kChunk) <= k.limits.units && k.operand_shape(1)[2] > kChunk &&
                      2 * core_bytes(heads, 2) <= k.limits.local_bytes;
  const int64_t slices = k.settle({shared ? 2 : 1})[0];
  k.launch("attention", heads.tiles(kChunk), 4 * kWarp * slices, core_bytes(heads, slices));
  k.keep_resident(slices);
  k.constant("SLICES", slices);
  k.constant("STEP", slices * kChunk);
  k.constant("CHUNK", kChunk);
  k.constant("QUERIES", kChunk);
  k.constant("KEY_SIZE", heads.key_size());
  k.constant("VALUE_SIZE", heads.value_size());
  use_tensor_cores(k);
  k.function("float", "quick_exp", "float a", k.dialect.quick_exp);
  heads.locate("group");
  if (heads.skips()) {
    heads.inspect_skipped(4 * kWarp * slices);
    k.text("if (__syncthreads_or(odd)) end = length;");
  }
  k.line("const float scale = {};", literal(op.scale, DType::f32));
  k.text(R"(const int slice = SLICES > 1 ? warp / 4 : 0;
            ushort* const query_tile = (ushort*)memory;
            const auto key_tile = [&](int first) { return query_tile + (QUERIES + first % (2 * STEP)) * (KEY_SIZE + 8); };
            const auto value_tile = [&](int first) { return key_tile(0) + 2 * STEP * (KEY_SIZE + 8) + first % (2 * STEP) * (VALUE_SIZE + 8); };
            const auto stage_chunk = [&](int first) {)");
  stage_chunk(k, heads, 1, "key_tile(first)");
  stage_chunk(k, heads, 2, "value_tile(first)");
  k.text("};\n\n");
  stage_chunk(k, heads, 0, "query_tile");
  k.text(R"(stage_chunk(0);
            commit();
            float peak[2] = {-INFINITY, -INFINITY}, total[2] = {}, sum[VALUE_SIZE / 8][4] = {};
            for (int first = 0; first < end; first += STEP) {
              if (first + STEP < end) stage_chunk(first + STEP);
              commit();
              float bias[CHUNK / 8][4];)");
  if (op.has_choice) k.text("uint chosen = 0;");
  k.text(R"(EACH(n, CHUNK / 8) EACH(i, 4) {
                const int query = top + warp % 4 * 16 + i / 2 * 8 + lane / 4, key = first + slice * CHUNK + n * 8 + lane % 4 * 2 + i % 2;)");
  const auto [chosen, bias] = heads.masking();
  if (op.has_choice) k.line("chosen |= (uint)({}) << (4 * n + i);", chosen);
  k.line("bias[n][i] = {};\n}}", bias);
  k.text(kCoreScores);
  if (op.has_choice)
    k.text("EACH(n, CHUNK / 8) EACH(i, 4) if (!(chosen >> (4 * n + i) & 1)) score[n][i] = 0;");
  k.text(kCoreSums);
  k.text("}\n\nawait_all_but<0>();");
  if (slices > 1) k.text(kJoinSlices);
  k.text(R"(EACH(lower, 2) {
              EACH(bit, 2) total[lower] += __shfl_xor_sync(0xffffffff, total[lower], 1 << bit);
              const float share = 1 / total[lower];
              const int query = top + warp % 4 * 16 + lower * 8 + lane / 4;
              if (query < queries) EACH(n, VALUE_SIZE / 8) {
                const int feature = n * 8 + lane % 4 * 2;)");
  heads.write(2, "sum[n][2 * lower + j]");
  k.close(2);
}

}  // namespace

void write(Writer& k, const Attention& op) {
  Heads heads(k, op);
  const auto fits = [](int64_t size) { return size > 0 && size <= 128 && size % 16 == 0; };
  if (k.half && k.limits.tensor_cores && k.result().dtype != DType::f64 && fits(heads.key_size()) &&
      fits(heads.value_size()) && core_bytes(heads, 1) <= k.limits.local_bytes) {
    return write_on_cores(k, heads, op);
  }
  write_plain(k, heads, op);
}

}  // namespace rabbet::gpu
