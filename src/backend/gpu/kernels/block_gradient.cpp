// dy times the records that the Projection reads (span_layout.h). A group has one span of some
// rows. Its sets of 32 lanes take turns at the tiles, and a lane sums over its own columns of each.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/projection.h"

namespace rabbet::gpu {

void write(Writer& k, const BlockGradient& op) {
  constexpr int64_t kThreads = 128, kMostRows = 8;
  constexpr int64_t kPitch = SpanLayout::kSpan + 8;  // It spreads a warp's stores over the banks.
  const Projection forward{op.blocks};
  ProjectionWriter projection(k, forward);
  const SpanLayout& layout = projection.layout;
  const int64_t threads = std::clamp(k.limits.group_threads, kWarp, kThreads);
  // A CPU's driver is slow to compile more.
  const int64_t rows = k.limits.cpu ? 2 : std::min(power_of_two(projection.rows), kMostRows);
  k.launch("block_gradient", layout.spans() * ceil_div(projection.rows, rows), threads);
  k.constant("THREADS", threads);
  k.constant("ROWS", rows);
  k.constant("PITCH", kPitch);
  k.extent("rows", projection.rows);
  k.extent("depth", layout.depth);
  k.extent("columns", layout.columns);
  k.local_array("float", "partial", threads / 4 * kPitch);
  k.local_array("float", "totals", rows * SpanLayout::kSpan);
  k.line(R"(const int spans = (depth - 1) / 64 + 1, tops = (rows - 1) / ROWS + 1;
    const int span = group / tops, top = group % tops * ROWS, lane = thread % 32;
    float sum[ROWS][16] = {{{{0}}}};
    for (int tile = thread / 32; tile * 16 < columns; tile += THREADS / 32) {{
      const Weights w = load_weights({} + (tile * spans + span) * RECORD, lane);
      float slope[2][ROWS];
      EACH(lower, 2) EACH(i, ROWS) {{
        const int row = min(top + i, rows - 1), column = tile * 16 + lower * 8 + lane / 4;
        const bool wanted = column < columns;)",
         projection.declare_weights());
  Point dy = projection.result(1);
  dy.shape = k.operand_shape(0);
  dy.guard = "wanted";
  k.line("slope[lower][i] = wanted ? {} : 0;\n}}", k.read(k.operand(0), dy));
  k.text(R"(EACH(pair, 16) EACH(j, 2) {
        const float factor = weight(&w, pair, j);
        EACH(i, ROWS) sum[i][pair / 2 * 2 + j] = mad(factor, slope[pair % 2][i], sum[i][pair / 2 * 2 + j]);
      }
    }

    EACH(i, ROWS) {
      EACH(n, 16) partial[thread / 4 * PITCH + n / 2 * 8 + thread % 4 * 2 + n % 2] = sum[i][n];)");
  k.barrier();
  k.text(R"(for (int at = thread; at < 64; at += THREADS) {
      float total = 0;
      for (int from = 0; from < THREADS / 4; ++from) total += partial[from * PITCH + at];
      totals[i * 64 + at] = total;
    })");
  k.barrier();
  k.text(R"(}
    for (int item = thread; item < ROWS * 64; item += THREADS) {
      const int row = top + item / 64, column = span * 64 + item % 64;
      if (row >= rows || column >= depth) continue;)");
  k.write(projection.result(1), "totals[item]");
  k.close();
}

}  // namespace rabbet::gpu
