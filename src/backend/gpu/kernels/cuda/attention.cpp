// Attention on tensor cores. A warp has the sums of 16 queries. If groups are few, two slices of
// four warps take turns at the chunks of keys, each through a ring of stages of its own.
#include <algorithm>
#include <numbers>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

// Keys of a warp at a time, and queries of four warps.
constexpr int64_t kChunk = 64;
// A warp keeps the sums for a whole head in registers.
constexpr int64_t kLargestHead = 128;

struct HeadTile {
  int64_t slices = 1, stages = 2;
  bool by_warp_groups = false;

  int64_t threads() const { return 4 * kWarp * slices; }
  // Warp groups read panels of 64 features. For warps, a longer line spreads over the banks.
  int64_t pitch(int64_t size) const {
    return by_warp_groups ? round_up(size, kChunk) : size + kHalves;
  }
  int64_t bytes(const Heads& heads) const {
    const int64_t key = pitch(heads.key_size()), value = pitch(heads.value_size());
    return 2 * kChunk * (key + slices * stages * (key + value));
  }
};

HeadTile choose_head_tile(const Writer& k, const Heads& heads) {
  const int64_t room = k.limits.local_bytes;
  HeadTile tile{.by_warp_groups = k.limits.warp_groups &&
                                  std::min(heads.key_size(), heads.value_size()) > kChunk / 2};
  const int64_t keys = k.operand_shape(1)[2], load = ceil_div(heads.tiles(kChunk), k.limits.units);
  if (load <= 2 && keys > load * load * kChunk) tile.slices = 2;
  if (2 * tile.bytes(heads) > room) tile.slices = 1;
  // A third stage may not keep 16 warps from being resident.
  tile.stages = 3;
  if (tile.bytes(heads) * 16 * kWarp > room * tile.threads()) tile.stages = 2;
  return tile;
}

void locate_tiles(Writer& k, const HeadTile& tile) {
  k.text(R"(enum { STEP = SLICES * CHUNK };
    const int slice = SLICES > 1 ? __shfl_sync(0xffffffff, warp / 4, 0) : 0, warp_top = warp % 4 * 16;
    ushort* const query_tile = (ushort*)memory;
    const auto key_tile = [&](int stage) { return query_tile + QUERIES * KEY_PITCH + (slice * STAGES + stage) * CHUNK * (KEY_PITCH + VALUE_PITCH); };
    const auto value_tile = [&](int stage) { return key_tile(stage) + CHUNK * KEY_PITCH; };
    const auto within = [&](uint pitch, uint line, uint inner) {)");
  k.text(tile.by_warp_groups
             ? "return (inner / 64 * CHUNK + line) * 64 + (inner % 64 ^ line % 8 * 8);\n};"
             : "return line * pitch + inner;\n};");
}

// All threads stage the queries, and a slice's its keys and values.
void stage_chunk(Writer& k, const Heads& heads, size_t operand, std::string_view tile) {
  const std::string_view kind = operand == 2 ? "VALUE" : "KEY";
  k.line(R"(EACH(sweep, (CHUNK * {0}_SIZE / 8 - 1) / ({1}) + 1) {{
    const uint item = sweep * {1} + threadIdx.x % ({1}), line = item / ({0}_SIZE / 8), feature = item % ({0}_SIZE / 8) * 8;
    if (line >= CHUNK) break;)",
         kind, operand == 0 ? "128 * SLICES" : "128");
  k.text(operand == 0 ? "const int query = top + line;\nconst bool wanted = query < queries;"
                      : "const int key = first + line;\nconst bool wanted = key < end;");
  stage(
      k, k.operand(operand), fmt::format("{} + within({}_PITCH, line, feature)", tile, kind),
      kHalves, [&] { return heads.point(operand, kHalves, "wanted"); }, core_halves(k));
  k.close();
}

constexpr std::string_view kWarpScores = R"(EACH(n, CHUNK / 8) EACH(i, 4) score[n][i] = 0;
EACH(inner, KEY_SIZE / 16) {
  uint a[4], b[4];
  load_matrices(a, query_tile + (warp_top + lane % 16) * KEY_PITCH + inner * 16 + lane / 16 * 8);
  EACH(n, CHUNK / 16) {
    load_matrices(b, key_tile(stage) + (n * 16 + lane / 16 * 8 + lane % 8) * KEY_PITCH + inner * 16 + lane / 8 % 2 * 8);
    EACH(j, 2) multiply_add(score[2 * n + j], a, b + 2 * j);
  }
})";
constexpr std::string_view kWarpSums = R"(EACH(inner, CHUNK / 16) EACH(n, VALUE_SIZE / 16) {
  uint b[4];
  load_transposed(b, value_tile(stage) + (inner * 16 + lane % 16) * VALUE_PITCH + n * 16 + lane / 16 * 8);
  EACH(j, 2) multiply_add(sum[2 * n + j], weight[inner], b + 2 * j);
})";

