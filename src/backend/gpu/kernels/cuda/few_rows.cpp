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

// Of a group: its warps, those that lie across the tiles, and the records in a warp's ring.
constexpr int64_t kMostStreams = 16, kMostAcross = 8, kMostRecords = 16;
// A group with so many records in all is better alone on its multiprocessor.
constexpr int64_t kLongWork = 64;
// Of shared memory, a group leaves so much for what the driver adds to it and to its neighbours.
constexpr int64_t kSpareBytes = 4 << 10;
// So many vectors of terms are loading in each thread.
constexpr int64_t kMostSweeps = 4;

// Where a group's arrays start in shared memory, in vectors. The terms come first.
struct FewRowsMemory {
  int64_t scales, sums, gains, ring;
};

struct FewRowsTile {
  int64_t rows, across = 1, slices = 1;
  int64_t steps = 0;   // Spans of each warp.
  int64_t round = 0;   // Steps whose terms are staged at a time.
  int64_t stages = 0;  // Records in a warp's ring.
  FewRowsMemory memory{};
  int64_t bytes = 0;
  bool alone = false;

  int64_t warps() const { return across * slices; }
};

FewRowsMemory memory_of(const FewRowsTile& tile, const ProjectionWriter& projection) {
  const auto vectors = [](int64_t floats) { return ceil_div(floats, kFloats); };
  const int64_t spans = tile.round * tile.slices;
  FewRowsMemory memory{projection.terms.parts * tile.rows *
                       (spans * SpanLayout::kSpan / kHalves + 1)};
  memory.sums = memory.scales + vectors(2 * spans * std::max<int64_t>(tile.rows, 2));
  memory.gains =
      memory.sums + vectors(tile.slices * tile.rows * (tile.across * SpanLayout::kTile + 1));
  memory.ring =
      memory.gains +
      (projection.is_normed() ? vectors(projection.layout.spans() * SpanLayout::kSpan) : 0);
  return memory;
}

// Groups start wherever the kernel before leaves room, so some multiprocessors would get two, and
// take twice as long. Those with much to do take more than half of the shared memory to be alone.
// The others leave half to the kernels before and after.
FewRowsTile choose_few_rows_tile(const ProjectionWriter& projection, const DeviceLimits& limits,
                                 int64_t warps = kMostStreams) {
  const SpanLayout& layout = projection.layout;
  FewRowsTile tile{power_of_two(projection.rows)};
  while (tile.across < kMostAcross && ceil_div(layout.tiles(), tile.across) > limits.units)
    tile.across *= 2;
  tile.alone = ceil_div(layout.tiles(), tile.across) <= limits.units &&
               tile.across * layout.spans() >= kLongWork;
  const int64_t half = limits.local_bytes / 2,
                most = (tile.alone ? limits.local_bytes * 9 / 10 : half) - kSpareBytes;
  tile.steps = ceil_div(layout.spans(), warps / tile.across);
  tile.slices = ceil_div(layout.spans(), tile.steps);
  const int64_t stage = tile.warps() * layout.record_bytes();
  int64_t rounds = 1, room = 0;
  do {
    tile.round = ceil_div(tile.steps, rounds++);
    tile.memory = memory_of(tile, projection);
    room = most - tile.memory.ring * kVectorBytes;
  } while (tile.round > 1 && room < std::min<int64_t>(tile.steps, 2) * stage);
  tile.stages = std::clamp<int64_t>(room / stage, 1, std::min(tile.steps, kMostRecords));
  tile.bytes =
      std::max(tile.memory.ring * kVectorBytes + tile.stages * stage, tile.alone ? half + 1 : 0);
  // Fewer slices need fewer terms at a time.
  const bool fits = tile.bytes <= limits.local_bytes || warps == tile.across;
  return fits ? tile : choose_few_rows_tile(projection, limits, warps / 2);
}

// Fills `to` with the terms or the gains from `start` on. Those beyond the depth count as 0.
void read_eight(Writer& k, const ProjectionWriter& projection, std::string_view to, bool gain) {
  const int64_t depth = projection.layout.depth, width = std::gcd(depth, kHalves);
  const bool whole = depth % SpanLayout::kSpan == 0;
  k.open("EACH(piece, {})", kHalves / width);
  k.line("const int part = 0, term = min(start + piece * {}, {});", width, depth - width);
  const std::string x = gain ? k.read(k.stage.anchor.inputs.back(), projection.gain(width, ""))
                             : k.read(k.operand(0), projection.input(width, ""));
  k.line("EACH(j, {0}) {1}[piece * {0} + j] = {2};\n}}", width, to,
         whole ? x : fmt::format("start + piece * {} < {} ? {} : 0", width, depth, x));
}

// Terms that are halves already need no scale.
bool takes_terms_as_they_are(Writer& k, const ProjectionWriter& projection) {
  return k.half && !projection.is_normed() && projection.layout.depth % SpanLayout::kSpan == 0 &&
         k.is_vector(k.operand(0), projection.input(kHalves, ""), projection.terms.dtype);
}

