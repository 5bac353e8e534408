// Each thread keeps ROWS x COLUMNS sums in registers and reads its operands as vectors through the
// cache: local memory is no faster on most phone GPUs. Where that gives too few threads, SLICES of
// them split the channels and add up at the end.
#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/product.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kColumns = kFloats;
// More rows load the weights less often, so a thread takes them if the device stays busy.
constexpr int64_t kRows = 4, kManyRows = 8;
// A group has the usual threads, or so many for each slice if that is more, up to the most.
constexpr int64_t kUsualThreads = 128, kSliceThreads = 16, kMostThreads = 256;
// Slicing ends before a slice would have fewer threads, or fewer steps over all its taps.
constexpr int64_t kLeastSliceThreads = 4, kLeastSliceSteps = 2;
// Threads side by side share their left operands, and those above each other the right ones. So a
// slice is kept near square: it has so many across, or half of that if it is small.
constexpr int64_t kAcross = 8;
constexpr int64_t kUnrolledSteps = 2;  // One step's loads overlap the other's products.

struct RegisterTile {
  int64_t rows;                              // Of a thread.
  int64_t down = 1, across = 1, slices = 1;  // Threads of a group.
};

RegisterTile choose_tile(const Writer& k, const ProductWriter& product, int64_t step) {
  const int64_t columns = ceil_div(product.columns, kColumns), busy = busy_threads(k);
  const int64_t outputs = product.pieces * product.batches * product.rows * columns;
  const bool large = outputs >= kManyRows * busy && !k.limits.cpu;
  RegisterTile tile{.rows = large ? kManyRows : kRows};
  if (product.rows < kRows) tile.rows = 1;
  const auto tile_bytes =
      static_cast<int64_t>(size_of(sum_type(k.result().dtype))) * tile.rows * kColumns;
  const int64_t most = std::min<int64_t>(
      {k.limits.group_threads, kMostThreads, k.limits.local_bytes / tile_bytes / 2});
  const int64_t steps = product.channels / step;
  const int64_t most_slices =
      std::min({steps, product.taps * steps / kLeastSliceSteps, most / kLeastSliceThreads});
  while (outputs / tile.rows * tile.slices < busy && 2 * tile.slices <= most_slices)
    tile.slices *= 2;
  const int64_t wanted = std::max(kUsualThreads, kSliceThreads * tile.slices);
  const int64_t threads = std::bit_floor<uint64_t>(std::min(most, wanted)) / tile.slices;
  tile.across = std::min<int64_t>(
      {power_of_two(columns), threads <= kSliceThreads ? kAcross / 2 : kAcross, threads});
  tile.down = std::min(threads / tile.across, power_of_two(ceil_div(product.rows, tile.rows)));
  return tile;
}

// Reads an operand, with zeros for its padding.
std::string read_padded(const ProductWriter& product, size_t operand, const Point& point) {
  const std::string x = product.read(operand, point);
  return point.guard.empty() ? x : "inside ? " + x + " : 0";
}

void load_left(Writer& k, const ProductWriter& product, int64_t rows, int64_t step) {
  if (product.is_gradient()) {
    const int64_t width = std::min(product.left_width(), rows);
    k.line(
        "EACH(part, ROWS / {0}) {{\nconst int row = min(top + part * {0}, rows - {0}), channel = "
        "first;",
        width);
    return k.line("EACH(j, {0}) left[part * {0} + j][0] = {1};\n}}", width,
                  product.read(0, product.left(width)));
  }
  k.text("EACH(i, ROWS) {\nconst int row = min(top + i, rows - 1), channel = first;");
  const Point left = product.left(step);
  if (product.is_transposed()) k.line("meets[i] = {};", left.guard.empty() ? "true" : left.guard);
  k.line("EACH(j, STEP) left[i][j] = {};\n}}", read_padded(product, 0, left));
}

void load_right(Writer& k, const ProductWriter& product, int64_t step) {
  if (product.has_right_by_depth()) {
    k.text("EACH(i, COLUMNS) {\nconst int channel = first, column = min(side + i, columns - 1);");
    return k.line("EACH(j, STEP) right[j][i] = {};\n}}",
                  product.read(1, product.right_by_depth(step)));
  }
  k.text(R"(EACH(i, STEP) EACH(part, COLUMNS / WIDTH) {
              const int channel = first + i, column = min(side + part * WIDTH, columns - WIDTH);)");
  k.line("EACH(j, WIDTH) right[i][part * WIDTH + j] = {};\n}}",
         read_padded(product, 1, product.right(product.column_width())));
}

