// A Projection of a few rows on tensor cores, which is bound by reading the weights once. They are
// the left operand, so eight rows cost no more than one. Each warp streams its records through a
// ring of its own, which fills while the kernel before still runs. Warps lie ACROSS the tiles, or
// are SLICES of the spans. Each span of a row is scaled to the range of halves, and split in PARTS.
#include <algorithm>
#include <numeric>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

int64_t knob(const char* name, int64_t value) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : value;
}

struct FewRowsTile {
  int64_t rows, across, slices;
  int64_t steps;   // Spans of each warp.
  int64_t round;   // Steps whose terms are staged at a time.
  int64_t stages;  // Records in a warp's ring.

  int64_t warps() const { return across * slices; }
  int64_t depth() const { return round * slices * SpanLayout::kSpan; }
  // Offsets in shared memory, in bytes: the terms come first.
  int64_t scales(int64_t parts) const { return parts * rows * (depth() + kHalves) * 2; }
  int64_t sums(int64_t parts) const {
    return scales(parts) + round * slices * std::max<int64_t>(rows, 2) * 8;
  }
  int64_t ring(int64_t parts) const {
    return sums(parts) +
           round_up(slices * rows * (across * SpanLayout::kTile + 1) * 4, kVectorBytes);
  }
};

FewRowsTile choose_few_rows_tile(const Writer& k, const ProjectionWriter& projection) {
  const SpanLayout& layout = projection.layout;
  const int64_t most_warps = knob("W", 16),
                most_bytes = std::min(knob("B", 110) << 10, k.limits.local_bytes);
  FewRowsTile tile{.rows = power_of_two(projection.rows), .across = 1};
  while (tile.across < knob("A", 8) &&
         ceil_div(layout.tiles(), tile.across) > k.limits.units * knob("U", 1))
    tile.across *= 2;
  tile.steps = ceil_div(layout.spans(), most_warps / tile.across);
  tile.slices = ceil_div(layout.spans(), tile.steps);
  const int64_t parts = projection.terms.parts, stage = tile.warps() * layout.record_bytes();
  int64_t rounds = 1;
  do {
    tile.round = ceil_div(tile.steps, rounds++);
  } while (tile.round > 1 &&
           tile.ring(parts) + std::min<int64_t>(tile.steps, 2) * stage > most_bytes);
  tile.stages = std::clamp<int64_t>((most_bytes - tile.ring(parts)) / stage, 1,
                                    std::min(tile.steps, knob("S", 16)));
  return tile;
}

// All loads of a round are under way before the first is used.
void stage_round(Writer& k, const ProjectionWriter& projection) {
  const int64_t width = std::gcd(projection.layout.depth, kHalves);
  const std::string_view locate =
      R"(const int item = sweep * THREADS + thread, row = item / (DEPTH / 8), at = item % (DEPTH / 8) * 8;)";
  k.line("float x[SWEEPS][8]{};\nEACH(sweep, SWEEPS) {{\n{}",
         projection.is_normed() ? ", gain[SWEEPS][8]" : "", locate);
  k.open("EACH(piece, {})", kHalves / width);
  k.line("const int part = 0, term = first * SLICES * 64 + at + piece * {};", width);
  k.line("const bool wanted = row < rows && term < {};", projection.layout.depth);
  k.line("EACH(j, {0}) x[sweep][piece * {0} + j] = wanted ? {1} : 0;", width,
         k.read(k.operand(0), projection.input(width, "wanted")));
  if (projection.is_normed()) {
    k.line("EACH(j, {0}) gain[sweep][piece * {0} + j] = wanted ? {1} : 0;", width,
           k.read(k.stage.anchor.inputs.back(), projection.gain(width, "wanted")));
  }
  k.line("}}\n}}\nEACH(sweep, SWEEPS) {{\n{}", locate);
  k.text(
      "if (sweep * THREADS + warp * 32 >= ROWS * DEPTH / 8) break;\nfloat peak = 0, squares = 0;");
  if (projection.is_normed())
    k.text("EACH(j, 8) squares += x[sweep][j] * x[sweep][j], x[sweep][j] *= gain[sweep][j];");
  k.text(R"(EACH(j, 8) peak = fmaxf(peak, fabsf(x[sweep][j]));
            EACH(bit, 3) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, 1 << bit));)");
  if (projection.is_normed())
    k.text("EACH(bit, 3) squares += __shfl_xor_sync(0xffffffff, squares, 1 << bit);");
  k.text(R"(if (row >= ROWS) break;
            // The power of two that brings the peak between 2^14 and 2^15.
            const int exponent = max(__float_as_int(peak) >> 23, 15) - 14;
            if (lane % 8 == 0) scales[at / 64 * PAIRED + row] = {__int_as_float(exponent << 23), squares};
            EACH(j, 8) x[sweep][j] *= __int_as_float(254 - exponent << 23);
            EACH(part, PARTS) {
              Vector<uint, 4> taken;
              EACH(j, 4) taken.part[j] = take_two(x[sweep] + 2 * j);
              *(Vector<uint, 4>*)(terms + (part * ROWS + row) * PITCH + at) = taken;
            }
          })");
}