void copy_round(Writer& k, const ProjectionWriter& projection) {
  k.line(R"(#pragma unroll 8
            for (int sweep = 0; sweep <= (ITEMS - 1) / THREADS; ++sweep) {{
              const int item = sweep * THREADS + thread;
              if (ITEMS % THREADS != 0 && item >= ITEMS) break;
              const int line = item / (DEPTH / 8), at = item % (DEPTH / 8) * 8;
              const int part = 0, row = min(line, rows - 1), term = min(first * SLICES * 64 + at, SPANS * 64 - 8);
              *(uint4*)(terms + line * PITCH + at) = *(const uint4*){};
              if (lane % 8 == 0) scales[at / 64 * PAIRED + line] = {{1, 0}};
            }})",
         k.address(k.operand(0), projection.input(kHalves, "")));
}

// The loads of SWEEPS are under way before the first is used.
void stage_round(Writer& k, const ProjectionWriter& projection) {
  constexpr std::string_view kLocate = R"(EACH(sweep, SWEEPS) {
    if (done + sweep * THREADS + warp * 32 >= ITEMS) break;
    const int item = done + sweep * THREADS + thread, line = item / (DEPTH / 8), at = item % (DEPTH / 8) * 8;
    const int row = min(line, rows - 1), start = first * SLICES * 64 + at;)";
  k.text(
      "#pragma unroll 1\nfor (int done = 0; done < ITEMS; done += SWEEPS * THREADS) {\nfloat "
      "all[SWEEPS][8];");
  k.text(kLocate);
  read_eight(k, projection, "all[sweep]", false);
  k.close();
  k.text(kLocate);
  k.text("float *const x = all[sweep], peak = 0, squares = 0;");
  if (projection.is_normed()) {
    k.text(R"(const auto gain = *(const Vector<float, 8>*)(gains + min(start, SPANS * 64 - 8));
              EACH(j, 8) squares = mad(x[j], x[j], squares), x[j] *= gain.part[j];
              EACH(bit, 3) squares += __shfl_xor_sync(0xffffffff, squares, 1 << bit);)");
  }
  k.text(R"(EACH(j, 8) peak = fmaxf(peak, fabsf(x[j]));
            EACH(bit, 3) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, 1 << bit));
            if (item >= ITEMS) break;
            // The power of two that brings the peak between 2^14 and 2^15.
            const int exponent = max(__float_as_int(peak) >> 23, 15) - 14;
            if (lane % 8 == 0) scales[at / 64 * PAIRED + line] = {__int_as_float(exponent << 23), squares};
            EACH(j, 8) x[j] *= __int_as_float(254 - exponent << 23);
            EACH(part, PARTS) {
              Vector<uint, 4> taken;
              EACH(j, 4) taken.part[j] = take_two(x + 2 * j);
              *(Vector<uint, 4>*)(terms + (part * ROWS + line) * PITCH + at) = taken;
            }
          }
        })");
}

// A hint that weights leave the cache first gains a little, but NVRTC 13.0 miscompiles it.
constexpr std::string_view kFewRowsFetch = R"(const auto fetch = [&](int step) {
  const int span = step * SLICES + slice;
  EACH(i, (RECORD + 127) / 128) if (const int word = i * 128 + lane * 4; span < SPANS && word < RECORD) {
    copy_async((ushort*)(ring + step % STAGES * RECORD + word), (const ushort*)(records + span * RECORD + word), true);
  }
  commit();
};)";

constexpr std::string_view kFewRowsStep =
    R"(for (int step = first; step < min(first + ROUND, STEPS); ++step) {
  if (SPANS % SLICES != 0 && step * SLICES + slice >= SPANS) break;
  await_all_but<STAGES - 1>();
  __syncwarp();
  const Weights w = load_weights(ring + step % STAGES * RECORD, lane);
  if (STAGES < STEPS) __syncwarp();
  STAGES < STEPS ? fetch(step + STAGES) : commit();
  const int span = (step - first) * SLICES + slice;
  uint a[16];
  EACH(pair, 16) a[pair] = two_weights(&w, pair);
  EACH(n, WIDE) {
    float some[2][4] = {};
    EACH(part, PARTS) EACH(half, 2) {
      uint b[4];
      load_matrices(b, terms + (part * ROWS + (n * 8 + lane % 8) % ROWS) * PITCH + span * 64 + half * 32 + lane / 8 * 8);
      EACH(j, 2) multiply_add(some[half], a + 8 * half + 4 * j, b + 2 * j);
    }
    const float4 two = *(const float4*)(scales + span * PAIRED + (n * 8 + lane % 4 * 2) % PAIRED);
    EACH(i, 4) sum[n][i] = mad(some[0][i] + some[1][i], i % 2 ? two.z : two.x, sum[n][i]);
    own_squares[n][0] += two.y, own_squares[n][1] += two.w;
  }
})";

