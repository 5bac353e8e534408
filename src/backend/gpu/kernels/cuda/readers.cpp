// A warp is a reader, with a ring of STAGES tiles of 16 keys to itself. The upper rows of its
// products are heads, and the lower ones what halves lose of those, so float32 costs no more.
#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

constexpr std::string_view kFetchTiles = R"(enum { STEP = SPLIT * READERS * 16 };
const auto key_tile = [&](int stage) { return (ushort*)memory + (warp * STAGES + stage) * 32 * PITCH; };
const auto value_tile = [&](int stage) { return key_tile(stage) + 16 * PITCH; };
const auto stage_tile = [&](int stage, int first) {
  if (first < start) EACH(sweep, SIZE / 16) {
    const uint item = (sweep * 32 + lane) * 8, line = item / SIZE, to = item + line * (PITCH - SIZE);
    const bool wanted = first + (int)line < start;
    const int from = first * SIZE + (wanted ? item : 0);
    copy_async(key_tile(stage) + to, old_keys + from, wanted);
    copy_async(value_tile(stage) + to, old_values + from, wanted);
  }
  commit();
};
const int own_begin = begin + (warp * SPLIT + rank) * 16;
EACH(stage, STAGES) stage_tile(stage, own_begin + stage * STEP);)";

constexpr std::string_view kReadTiles = R"(const int own_head = lane / 4, column = (lane & 3) * 2;
const float* const own_query = new_queries + min(own_head, HEADS - 1) * PITCH + column;
float peak = no_peak, total = 0, sum[SIZE / 8][4] = {};
// The reader with the fewest old rows starts from the new one.
if (rank == SPLIT - 1 && warp == READERS - 1) {
  peak = 0, total = column == 0;
  EACH(n, SIZE / 8) EACH(j, 2) peak = mad(own_query[n * 8 + j], new_key[n * 8 + column + j], peak);
  EACH(n, SIZE / 8) EACH(j, 2) sum[n][j] = new_value[n * 8 + column + j];
  EACH(bit, 2) peak += __shfl_xor_sync(0xffffffff, peak, 1 << bit);
}
uint query[SIZE / 8][2];
if (own_begin < start) EACH(n, SIZE / 8) two_terms(query[n][0], query[n][1], own_query + n * 8);

#pragma unroll 1
for (int first = own_begin, stage = 0; first < start; first += STEP, stage = stage + 1 < STAGES ? stage + 1 : 0) {
  await_all_but<STAGES - 1>();
  __syncwarp();
  float terms[2][4] = {}, score[4], decay = peak;
  uint b[4], weight[4];
  EACH(n, SIZE / 16) {
    load_matrices(b, key_tile(stage) + (lane / 16 * 8 + lane % 8) * PITCH + n * 16 + lane / 8 % 2 * 8);
    EACH(j, 2) multiply_add(terms[j], query[2 * n], b + 2 * j);
  }
  EACH(i, 4) score[i] = first + i / 2 * 8 + column + i % 2 < start ? terms[i / 2][i % 2] + terms[i / 2][i % 2 + 2] : -INFINITY;
  EACH(i, 4) peak = fmaxf(peak, score[i]);
  EACH(bit, 2) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, 1 << bit));
  total *= decay = power_of_two(decay - peak);
  EACH(n, SIZE / 8) EACH(i, 4) sum[n][i] *= decay;
  EACH(i, 4) total += score[i] = power_of_two(score[i] - peak);
  EACH(i, 2) two_terms(weight[2 * i], weight[2 * i + 1], score + 2 * i);
  EACH(n, SIZE / 16) {
    load_transposed(b, value_tile(stage) + lane % 16 * PITCH + n * 16 + lane / 16 * 8);
    EACH(j, 2) multiply_add(sum[2 * n + j], weight, b + 2 * j);
  }
  __syncwarp();
  stage_tile(stage, first + STAGES * STEP);
}
EACH(bit, 2) total += __shfl_xor_sync(0xffffffff, total, 1 << bit);
if (own_head < HEADS) {
  float2* const record = (float2*)(partials + (warp * HEADS + own_head) * RECORD);
  EACH(n, SIZE / 8) record[n * 4 + column / 2] = {sum[n][0] + sum[n][2], sum[n][1] + sum[n][3]};
  if (column == 0) record[SIZE / 2] = {peak, total};
})";

// Larger heads take more registers, of which a group may have half.
int64_t reading_warps(const Writer& k) { return k.result().shape[3] <= 64 ? 8 : 4; }

// Of one stage, for all the warps.
int64_t tiles_bytes(const Writer& k) {
  return reading_warps(k) * 2 * kFragment * (k.result().shape[3] + kHalves) * 2;
}

int64_t reading_stages(const Writer& k) {
  constexpr int64_t kRingBytes = 80 << 10;
  return kRingBytes / tiles_bytes(k);
}

void fetch_by_warps(Writer& k) {
  k.constant("STAGES", reading_stages(k));
  use_tensor_cores(k);
  declare_two_terms(k, DType::f16);
  k.text(kFetchTiles);
}

}  // namespace

std::optional<Readers> warps_as_readers(const Writer& k) {
  if (!k.limits.tensor_cores || k.operand_dtype(CacheStep::kKeys) != DType::f16 ||
      k.result().shape[3] % kFragment != 0) {
    return {};
  }
  return Readers{.threads = reading_warps(k) * kWarp,
                 .count = reading_warps(k),
                 .dynamic_bytes = reading_stages(k) * tiles_bytes(k),
                 .least_heads = 4,
                 .most_heads = kFragment / 2,
                 .fetch = fetch_by_warps,
                 .read = [](Writer& to) { to.text(kReadTiles); }};
}

}  // namespace rabbet::gpu