constexpr std::string_view kGroupScores =
    R"(const ulong own_queries = describe(query_tile), own_keys = describe(key_tile(stage));
start_products();
EACH(inner, KEY_SIZE / 16) {
  multiply_columns(score, own_queries + within(0, 0, inner * 16) / 8, own_keys + within(0, 0, inner * 16) / 8, inner > 0);
}
commit_products();)";
constexpr std::string_view kGroupSums =
    R"(EACH(inner, CHUNK / 16) EACH(i, 4) asm volatile("" : "+r"(weight[inner][i]));
pin(sum);
start_products();
EACH(inner, CHUNK / 16) EACH(panel, VALUE_PITCH / 64) {
  multiply_add_rows(sum + 8 * panel, weight[inner], own_keys + (CHUNK * KEY_PITCH + within(0, inner * 16, panel * 64)) / 8);
}
commit_products();
await_products(sum);)";

// Queries beyond the last repeat it.
constexpr std::string_view kEachScore = R"(EACH(n, CHUNK / 8) EACH(i, 4) {
  const int query = min(top + warp_top + i / 2 * 8 + lane / 4, queries - 1), key = first + n * 8 + lane % 4 * 2 + i % 2;)";

constexpr std::string_view kWeighScores = R"(EACH(lower, 2) {
  const float before = peak[lower];
  EACH(n, CHUNK / 8) peak[lower] = fmaxf(peak[lower], fmaxf(score[n][2 * lower], score[n][2 * lower + 1]));
  EACH(bit, 2) peak[lower] = fmaxf(peak[lower], __shfl_xor_sync(0xffffffff, peak[lower], 1 << bit));
  const float decay = weigh(before, peak[lower]);
  total[lower] *= decay;
  EACH(n, VALUE_SIZE / 8) EACH(j, 2) sum[n][2 * lower + j] *= decay;
  EACH(n, CHUNK / 8) EACH(j, 2) total[lower] += score[n][2 * lower + j] = weigh(score[n][2 * lower + j], peak[lower]);
}
uint weight[CHUNK / 16][4];
EACH(n, CHUNK / 8) EACH(lower, 2) weight[n / 2][n % 2 * 2 + lower] = two_halves(score[n][2 * lower], score[n][2 * lower + 1]);)";

constexpr std::string_view kJoinSlices = R"(
// The second slice hands its results to the first.
const auto handed = [&](int i) -> float& { return ((float*)memory)[i * 128 + thread % 128]; };
__syncthreads();
if (slice == 1) {
  EACH(lower, 2) handed(lower) = peak[lower], handed(2 + lower) = total[lower];
  EACH(n, VALUE_SIZE / 8) EACH(i, 4) handed(4 + 4 * n + i) = sum[n][i];
}
__syncthreads();
if (slice == 1) return;
EACH(lower, 2) {
  const float both = fmaxf(peak[lower], handed(lower));
  const float own = weigh(peak[lower], both), other = weigh(handed(lower), both);
  total[lower] = total[lower] * own + handed(2 + lower) * other;
  EACH(n, VALUE_SIZE / 8) EACH(j, 2) {
    sum[n][2 * lower + j] = sum[n][2 * lower + j] * own + handed(4 + 4 * n + 2 * lower + j) * other;
  }
})";

// With no mask, the scale is part of the power, and only chunks at an edge have keys to hide.
bool folds_scale(const Attention& op) { return !op.has_mask && !op.has_choice && op.scale > 0; }

// A mask starts to load before the scores are wanted.
void load_mask(Writer& k, Heads& heads) {
  k.text("float bias[CHUNK / 8][4];");
  if (heads.op.has_choice) k.text("uint chosen = 0;");
  k.text(kEachScore);
  const auto [chosen, bias] = heads.masking();
  if (heads.op.has_choice) k.line("chosen |= (uint)({}) << (4 * n + i);", chosen);
  k.line("bias[n][i] = {};\n}}", bias);
}

void mask_chunk(Writer& k, Heads& heads) {
  if (!folds_scale(heads.op)) {
    return k.line("EACH(n, CHUNK / 8) EACH(i, 4) score[n][i] = mad({}score[n][i], {}, bias[n][i]);",
                  heads.op.has_choice ? "!(chosen >> (4 * n + i) & 1) ? 0 : " : "",
                  literal(heads.op.scale, DType::f32));
  }
  k.open("if (first + CHUNK > {})",
         heads.op.causal ? "min(end, top + length - queries + 1)" : "end");
  k.text(kEachScore);
  k.line("score[n][i] += {};", heads.masking().bias);
  k.close(2);
}

