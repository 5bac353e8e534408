#include "backend/gpu/kernels/column_sums.h"

#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kColumnThreads = 256, kColumnLocalBytes = 20 << 10;
constexpr int64_t kLineVectors = 8;  // So many neighbouring threads read a line of the cache.
constexpr int64_t kMostLanes = 32;   // One thread adds them up.
// Terms are shared out only while each thread keeps so many, whose loads overlap.
constexpr int64_t kLeastTurns = 8;

// They have an axis before those of the result.
ValueId partial_sums(Writer& k, int64_t pieces) {
  Type type{sum_type(k.result().dtype), k.result().shape};
  type.shape.insert(type.shape.begin(), pieces);
  return k.scratch(type);
}

Point in_piece(Point point, int64_t pieces, std::string piece) {
  point.shape.insert(point.shape.begin(), pieces);
  ++point.axis;
  for (Coordinate& coordinate : point.coordinates) {
    for (int64_t& axis : coordinate.axes) ++axis;
  }
  point.coordinates.push_back({std::move(piece), {0}});
  return point;
}

}  // namespace

ColumnSums::ColumnSums(Writer& k, int64_t columns, int64_t width, int64_t terms, int64_t sums,
                       int64_t sets)
    : width(width), k_(k), columns_(columns), terms_(terms), sums_(sums), sets_(sets) {
  const auto bytes = static_cast<int64_t>(size_of(sum_type(k.result().dtype))) * sums * width;
  const int64_t room = std::min(k.limits.local_bytes, kColumnLocalBytes) / bytes;
  const auto threads = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::min({k.limits.group_threads, kColumnThreads, room})));
  const int64_t vectors = columns / width, wanted = 2 * busy_threads(k) / (vectors * sets);
  const int64_t most = std::min({wanted, terms / kLeastTurns, kMostLanes,
                                 threads / std::min(power_of_two(vectors), kLineVectors)});
  while (2 * lanes_ <= most) lanes_ *= 2;
  across_ = std::min(threads / lanes_, power_of_two(vectors));
  pieces = std::max<int64_t>(std::min(wanted, terms / kLeastTurns) / lanes_, 1);
}

void ColumnSums::open_terms(std::string name) const {
  const std::string_view type = register_type(sum_type(k_.result().dtype));
  k_.launch(std::move(name), ceil_div(columns_, across_ * width) * sets_ * pieces,
            across_ * lanes_);
  k_.constant("ACROSS", across_);
  k_.constant("LANES", lanes_);
  k_.constant("SUMS", sums_);
  k_.constant("SETS", sets_);
  k_.constant("WIDTH", width);
  k_.extent("columns", columns_);
  k_.extent("terms", terms_);
  k_.extent("span", round_up(ceil_div(terms_, pieces), lanes_));
  k_.local_array(type, "partial", sums_ * width * across_ * lanes_);
  k_.line(R"(enum {{ THREADS = ACROSS * LANES }};
    const int sides = (columns - 1) / (ACROSS * WIDTH) + 1, lane = thread / ACROSS;
    const int set = group / sides % SETS, piece = group / sides / SETS;
    const int wanted = (group % sides * ACROSS + thread % ACROSS) * WIDTH, column = min(wanted, columns - WIDTH);
    const int start = piece * span, end = start + min(span, terms - start);
    {} sum[SUMS][WIDTH] = {{{{0}}}};)",
          type);
  k_.unroll(ceil_div(kLeastTurns, sums_));
  k_.text("for (int term = start + lane; term < end; term += LANES) {");
}

void ColumnSums::open_totals() const {
  k_.text(
      "}\nEACH(i, SUMS) EACH(j, WIDTH) partial[(i * WIDTH + j) * THREADS + thread] = sum[i][j];");
  k_.barrier();
  k_.line(R"(for (int which = lane; which < SUMS && wanted < columns; which += LANES) {{
      {} total[WIDTH] = {{0}};
      for (int from = 0; from < LANES; ++from) {{
        EACH(j, WIDTH) total[j] += partial[(which * WIDTH + j) * THREADS + from * ACROSS + thread % ACROSS];
      }})",
          register_type(sum_type(k_.result().dtype)));
}

void write_partial_sum(Writer& k, int64_t pieces, Point point, std::string_view element) {
  partial_sums(k, pieces);
  k.write_scratch(in_piece(std::move(point), pieces, "piece"), element);
}

void add_partial_sums(Writer& k, int64_t pieces) {
  const Shape& shape = k.result().shape;
  const Point out{shape, {{"column", iota(std::ssize(shape))}}, widest(shape.back(), kFloats)};
  ColumnSums sums(k, count(shape), out.width, pieces);
  sums.pieces = 1;
  sums.open_terms("add_pieces");
  k.line("EACH(j, WIDTH) sum[0][j] += {};",
         k.read(partial_sums(k, pieces), in_piece(out, pieces, "term")));
  sums.open_totals();
  k.write(out, "total[j]");
  k.close();
}

}  // namespace rabbet::gpu
