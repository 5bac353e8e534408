// Attention over a cache on tensor cores. A row is one head of one query, and a group takes ROWS of
// those that share their keys. Each warp has the sums of 16, while chunks of keys and values
// flow through a ring of stages. For float32, queries and weights are each the sum of two TERMS.
#include <algorithm>
#include <numbers>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"
#include "backend/gpu/kernels/new_rows.h"

namespace rabbet::gpu {
namespace {

// A stage holds panels of so many keys by so many features.
constexpr int64_t kPanel = 64, kStages = 2;
// Longer values are shared by two groups, since a warp keeps their sums in registers.
constexpr int64_t kLongestKey = 256, kLongestPart = 128;

int64_t value_parts(int64_t size) { return size > kLongestPart ? 2 : 1; }

int64_t group_bytes(int64_t rows, int64_t key_size, int64_t value_size, bool half) {
  const int64_t key = round_up(key_size, kPanel);
  const int64_t value = round_up(value_size / value_parts(value_size), kPanel);
  return 2 * (kStages * kPanel * (key + value) + (half ? 1 : 2) * rows * key);
}

DType cache_halves(const Writer& k, const Heads& heads) {
  return k.graph.dtype(heads.value(1)) == DType::f16 ? DType::f16 : k.halves;
}

void locate_rows(Writer& k, Heads& heads) {
  k.extent("queries", heads.queries());
  k.extent("lines", k.result().shape[0] * heads.sources() * value_parts(heads.value_size()));
  k.text(R"(enum { THREADS = 2 * ROWS, CHUNK = 64, PANEL = CHUNK * 64 };
    enum { KEY_PANELS = (KEY_SIZE + 63) / 64, VALUE_PANELS = (VALUE_SIZE + 63) / 64 };
    // The last rows see the most keys, and go first.
    const int rows = queries * RATIO, top = ((rows - 1) / ROWS - group / lines) * ROWS;
    const int side = group % PARTS * VALUE_SIZE;
    const int source = group % lines / PARTS % SOURCES, batch = group % lines / PARTS / SOURCES;
    const auto row_of = [&](int lower) { return top + warp * 16 + lower * 8 + lane / 4; };)");
  k.wait_for_inputs();
  heads.find_keys();
  k.line("const auto last_key = [&](int row) {{ return {}; }};",
         heads.op.causal ? "min(row, rows - 1) / RATIO + length - queries" : "length - 1");
  k.text(
      R"(const int begin = max(last_key(top) - (WINDOW - 1), 0), end = last_key(top + ROWS - 1) + 1;
    // A line's vectors are permuted by its number, so that a column of them covers all banks.
    const auto within = [&](int lines, int line, int inner) { return (inner / 64 * lines + line) * 64 + (inner % 64 ^ line % 8 * 8); };
    const auto place = [&](int stage, int panel, int line, int inner) {
      return (ushort*)memory + (stage * (KEY_PANELS + VALUE_PANELS) + panel) * PANEL + within(CHUNK, line, inner);
    };
    const auto query_place = [&](int term, int line, int inner) {
      return place(STAGES, 0, 0, 0) + term * KEY_PANELS * ROWS * 64 + within(ROWS, line, inner);
    };)");
}

void stage_rows(Writer& k, const Heads& heads, size_t operand) {
  const bool is_key = operand == 1;
  k.line(R"(EACH(sweep, (CHUNK * {0} / 8 - 1) / THREADS + 1) {{
    const int line = (sweep * THREADS + thread) / ({0} / 8), inner = (sweep * THREADS + thread) % ({0} / 8) * 8;
    if (CHUNK * {0} / 8 % THREADS != 0 && line >= CHUNK) break;
    const int key = first + line, feature = {1}inner;
    const bool wanted = key < end;)",
         is_key ? "KEY_SIZE" : "VALUE_SIZE", is_key ? "" : "side + ");
  stage(
      k, heads.value(operand),
      is_key ? "place(stage, 0, line, inner)" : "place(stage, KEY_PANELS, line, inner)", kHalves,
      [&] { return heads.point(operand, kHalves, "wanted"); }, cache_halves(k, heads));
  k.close();
}

// Declares the `query` and the `head` of a row. Those beyond the last repeat it.
void locate_row(Writer& k, std::string_view row) {
  k.line(
      R"(const int row = min({}, rows - 1), query = row / RATIO, head = source * RATIO + row % RATIO;)",
      row);
}

void stage_queries(Writer& k, const Heads& heads) {
  k.text(R"(EACH(sweep, KEY_SIZE / 16) {
    const uint line = (sweep * THREADS + threadIdx.x) / (KEY_SIZE / 8), inner = (sweep * THREADS + threadIdx.x) % (KEY_SIZE / 8) * 8;)");
  locate_row(k, "top + (int)line");
  const bool is_step = k.stage.anchor.as<CacheStep>() != nullptr;
  const int64_t width = is_step ? turned_width(k, kHalves) : kHalves;
  k.line("float eight[8];\nEACH(part, {}) {{\nconst int feature = inner + part * {};",
         kHalves / width, width);
  k.line("EACH(j, {0}) eight[part * {0} + j] = {1};\n}}", width,
         is_step ? read_turned(k, CacheStep::kQ, "head", "query", width)
                 : k.read(k.operand(0), heads.point(0, width)));
  k.text(R"(Vector<uint, 4> terms[2];
    EACH(i, 4) two_terms(terms[0].part[i], terms[1].part[i], eight + 2 * i);
    EACH(term, TERMS) *(Vector<uint, 4>*)query_place(term, line, inner) = terms[term];
  })");
}

