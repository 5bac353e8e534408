// A Projection in float32 arithmetic. A group takes some rows, a stretch of their terms at a time,
// into local memory. Its sets of 32 lanes lie ACROSS the tiles, or are SLICES of the stretch's
// spans.
#include <algorithm>
#include <numeric>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/projection.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kProjectionThreads = 256, kGroupRows = 16;
// Of local memory, for the terms and then for the sums: half of what every device has.
constexpr int64_t kStagedFloats = 4096;

void stage_terms(Writer& k, const ProjectionWriter& projection) {
  k.text(R"(for (int at = thread % SHARERS * WIDTH; at < DEPTH; at += SHARERS * WIDTH) {
              const int part = 0, row = top + thread / SHARERS, term = first * 64 + at;
              const bool wanted = row < rows && term < depth;)");
  const int64_t width = std::gcd(projection.layout.depth, kFloats);
  k.constant("WIDTH", width);
  const std::string x = k.read(k.operand(0), projection.input(width, "wanted"));
  std::string gain;
  if (projection.is_normed()) {
    k.line("EACH(j, WIDTH) own_squares += wanted ? {0} * {0} : 0;", x);
    gain = " * " + k.read(k.stage.anchor.inputs.back(), projection.gain(width, "wanted"));
  }
  k.line("EACH(j, WIDTH) staged[thread / SHARERS * DEPTH + at + j] = wanted ? {}{} : 0;\n}}", x,
         gain);
}

}  // namespace

void write_in_registers(Writer& k, ProjectionWriter& projection) {
  const SpanLayout& layout = projection.layout;
  const int64_t sets =
      std::max<int64_t>(std::min(k.limits.group_threads, kProjectionThreads) / kWarp, 1);
  // On a CPU each size of tile would be compiled for longer than it saves.
  const int64_t rows = k.limits.cpu && projection.rows > 1
                           ? kGroupRows / 2
                           : std::min(power_of_two(projection.rows), kGroupRows);
  // With many rows, two tiles share each term that a thread reads.
  const int64_t high = rows == kGroupRows ? 2 : 1, tops = ceil_div(projection.rows, rows);
  int64_t across = rows == kGroupRows ? sets : 1;
  while (across < sets && layout.tiles() / across > 2 * busy_threads(k) / kProjectionThreads)
    across *= 2;
  const int64_t sides = ceil_div(layout.tiles(), across * high);
  k.launch("projection", sides * tops, sets * kWarp);
  k.constant("THREADS", sets * kWarp);
  k.constant("ROWS", rows);
  k.constant("HIGH", high);
  k.constant("ACROSS", across);
  k.constant("SLICES", sets / across);
  k.constant("DEPTH",
             std::min(kStagedFloats / rows, power_of_two(layout.spans()) * SpanLayout::kSpan));
  k.constant("RESULTS", across * high * projection.tile_results());
  k.extent("rows", projection.rows);
  k.extent("depth", layout.depth);
  k.extent("tiles", layout.tiles());
  k.extent("columns", projection.results());
  k.local_array("float", "staged", kStagedFloats);
  const std::string weights = projection.declare_weights();
  k.text(R"(enum { SHARERS = THREADS / ROWS, LINES = ACROSS * HIGH * 16 };
            const int tops = (rows - 1) / ROWS + 1, top = group % tops * ROWS, spans = (depth - 1) / 64 + 1;
            const int lane = thread % 32, slice = thread / 32 / ACROSS, own_tile = thread / 32 % ACROSS * HIGH;
            float sum[HIGH][2][ROWS] = {{{0}}}, own_squares = 0;

            for (int first = 0; first < spans; first += DEPTH / 64) {)");
  stage_terms(k, projection);
  k.barrier();
  if (rows == 1) k.unroll(4);
  k.line(R"(for (int span = first + slice; span < min(first + DEPTH / 64, spans); span += SLICES) {{
              Weights w[HIGH];
              EACH(i, HIGH) {{
                const int tile = min(group / tops * ACROSS * HIGH + own_tile + i, tiles - 1);
                w[i] = load_weights({} + (tile * spans + span) * RECORD, lane);
              }})",
         weights);
  k.text(R"(EACH(both, 8) EACH(j, 2) {
              const int at = (span - first) * 64 + both * 8 + lane % 4 * 2 + j;
              EACH(i, HIGH) EACH(lower, 2) {
                const float factor = weight(&w[i], 2 * both + lower, j);
                EACH(row, ROWS) sum[i][lower][row] = mad(factor, staged[row * DEPTH + at], sum[i][lower][row]);
              }
            }
          })");
  k.barrier();
  k.text(R"(}

            // The four lanes of a column take turns.
            for (int turn = 0; turn < 4; ++turn) {
              if (lane % 4 == turn) EACH(i, HIGH) EACH(lower, 2) EACH(row, ROWS) {
                const int at = (slice * ROWS + row) * LINES + (own_tile + i) * 16 + lower * 8 + lane / 4;
                staged[at] = (turn > 0 ? staged[at] : 0) + sum[i][lower][row];
              })");
  if (projection.is_normed()) {
    k.local_array("float", "all_squares", sets * kWarp);
    k.text("if (turn == 0) all_squares[thread] = own_squares;");
  }
  k.barrier();
  k.text(R"(}
            for (int item = thread; item < ROWS * RESULTS; item += THREADS) {
              const int own = item % RESULTS, own_row = item / RESULTS;
              const int row = top + own_row, column = group / tops * RESULTS + own;
              if (row >= rows || column >= columns) continue;)");
  if (projection.is_normed()) {
    k.text(R"(float squares = 0;
              for (int i = 0; i < SHARERS; ++i) squares += all_squares[own_row * SHARERS + i];)");
  }
  projection.write_result(
      projection.result(1),
      "EACH(from, SLICES) total[which][j] += staged[(from * ROWS + own_row) * LINES + line];");
  k.close();
}

}  // namespace rabbet::gpu
