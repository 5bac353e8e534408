// Attention on tensor cores.
#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

// Keys of a warp at a time, and queries of a group, on tensor cores.
constexpr int64_t kChunk = 64;
// A warp keeps the sums for a whole head in registers.
constexpr int64_t kLargestHead = 128;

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
    R"(EACH(n, CHUNK / 8) EACH(i, 4) score[n][i] = mad(score[n][i], scale, bias[n][i]);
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

}  // namespace

bool suits_tensor_cores(const Writer& k, const Heads& heads) {
  const auto fits = [](int64_t size) {
    return size > 0 && size <= kLargestHead && size % kFragment == 0;
  };
  return k.half && k.limits.tensor_cores && k.result().dtype != DType::f64 &&
         fits(heads.key_size()) && fits(heads.value_size()) &&
         core_bytes(heads, 1) <= k.limits.local_bytes;
}

// Four warps take 16 queries each; if groups are few, a second slice of four shares the keys. One
// chunk loads while the one before is multiplied.
void write_on_tensor_cores(Writer& k, Heads& heads) {
  const Attention& op = heads.op;
  const bool shared = heads.tiles(kChunk) <= k.limits.units && k.operand_shape(1)[2] > kChunk &&
                      2 * core_bytes(heads, 2) <= k.limits.local_bytes;
  const int64_t slices = shared ? 2 : 1;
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
  if (heads.inspects()) {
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

}  // namespace rabbet::gpu