constexpr std::string_view kScoresByWarps = R"(EACH(n, CHUNK / 8) EACH(i, 4) score[n][i] = 0;
EACH(inner, KEY_SIZE / 16) {
  uint a[TERMS][4], b[4];
  EACH(term, TERMS) load_matrices(a[term], query_place(term, warp * 16 + lane % 16, inner * 16 + lane / 16 * 8));
  EACH(n, CHUNK / 16) {
    load_matrices(b, place(stage, 0, n * 16 + lane / 16 * 8 + lane % 8, inner * 16 + lane / 8 % 2 * 8));
    EACH(term, TERMS) EACH(j, 2) multiply_add(score[2 * n + j], a[term], b + 2 * j);
  }
})";
constexpr std::string_view kSumsByWarps = R"(EACH(inner, CHUNK / 16) EACH(n, VALUE_SIZE / 16) {
  uint b[4];
  load_transposed(b, place(stage, KEY_PANELS, inner * 16 + lane % 16, n * 16 + lane / 16 * 8));
  EACH(term, TERMS) EACH(j, 2) multiply_add(sum[2 * n + j], weight[inner][term], b + 2 * j);
})";

constexpr std::string_view kScoresByWarpGroups =
    R"(const ulong tiles = describe(place(stage, 0, 0, 0)), own_queries = describe(query_place(0, own_half * 64, 0));
start_products();
EACH(inner, KEY_SIZE / 16) EACH(term, TERMS) {
  const ulong a = own_queries + (term * KEY_PANELS * ROWS * 64 + within(ROWS, 0, inner * 16)) / 8;
  multiply_columns(score, a, tiles + within(CHUNK, 0, inner * 16) / 8, inner + term > 0);
}
commit_products();)";
constexpr std::string_view kSumsByWarpGroups =
    R"(EACH(inner, CHUNK / 16) EACH(term, TERMS) EACH(i, 4) asm volatile("" : "+r"(weight[inner][term][i]));
pin(sum);
start_products();
EACH(inner, CHUNK / 16) EACH(term, TERMS) EACH(panel, VALUE_PANELS) {
  multiply_add_rows(sum + 8 * panel, weight[inner][term], tiles + (KEY_PANELS + panel) * PANEL / 8 + inner * 16 * 8);
}
commit_products();
await_products(sum);)";

// Gives the power of two that a score stands for, over the `base`.
std::string mask_scores(Writer& k, Heads& heads) {
  const bool folds = !heads.op.has_mask && heads.op.scale > 0;
  if (folds) {
    k.text(
        "if (first + CHUNK - 1 > last_key(top) || last_key(top + ROWS - 1) - first >= WINDOW) {");
  }
  k.text(R"(EACH(lower, 2) EACH(n, CHUNK / 8) EACH(j, 2) {
    const int key = first + n * 8 + lane % 4 * 2 + j;
    const bool inside = (uint)(last_key(row_of(lower)) - key) < WINDOW;
    float& own = score[n][2 * lower + j];)");
  if (folds) {
    k.text("if (!inside) own = -INFINITY;\n}\n}");
    return fmt::format("fmaf(own, {0}, -base * {0})",
                       literal(heads.op.scale * std::numbers::log2e, DType::f32));
  }
  locate_row(k, "row_of(lower)");
  k.line("own = inside ? own * {} + {} : -INFINITY;\n}}", literal(heads.op.scale, DType::f32),
         heads.given_bias());
  return fmt::format("(own - base) * {}", literal(std::numbers::log2e, DType::f32));
}