void attend_to_chunks(Writer& k, Heads& heads, const HeadTile& tile) {
  const bool folds = folds_scale(heads.op);
  k.function("float", "power_of_two", "float a", k.dialect.power_of_two);
  k.function("float", "weigh", "float score, float peak",
             fmt::format("return power_of_two((score - (peak == -INFINITY ? 0 : peak)) * {});",
                         literal((folds ? heads.op.scale : 1) * std::numbers::log2e, DType::f32)));
  k.line(
      R"(float peak[2] = {{-INFINITY, -INFINITY}}, total[2] = {{}}, sum[{} / 8][4] = {{}}, score[CHUNK / 8][4] = {{}};
    #pragma unroll 1
    for (int first = slice * CHUNK, stage = 0; first < end; first += STEP, stage = stage + 1 < STAGES ? stage + 1 : 0) {{)",
      tile.by_warp_groups ? "VALUE_PITCH" : "VALUE_SIZE");
  if (!folds) load_mask(k, heads);
  k.text("await_all_but<STAGES - 2>();");
  if (tile.by_warp_groups)
    k.text(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
  k.text(tile.slices > 1 ? R"(asm volatile("bar.sync %0, 128;" ::"r"(1 + slice) : "memory");)"
                         : k.dialect.barrier);
  if (tile.by_warp_groups) k.text(kGroupScores);
  k.text("stage_chunk(stage > 0 ? stage - 1 : STAGES - 1, first + (STAGES - 1) * STEP);");
  k.text(tile.by_warp_groups ? "await_products(score);" : kWarpScores);
  mask_chunk(k, heads);
  k.text(kWeighScores);
  k.text(tile.by_warp_groups ? kGroupSums : kWarpSums);
  k.text("}\n\nawait_all_but<0>();");
}

void write_queries(Writer& k, Heads& heads) {
  k.text(
      R"(EACH(lower, 2) EACH(bit, 2) total[lower] += __shfl_xor_sync(0xffffffff, total[lower], 1 << bit);
            EACH(lower, 2) {
              const float share = 1 / total[lower];
              const int query = top + warp_top + lower * 8 + lane / 4;
              if (query >= queries) continue;)");
  if (heads.op.guarded) {
    // The guard's loops are rare, and stay out of the way.
    k.text(R"(if (__builtin_expect(!(share < INFINITY), 0)) {
                #pragma unroll 1
                for (int feature = lane % 4 * 2; feature < VALUE_SIZE; feature += 8) {
                  float none[2] = {};)");
    heads.write(2, "none[j]");
    k.text("}\ncontinue;\n}");
  }
  k.text("EACH(n, VALUE_SIZE / 8) {\nconst int feature = n * 8 + lane % 4 * 2;");
  k.write(heads.result(2), "sum[n][2 * lower + j] * share");
  k.close(2);
}

}  // namespace

bool suits_tensor_cores(const Writer& k, const Heads& heads) {
  const auto fits = [](int64_t size) {
    return size > 0 && size <= kLargestHead && size % kFragment == 0;
  };
  return k.half && k.limits.tensor_cores && k.result().dtype != DType::f64 &&
         fits(heads.key_size()) && fits(heads.value_size()) &&
         HeadTile().bytes(heads) <= k.limits.local_bytes;
}

void write_on_tensor_cores(Writer& k, Heads& heads) {
  const HeadTile tile = choose_head_tile(k, heads);
  const int64_t groups = heads.tiles(kChunk);
  launch_spread(k, "attention", groups, tile.threads(), tile.bytes(heads),
                groups <= k.limits.units);
  k.keep_resident(tile.slices);
  k.constant("QUERIES", kChunk);
  k.constant("SLICES", tile.slices);
  k.constant("STAGES", tile.stages);
  k.constant("CHUNK", kChunk);
  k.constant("KEY_SIZE", heads.key_size());
  k.constant("VALUE_SIZE", heads.value_size());
  k.constant("KEY_PITCH", tile.pitch(heads.key_size()));
  k.constant("VALUE_PITCH", tile.pitch(heads.value_size()));
  use_tensor_cores(k, core_halves(k));
  if (tile.by_warp_groups) use_panel_products(k);
  heads.locate("group");
  if (heads.inspects()) {
    heads.inspect_skipped(tile.threads());
    k.text("if (__syncthreads_or(odd)) end = length;");
  }
  locate_tiles(k, tile);
  k.text("const auto stage_chunk = [&](int stage, int first) {\nif (first < end) {");
  stage_chunk(k, heads, 1, "key_tile(stage)");
  stage_chunk(k, heads, 2, "value_tile(stage)");
  k.text("}\ncommit();\n};\n\n");
  stage_chunk(k, heads, 0, "query_tile");
  k.text("EACH(stage, STAGES - 1) stage_chunk(stage, slice * CHUNK + stage * STEP);");
  if (tile.slices > 1) {
    k.text("await_all_but<STAGES - 2>();");
    if (tile.by_warp_groups)
      k.text(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
    k.barrier();
  }
  attend_to_chunks(k, heads, tile);
  if (tile.slices > 1) k.text(kJoinSlices);
  write_queries(k, heads);
}

}  // namespace rabbet::gpu