constexpr std::string_view kFewRowsStep =
    R"(for (int step = first; step < min(first + ROUND, STEPS); ++step) {
  if (step * SLICES + slice >= SPANS) break;
  await_all_but<STAGES - 1>();
  __syncwarp();
  const Weights w = load_weights(ring + step % STAGES * RECORD, lane);
  if (STAGES < STEPS) __syncwarp();
  fetch(STAGES < STEPS ? step + STAGES : STEPS);
  const int span = (step - first) * SLICES + slice;
  uint a[16];
  EACH(pair, 16) a[pair] = two_weights(&w, pair);
  EACH(n, WIDE) {
    float some[2][4] = {};
    EACH(part, PARTS) EACH(half, 2) {
      uint b[4];
      load_matrices(b, terms + (part * ROWS + (n * 8 + lane % 8) % ROWS) * PITCH + span * 64 + half * 32 + lane / 8 * 8);
      EACH(j, 2) multiply_add_terms(some[half], a + 8 * half + 4 * j, b + 2 * j);
    }
    const float4 two = *(const float4*)(scales + span * PAIRED + (n * 8 + lane % 4 * 2) % PAIRED);
    EACH(i, 4) sum[n][i] += (some[0][i] + some[1][i]) * (i % 2 ? two.z : two.x);
    own_squares[n][0] += two.y, own_squares[n][1] += two.w;
  }
})";

}  // namespace

void declare_core_terms(Writer& k, ProjectionWriter& projection) {
  const bool half = projection.terms.dtype == DType::f16;
  const std::string_view type = half ? "f16" : "bf16";
  projection.declare_pairs();
  k.function(
      "void", "multiply_add_terms", "float* sum, const uint* a, const uint* b",
      half
          ? "multiply_add(sum, a, b);"
          : R"cuda(asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
  : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));)cuda");
  k.function("uint", "take_two", "float* x",
             fmt::format(
                 "// Rounds two terms, and leaves what that loses.\nuint both;\n"
                 "asm(\"cvt.rn.{}x2.f32 %0, %1, %2;\" : \"=r\"(both) : \"f\"(x[1]), \"f\"(x[0]));\n"
                 "EACH(j, 2) x[j] -= {};\nreturn both;",
                 type, unpacked(k, projection.terms.dtype, "(ushort)(both >> 16 * j)")));
}