void weigh_scores(Writer& k, const std::string& power) {
  k.function("float", "power_of_two", "float a", k.dialect.power_of_two);
  k.line(R"(EACH(lower, 2) {{
    float decay = peak[lower];
    EACH(n, CHUNK / 8) peak[lower] = fmaxf(peak[lower], fmaxf(score[n][2 * lower], score[n][2 * lower + 1]));
    EACH(bit, 2) peak[lower] = fmaxf(peak[lower], __shfl_xor_sync(0xffffffff, peak[lower], 1 << bit));
    const float base = peak[lower] == -INFINITY ? 0 : peak[lower];
    const auto weigh = [&](float& own) {{ return own = power_of_two({}); }};
    total[lower] *= weigh(decay);
    EACH(j, 2) EACH(n, VALUE_SIZE / 8) sum[n][2 * lower + j] *= decay;
    EACH(n, CHUNK / 8) total[lower] += weigh(score[n][2 * lower]) + weigh(score[n][2 * lower + 1]);
  }}
  uint weight[CHUNK / 16][2][4];
  EACH(n, CHUNK / 8) EACH(lower, 2) two_terms(weight[n / 2][0][n % 2 * 2 + lower], weight[n / 2][1][n % 2 * 2 + lower], score[n] + 2 * lower);)",
         power);
}

void read_chunks(Writer& k, Heads& heads, bool together) {
  if (together) k.text("const int own_half = __shfl_sync(0xffffffff, warp / 4, 0);");
  k.text(R"(
    float peak[2] = {-INFINITY, -INFINITY}, total[2] = {}, sum[8 * VALUE_PANELS][4] = {}, score[CHUNK / 8][4] = {};
    #pragma unroll 1
    for (int first = begin, stage = 0; first < end; first += CHUNK, stage = stage + 1 < STAGES ? stage + 1 : 0) {
      await_all_but<STAGES - 2>();)");
  if (together) k.text(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
  k.barrier();
  if (together) k.text(kScoresByWarpGroups);
  k.text("stage_chunk(stage > 0 ? stage - 1 : STAGES - 1, first + (STAGES - 1) * CHUNK);");
  k.text(together ? "await_products(score);" : kScoresByWarps);
  weigh_scores(k, mask_scores(k, heads));
  k.text(together ? kSumsByWarpGroups : kSumsByWarps);
  k.close();
}

}  // namespace

bool suits_tensor_cores(const Type& keys, const Type& values, const DeviceLimits& limits,
                        bool half) {
  const int64_t key = keys.shape[3], value = values.shape[3];
  const auto fits = [](int64_t size, int64_t parts) {
    return size > 0 && size <= kLongestKey && size % (parts * kFragment) == 0;
  };
  return limits.tensor_cores && (keys.dtype == DType::f16 || (half && keys.dtype == DType::f32)) &&
         fits(key, 1) && fits(value, value_parts(value)) &&
         group_bytes(kPanel, key, value, half) <= limits.local_bytes;
}

void write_cached_on_tensor_cores(Writer& k, Heads& heads) {
  const int64_t parts = value_parts(heads.value_size());
  const int64_t ratio = k.result().shape[1] / heads.sources();
  const auto bytes = [&](int64_t rows) {
    return group_bytes(rows, heads.key_size(), heads.value_size(), k.half);
  };
  const int64_t rows = bytes(2 * kPanel) <= k.limits.local_bytes ? 2 * kPanel : kPanel;
  const bool together = k.limits.warp_groups;
  // One group multiplies while the other exponentiates, if the registers hold two.
  const bool small =
      std::max(heads.key_size(), heads.value_size()) <= (k.half && together ? 2 * kPanel : kPanel);
  k.launch("cache_attention",
           k.result().shape[0] * heads.sources() * parts * ceil_div(heads.queries() * ratio, rows),
           2 * rows, bytes(rows));
  k.keep_resident(small ? 2 : 1);
  k.constant("ROWS", rows);
  k.constant("STAGES", kStages);
  k.constant("TERMS", k.half ? 1 : 2);
  k.constant("PARTS", parts);
  k.constant("RATIO", ratio);
  k.constant("SOURCES", heads.sources());
  k.constant("WINDOW", heads.window());
  k.constant("KEY_SIZE", heads.key_size());
  k.constant("VALUE_SIZE", heads.value_size() / parts);
  use_tensor_cores(k, cache_halves(k, heads));
  if (together) use_panel_products(k);
  declare_two_terms(k, cache_halves(k, heads));
  locate_rows(k, heads);
  k.text("const auto stage_chunk = [&](int stage, int first) {\nif (first < end) {");
  stage_rows(k, heads, 1);
  stage_rows(k, heads, 2);
  k.text("}\ncommit();\n};\n\nEACH(stage, STAGES - 1) stage_chunk(stage, begin + stage * CHUNK);");
  stage_queries(k, heads);
  read_chunks(k, heads, together);
  k.text(R"(
    EACH(lower, 2) {
      EACH(bit, 2) total[lower] += __shfl_xor_sync(0xffffffff, total[lower], 1 << bit);
      const float share = 1 / total[lower];)");
  locate_row(k, "row_of(lower)");
  k.text(R"(if (row_of(lower) < rows) EACH(n, VALUE_SIZE / 8) {
    const int feature = side + n * 8 + lane % 4 * 2;)");
  heads.write(2, "sum[n][2 * lower + j]");
  k.close(2);
}

}  // namespace rabbet::gpu