// Rows and columns beyond the edge repeat the last ones, and are not written.
void write_sums(Writer& k, const ProductWriter& product, int64_t rows, int64_t step) {
  const DType dtype = sum_type(k.result().dtype);
  const std::string_view type = register_type(dtype);
  k.line("\n{} sum[ROWS][COLUMNS] = {{{{0}}}};", type);
  k.open("for (int tap = 0; tap < {}; ++tap)", product.own_taps());
  k.unroll(kUnrolledSteps);
  k.text("for (int first = slice * STEP; first < channels; first += SLICES * STEP) {");
  k.line("{} left[ROWS][STEP], right[STEP][COLUMNS];", type);
  // A Conv's padding is zeros, but a ConvTranspose has no term where a tap meets no pixel.
  const bool sparse = product.is_transposed();
  if (sparse) k.text("bool meets[ROWS];");
  load_left(k, product, rows, step);
  load_right(k, product, step);
  k.line("EACH(s, STEP) EACH(i, ROWS) {}EACH(j, COLUMNS) {}", sparse ? "if (meets[i]) " : "",
         add_product(dtype, "sum[i][j]", "left[i][s]", "right[s][j]"));
  k.close(2);
}

void write_results(Writer& k, const ProductWriter& product, const RegisterTile& tile,
                   int64_t width) {
  const std::string_view type = register_type(sum_type(k.result().dtype));
  if (tile.slices > 1) {
    k.local_array(type, "partial", tile.rows * kColumns * tile.down * tile.across * tile.slices);
    k.text(
        "\nEACH(i, ROWS) EACH(j, COLUMNS) partial[(i * COLUMNS + j) * THREADS + thread] = "
        "sum[i][j];");
    k.barrier();
  }
  k.text(tile.slices > 1
             ? "for (int i = slice; i < ROWS; i += SLICES) EACH(part, COLUMNS / WIDTH) {"
             : "\nEACH(i, ROWS) EACH(part, COLUMNS / WIDTH) {");
  k.text(R"(const int row = top + i, column = side + part * WIDTH;)");
  k.open("if ({})", product.has_result());
  if (tile.slices > 1) {
    k.line("{} total[WIDTH] = {{0}};", type);
    k.text(R"(for (int from = thread % (DOWN * ACROSS); from < THREADS; from += DOWN * ACROSS) {
                EACH(j, WIDTH) total[j] += partial[(i * COLUMNS + part * WIDTH + j) * THREADS + from];
              })");
  }
  product.write(width, tile.slices > 1 ? "total[j]" : "sum[i][part * WIDTH + j]");
  k.close(2);
}

}  // namespace

void write_in_registers(Writer& k, const ProductWriter& product) {
  const int64_t step = product.is_gradient() ? 1 : product.left_width();
  const int64_t width = product.column_width();
  const RegisterTile tile = choose_tile(k, product, step);
  const int64_t threads = tile.down * tile.across * tile.slices;
  k.launch(product.name,
           product.pieces * product.batches * ceil_div(product.rows, tile.rows * tile.down) *
               ceil_div(product.columns, kColumns * tile.across),
           threads);
  if (!product.is_gradient()) k.pack(k.operand(1), product.by_depth());
  k.constant("ROWS", tile.rows);
  k.constant("COLUMNS", kColumns);
  k.constant("DOWN", tile.down);
  k.constant("ACROSS", tile.across);
  k.constant("SLICES", tile.slices);
  k.constant("THREADS", threads);
  k.constant("STEP", step);
  k.constant("WIDTH", width);
  product.declare_extents();
  k.text(
      R"(const int wide = (columns - 1) / (ACROSS * COLUMNS) + 1, high = (rows - 1) / (DOWN * ROWS) + 1;
            const int slice = thread / (DOWN * ACROSS);
            const int top = (group / wide % high * DOWN + thread / ACROSS % DOWN) * ROWS;
            const int side = (group % wide * ACROSS + thread % ACROSS) * COLUMNS;)");
  product.locate("group / (wide * high)");
  write_sums(k, product, tile.rows, step);
  write_results(k, product, tile, width);
}

}  // namespace rabbet::gpu