void write_few_results(Writer& k, ProjectionWriter& projection) {
  k.text(R"(
            EACH(n, WIDE) EACH(j, 2) if (const int row = n * 8 + lane % 4 * 2 + j; row < ROWS) {
              float* const to = sums + (slice * ROWS + row) * LINES;
              EACH(lower, 2) to[warp % ACROSS * 16 + lower * 8 + lane / 4] = sum[n][2 * lower + j];)");
  if (projection.is_normed())
    k.text("if (warp % ACROSS == 0 && lane < 4) to[LINES - 1] = own_squares[n][j];");
  k.text(R"(}
            __syncthreads();
            EACH(turn, TURNS) {
              const int item = turn * THREADS + thread, row = item / RESULTS, own = item % RESULTS, column = group * RESULTS + own;
              if (row >= rows || column >= columns) continue;)");
  if (projection.is_normed()) {
    k.text(R"(float squares = 0;
              EACH(from, SLICES) squares += sums[(from * ROWS + row) * LINES + LINES - 1];)");
  }
  projection.write_result(
      projection.result(1),
      "EACH(from, SLICES) total[which][j] += sums[(from * ROWS + row) * LINES + line];");
  k.close();
}

}  // namespace

void write_for_few_rows(Writer& k, ProjectionWriter& projection) {
  const SpanLayout& layout = projection.layout;
  const FewRowsTile tile = choose_few_rows_tile(projection, k.limits);
  const int64_t threads = tile.warps() * kWarp, results = tile.across * projection.tile_results();
  const int64_t turns = ceil_div(tile.rows * results, threads);
  k.launch("projection", ceil_div(layout.tiles(), tile.across), threads, tile.bytes);
  k.keep_resident(tile.alone ? 1 : 2);
  use_tensor_cores(k, projection.terms.dtype);
  const std::string weights = projection.declare_weights();
  projection.declare_pairs();
  k.function("uint", "take_two", "float* x",
             fmt::format("// Rounds two terms, and leaves what that loses.\nconst uint both = "
                         "two_halves(x[0], x[1]);\n"
                         "EACH(j, 2) x[j] -= {};\nreturn both;",
                         unpacked(k, projection.terms.dtype, "(ushort)(both >> 16 * j)")));
  k.constant("ROWS", tile.rows);
  k.constant("PARTS", projection.terms.parts);
  k.constant("ACROSS", tile.across);
  k.constant("SLICES", tile.slices);
  k.constant("TILES", layout.tiles());
  k.constant("SPANS", layout.spans());
  k.constant("STEPS", tile.steps);
  k.constant("ROUND", tile.round);
  k.constant("STAGES", tile.stages);
  k.constant("RESULTS", results);
  k.constant("TURNS", turns);
  k.constant("SWEEPS", std::min(ceil_div(tile.rows * tile.round * kHalves, tile.across * kWarp),
                                kMostSweeps));
  k.constant("columns", projection.results());
  tile.rows == projection.rows ? k.constant("rows", tile.rows) : k.extent("rows", projection.rows);
  k.line(
      R"(enum {{ THREADS = 32 * ACROSS * SLICES, DEPTH = 64 * ROUND * SLICES, PITCH = DEPTH + 8, LINES = ACROSS * 16 + 1 }};
            enum {{ ITEMS = ROWS * DEPTH / 8, WIDE = (ROWS + 7) / 8, PAIRED = ROWS + ROWS % 2 }};
            const int slice = warp / ACROSS;
            const uint* const records = {} + min(group * ACROSS + warp % ACROSS, TILES - 1) * SPANS * RECORD;
            ushort* const terms = (ushort*)memory;
            float2* const scales = (float2*)(memory + {});
            float *const sums = (float*)(memory + {}), *const gains = (float*)(memory + {});
            uint* const ring = (uint*)(memory + {}) + warp * STAGES * RECORD;)",
      weights, tile.memory.scales, tile.memory.sums, tile.memory.gains, tile.memory.ring);
  k.text(kFewRowsFetch);
  if (projection.is_normed()) {
    // Asked for before the weights, so that they do not wait behind those.
    k.text(R"(enum { GAINS = (SPANS * 8 - 1) / THREADS + 1 };
              Vector<float, 8> own_gains[GAINS];
              EACH(i, GAINS) {
                const int start = (i * THREADS + thread) * 8;)");
    read_eight(k, projection, "own_gains[i].part", true);
    k.close();
  }
  k.text("EACH(step, STAGES) fetch(step);");
  if (projection.is_normed()) {
    k.text(
        R"(EACH(i, GAINS) if (i * THREADS + thread < SPANS * 8) ((Vector<float, 8>*)gains)[i * THREADS + thread] = own_gains[i];
              __syncthreads();)");
  }
  k.wait_for_inputs();

  k.preload(projection.result(1), turns, R"(const int item = turn * THREADS + thread;
      const int row = min(item / RESULTS, rows - 1), column = min(group * RESULTS + item % RESULTS, columns - 1);)");
  k.text(R"(float sum[WIDE][4] = {}, own_squares[WIDE][2] = {};
            #pragma unroll 1
            for (int first = 0; first < STEPS; first += ROUND) {
              if (first > 0) __syncthreads();)");
  takes_terms_as_they_are(k, projection) ? copy_round(k, projection) : stage_round(k, projection);
  k.barrier();
  k.unroll(2);
  k.text(kFewRowsStep);
  k.close();
  write_few_results(k, projection);
}

}  // namespace rabbet::gpu
