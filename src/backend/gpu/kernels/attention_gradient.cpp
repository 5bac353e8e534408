// Attention's gradients with no matrix of scores. With weight = exp(score - peak) * share,
// slope = dy . v, and a query's mean = sum of weight * slope, the gradient of a score is
// weight * (slope - mean).
//
// The prelude owns some queries: it passes over the keys to find their peak, share and mean, and
// again for dq. The step's own kernel owns some keys, and passes over their queries for dk and dv.
// In both, a line in local memory is [q, dy] or [k, v]; LANES threads share four of the group's
// own, and each meets OTHERS lines of a chunk.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/heads.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

// The vectors of a line. An odd number spreads the lanes over all banks.
int64_t line_vectors(int64_t key_size, int64_t value_size) {
  return (ceil_div(key_size, kFloats) + ceil_div(value_size, kFloats)) | 1;
}

struct PairTile {
  int64_t others;       // Of a thread.
  int64_t down, lanes;  // Threads of a group.

  int64_t own() const { return kFloats * down; }
  int64_t chunk() const { return others * lanes; }
  int64_t threads() const { return down * lanes; }
  int64_t pitch() const { return down + 2; }
  // Two for each of a chunk's lines, or three for each lane.
  int64_t shared() const { return std::max(2 * chunk(), 3 * lanes) * pitch(); }
  bool fits(DeviceLimits limits, int64_t line) const {
    limits.fast_local = true;  // There is no other kernel.
    return fits_local_memory(limits, threads(),
                             kVectorBytes * ((own() + chunk()) * line + shared()));
  }
};

// The first is only for short lines.
constexpr PairTile kPairTiles[] = {{4, 8, 8}, {2, 8, 16}, {2, 4, 16}, {1, 4, 16}, {1, 2, 8}};

class AttentionGradientWriter {
 public:
  AttentionGradientWriter(Writer& k, const Attention& op, bool of_keys)
      : k_(k), heads_(k, op), of_keys_(of_keys), q_(k.operand_shape(0)), v_(k.operand_shape(2)) {}