void write_for_few_rows(Writer& k, ProjectionWriter& projection) {
  const SpanLayout& layout = projection.layout;
  const FewRowsTile tile = choose_few_rows_tile(k, projection);
  const int64_t parts = projection.terms.parts, threads = tile.warps() * kWarp;
  const int64_t results = tile.across * projection.tile_results();
  k.launch("projection", ceil_div(layout.tiles(), tile.across), threads,
           tile.ring(parts) + tile.warps() * tile.stages * layout.record_bytes());
  k.keep_resident(knob("R", 2));
  use_tensor_cores(k);
  const std::string weights = projection.declare_weights();
  declare_core_terms(k, projection);
  k.constant("ROWS", tile.rows);
  k.constant("PARTS", parts);
  k.constant("ACROSS", tile.across);
  k.constant("SLICES", tile.slices);
  k.constant("TILES", layout.tiles());
  k.constant("SPANS", layout.spans());
  k.constant("STEPS", tile.steps);
  k.constant("ROUND", tile.round);
  k.constant("STAGES", tile.stages);
  k.constant("RESULTS", results);
  k.constant("columns", projection.results());
  tile.rows == projection.rows ? k.constant("rows", tile.rows) : k.extent("rows", projection.rows);
  k.line(
      R"(enum {{ THREADS = 32 * ACROSS * SLICES, DEPTH = 64 * ROUND * SLICES, PITCH = DEPTH + 8, LINES = ACROSS * 16 + 1 }};
            enum {{ SWEEPS = (ROWS * DEPTH / 8 - 1) / THREADS + 1, WIDE = (ROWS + 7) / 8, PAIRED = ROWS + ROWS % 2 }};
            const int slice = warp / ACROSS, tile = min(group * ACROSS + warp % ACROSS, TILES - 1);
            ushort* const terms = (ushort*)memory;
            float2* const scales = (float2*)(memory + {});
            float* const sums = (float*)(memory + {});
            uint* const ring = (uint*)(memory + {}) + warp * STAGES * RECORD;
            const auto fetch = [&](int step) {{
              const int span = step * SLICES + slice;
              if (span < SPANS) copy_record<RECORD>(ring + step % STAGES * RECORD, {} + (tile * SPANS + span) * RECORD, lane);
              commit();
            }};
            EACH(step, STAGES) fetch(step);)",
      tile.scales(parts) / kVectorBytes, tile.sums(parts) / kVectorBytes,
      tile.ring(parts) / kVectorBytes, weights);
  if (knob("P", 1)) {
    k.declare(R"cuda(template <int kWords>
__device__ inline void copy_record(uint* to, const uint* from, int lane) {
  ulong once;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(once));
  EACH(i, (kWords + 127) / 128) if (i * 128 + lane * 4 < kWords) asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(to + i * 128 + lane * 4)), "l"(from + i * 128 + lane * 4), "l"(once));
})cuda");
  } else {
    k.declare(R"cuda(template <int kWords>
__device__ inline void copy_record(uint* to, const uint* from, int lane) {
  EACH(i, (kWords + 127) / 128) if (i * 128 + lane * 4 < kWords) copy_async((ushort*)(to + i * 128 + lane * 4), (const ushort*)(from + i * 128 + lane * 4), true);
})cuda");
  }
  if (projection.is_normed()) {
    k.line(
        R"cuda(for (int term = thread * 8; term < {}; term += THREADS * 8) asm volatile("prefetch.global.L2 [%0];" ::"l"({}));)cuda",
        layout.depth, k.address(k.stage.anchor.inputs.back(), projection.gain(1, "")));
  }
  k.wait_for_inputs();

  const Point result = projection.result(1);
  const int64_t turns = ceil_div(tile.rows * results, threads);
  k.preload(result, turns, R"(const int item = turn * THREADS + thread;
      const int row = min(item / RESULTS, rows - 1), column = min(group * RESULTS + item % RESULTS, columns - 1);)");
  k.text(R"(float sum[WIDE][4] = {}, own_squares[WIDE][2] = {};
            #pragma unroll 1
            for (int first = 0; first < STEPS; first += ROUND) {
              if (first > 0) __syncthreads();)");
  stage_round(k, projection);
  k.barrier();
  k.unroll(std::min(tile.round, knob("N", 2)));
  k.text(kFewRowsStep);
  k.text(R"(}

            EACH(n, WIDE) EACH(j, 2) if (const int row = n * 8 + lane % 4 * 2 + j; row < ROWS) {
              float* const to = sums + (slice * ROWS + row) * LINES;
              EACH(lower, 2) to[warp % ACROSS * 16 + lower * 8 + lane / 4] = sum[n][2 * lower + j];)");
  if (projection.is_normed())
    k.text("if (warp % ACROSS == 0 && lane < 4) to[LINES - 1] = own_squares[n][j];");
  k.close();
  k.barrier();
  k.open("EACH(turn, {})", turns);
  k.text(
      R"(const int item = turn * THREADS + thread, row = item / RESULTS, own = item % RESULTS, column = group * RESULTS + own;
            if (row >= rows || column >= columns) continue;)");
  if (projection.is_normed()) {
    k.text(
        "float squares = 0;\nEACH(from, SLICES) squares += sums[(from * ROWS + row) * LINES + "
        "LINES - 1];");
  }
  projection.write_result(
      result, "EACH(from, SLICES) total[side][j] += sums[(from * ROWS + row) * LINES + line];");
  k.close();
}

}  // namespace rabbet::gpu