  void write_queries() {
    begin("attention_query_gradient");
    k_.line("const int end = {};",
            heads_.op.causal ? "min(length, top + OWN + length - queries)" : "length");
    k_.text("float peak[4], share[4] = {0}, mean[4] = {0};\nEACH(i, 4) peak[i] = -INFINITY;");
    k_.text("\nfor (int first = 0; first < end; first += CHUNK) {");
    meet_chunk();
    k_.line(R"(const float higher = fmax(peak[i], score), base = higher == -INFINITY ? 0 : higher;
        const float decay = {}, weight = {};
        peak[i] = higher;
        share[i] = mad(share[i], decay, weight);
        mean[i] = mad(mean[i], decay, weight * slopes[n][i]);
      }})",
            exp("peak[i] - base"), exp("score - base"));
    k_.barrier();
    k_.close();
    merge_lanes();

    k_.text("\nfor (int first = 0; first < end; first += CHUNK) {");
    weigh_chunk("i");
    add_chunk(0);
    k_.barrier();
    k_.close();
    write_sums(0);
  }

  void write_keys() {
    begin("attention_key_gradient");
    k_.line(R"(const int end = length, begin = {};
      const int chunks = top < end ? (queries - begin + CHUNK - 1) / CHUNK : 0;

      for (int chunk = 0; chunk < SHARERS * chunks; ++chunk) {{
        const int head = source * SHARERS + chunk / chunks, first = begin + chunk % chunks * CHUNK;
        float peak[OTHERS], share[OTHERS], mean[OTHERS];
        EACH(n, OTHERS) {{
          const int query = min(first + n * LANES + lane, queries - 1);
          float found[4];)",
            heads_.op.causal ? "max(top + queries - length, 0)" : "0");
    k_.line("EACH(j, 4) found[j] = {};", k_.read(statistics(), statistics_point()));
    k_.text("peak[n] = found[0], share[n] = found[1], mean[n] = found[2];\n}");
    weigh_chunk("n");
    add_chunk(0);
    add_chunk(1);
    k_.barrier();
    k_.close();
    write_sums(0);
    write_sums(1);
  }

 private:
  std::string exp(const std::string& x) { return spell(k_, Opcode::exp, DType::f32, {x}); }
  // A line has two halves: 0 and 1.
  int64_t size(int half) const { return half == 0 ? q_[3] : v_[3]; }
  int64_t vectors(int half) const { return ceil_div(size(half), kFloats); }
  int64_t width(int half) const { return widest(size(half), kFloats); }

  Point point(bool keys, int half) const {
    Point point = heads_.point(keys ? 1 : 0, width(half));
    point.shape.back() = size(half);
    return point;
  }
  ValueId statistics() { return k_.scratch({DType::f32, statistics_point().shape}); }
  Point statistics_point() const {
    Point point = heads_.point(0, kFloats);
    point.shape.back() = kFloats;
    point.coordinates.pop_back();
    return point;
  }

  int64_t groups(const PairTile& tile) const {
    const Shape& own = of_keys_ ? v_ : q_;
    return own[0] * own[1] * ceil_div(own[2], tile.own());
  }

  // The largest that fits and fills the device.
  const PairTile& choose_tile() const {
    if (k_.limits.cpu) return std::end(kPairTiles)[-1];  // Any other takes long to compile.
    const bool is_short = std::max(vectors(0), vectors(1)) <= kPairTiles[0].lanes;
    const PairTile* tile = kPairTiles + (is_short ? 0 : 1);
    for (; tile + 1 < std::end(kPairTiles); ++tile) {
      if (tile->fits(k_.limits, line_vectors(size(0), size(1))) &&
          (tile->down < kPairTiles[0].down || groups(*tile) >= k_.limits.units))
        break;
    }
    return *tile;
  }

  // Leaves the group's own lines, from `top` on, in local memory.
  void begin(const char* name) {
    const PairTile& tile = choose_tile();
    const int64_t line = line_vectors(size(0), size(1));
    k_.launch(name, groups(tile), tile.threads());
    k_.constant("OTHERS", tile.others);
    k_.constant("DOWN", tile.down);
    k_.constant("LANES", tile.lanes);
    k_.constant("LINE", line);
    k_.constant("PITCH", tile.pitch());
    k_.constant("SHARERS", q_[1] / v_[1]);
    k_.extent("sources", v_[1]);
    k_.extent("queries", q_[2]);
    declare_four(k_, DType::f32);
    k_.local_array("Four", "own", tile.own() * line);
    k_.local_array("Four", "other", tile.chunk() * line);
    k_.local_array("Four", "shared", tile.shared());
    k_.line(R"(enum {{ OWN = 4 * DOWN, CHUNK = OTHERS * LANES, THREADS = DOWN * LANES }};
      // Four neighbours make a square, so that each vector which they read serves two of them.
      const int down = thread / (2 * LANES) * 2 + thread % 2, lane = thread / 2 % LANES;
      const int tiles = ({} - 1) / OWN + 1, top = group % tiles * OWN;)",
            of_keys_ ? k_.number("all_keys", v_[2]) : "queries");
    k_.text(of_keys_
                ? "const int source = group / tiles % sources, batch = group / tiles / sources;"
                : "const int head = group / tiles % (sources * SHARERS), source = head / SHARERS;\n"
                  "const int batch = group / tiles / (sources * SHARERS);");
    heads_.find_keys();
    for (int half = 0; half <= int{of_keys_}; ++half) {
      k_.line("float sums{}[4][{}] = {{{{0}}}};", half,
              kFloats * ceil_div(vectors(half), tile.lanes));
    }
    stage("own", "OWN", "top", of_keys_);
  }

  // Lines that do not exist are zeros.
  void stage(std::string_view array, std::string_view lines, std::string_view first, bool keys) {
    for (const int half : {0, 1}) {
      k_.unroll(4);
      k_.line(R"(for (int item = thread; item < {0} * {1}; item += THREADS) {{
          const int line = item / {1}, {2} = {3} + line;
          float four[4] = {{0}};
          EACH(part, 4 / {4}) {{
            const int feature = item % {1} * 4 + part * {4};
            if ({2} >= {5} || feature >= {6}) continue;)",
              lines, vectors(half), keys ? "key" : "query", first, width(half),
              keys ? "length" : "queries", size(half));
      const ValueId value = keys        ? k_.operand(1 + half)
                            : half == 0 ? k_.operand(0)
                                        : k_.stage.anchor.inputs.back();
      k_.line("EACH(j, {0}) four[part * {0} + j] = {1};\n}}", width(half),
              k_.read(value, point(keys, half)));
      k_.line("{}[line * LINE + {} + item % {}].whole = joined(four);\n}}", array,
              half * vectors(0), vectors(half));
    }
  }

  // Opens a block for own line `i` and other line `n`, with their `score`. Gives whether that
  // depends on them.
  std::string meet_chunk() {
    stage("other", "CHUNK", "first", !of_keys_);
    k_.barrier();
    k_.text("float dots[OTHERS][4] = {{0}}, slopes[OTHERS][4] = {{0}};");
    for (const int half : {0, 1}) {
      k_.unroll(2);
      k_.line(R"(for (int at = {0}; at < {0} + {1}; ++at) {{
          float a[4][4], b[OTHERS][4];
          EACH(i, 4) spread(a[i], own[(down * 4 + i) * LINE + at].whole);
          EACH(n, OTHERS) spread(b[n], other[(n * LANES + lane) * LINE + at].whole);
          EACH(j, 4) EACH(n, OTHERS) EACH(i, 4) {2}[n][i] = mad(a[i][j], b[n][j], {2}[n][i]);
        }})",
              half * vectors(0), vectors(half), half == 0 ? "dots" : "slopes");
    }
    k_.line(
        "EACH(n, OTHERS) EACH(i, 4) {{\nconst int {} = top + down * 4 + i, {} = first + n * LANES "
        "+ lane;",
        of_keys_ ? "key" : "query", of_keys_ ? "query" : "key");
    const auto [chosen, bias] = heads_.masking();
    k_.line("const float score = ({} ? dots[n][i] : 0) * {} + ({});", chosen,
            literal(heads_.op.scale, DType::f32), bias);
    return chosen;
  }

  // Until here, `share` has been a lane's total weight, and `mean` its sum.
  void merge_lanes() {
    k_.text(R"(
      shared[lane * PITCH + down].whole = joined(peak);
      shared[(LANES + lane) * PITCH + down].whole = joined(share);
      shared[(2 * LANES + lane) * PITCH + down].whole = joined(mean);)");
    k_.barrier();
    k_.line(R"(EACH(i, 4) {{
        for (int from = 0; from < LANES; ++from) peak[i] = fmax(peak[i], shared[from * PITCH + down].part[i]);
        float total = 0, sum = 0;
        for (int from = 0; from < LANES; ++from) {{
          const float decay = {};
          total = mad(decay, shared[(LANES + from) * PITCH + down].part[i], total);
          sum = mad(decay, shared[(2 * LANES + from) * PITCH + down].part[i], sum);
        }}
        const bool counts = {};
        share[i] = counts ? 1 / total : 0;
        mean[i] = counts ? sum / total : 0;
        const int query = top + down * 4 + i;
        const float found[4] = {{peak[i], share[i], mean[i], 0}};
        if (lane == 0 && query < queries) {{)",
            exp("shared[from * PITCH + down].part[i] - peak[i]"),
            heads_.op.guarded ? "total > 0" : "true");
    statistics();
    k_.write_scratch(statistics_point(), "found[j]");
    k_.close(2);
  }

  // Leaves in `shared` the gradients of the products, and after them the weights.
  void weigh_chunk(std::string_view query) {
    const std::string chosen = meet_chunk();
    k_.line(R"(const float weight = !inside || share[{0}] == 0 ? 0 : {1} * share[{0}];
        dots[n][i] = {2} ? weight * (slopes[n][i] - mean[{0}]) * {3} : 0;
        slopes[n][i] = weight;
      }}
      EACH(n, OTHERS) shared[(n * LANES + lane) * PITCH + down].whole = joined(dots[n]);)",
            query, exp(fmt::format("score - peak[{}]", query)), chosen,
            literal(heads_.op.scale, DType::f32));
    if (of_keys_) {
      k_.text(
          "EACH(n, OTHERS) shared[(CHUNK + n * LANES + lane) * PITCH + down].whole = "
          "joined(slopes[n]);");
    }
    k_.barrier();
  }

  void add_chunk(int half) {
    k_.unroll(4);
    k_.line(R"(for (int at = 0; at < CHUNK; ++at) {{
        float a[4], b[4];
        spread(a, shared[({0} * CHUNK + at) * PITCH + down].whole);
        EACH(n, ({1} - 1) / LANES + 1) {{
          spread(b, other[at * LINE + {2} + min(n * LANES + lane, {1} - 1)].whole);
          EACH(i, 4) EACH(j, 4) sums{0}[i][4 * n + j] = mad(a[i], b[j], sums{0}[i][4 * n + j]);
        }}
      }})",
            half, vectors(half), half * vectors(0));
  }

  void write_sums(int half) {
    k_.line(R"(EACH(i, 4) EACH(n, ({0} - 1) / LANES + 1) EACH(part, 4 / {1}) {{
        const int {2} = top + down * 4 + i, feature = (n * LANES + lane) * 4 + part * {1};
        if ({2} >= {3} || feature >= {4}) continue;)",
            vectors(half), width(half), of_keys_ ? "key" : "query", of_keys_ ? "keys" : "queries",
            size(half));
    k_.write(point(of_keys_, half),
             fmt::format("sums{}[i][4 * n + part * {} + j]", half, width(half)),
             of_keys_ ? 1 + half : 0);
    k_.close();
  }

  Writer& k_;
  Heads heads_;
  bool of_keys_;  // The group's own lines are keys.
  const Shape &q_, &v_;
};

}  // namespace

bool suits_attention_gradient(const Graph& graph, const Node& node, const DeviceLimits& limits) {
  const Type &q = graph.type(node.inputs[0]), &v = graph.type(node.inputs[2]);
  return q.dtype == DType::f32 && q.size() > 0 && v.size() > 0 &&
         std::end(kPairTiles)[-1].fits(limits, line_vectors(q.shape[3], v.shape[3]));
}

void write_prelude(Writer& k, const AttentionGradient& op) {
  AttentionGradientWriter(k, op.attention, false).write_queries();
}

void write(Writer& k, const AttentionGradient& op) {
  AttentionGradientWriter(k, op.attention, true).write_keys();
}

}  // namespace rabbet::gpu
