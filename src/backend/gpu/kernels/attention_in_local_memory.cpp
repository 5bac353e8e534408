// Attention as two products of tiles. LANES threads share four queries: each scores them against
// KEYS keys of a chunk, and then sums VECTORS vectors of their results. A chunk's keys and values
// take turns in local memory, and each is loaded while the other is multiplied.
#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/heads.h"

namespace rabbet::gpu {
namespace {

struct QueryTile {
  int64_t keys;         // Of a thread.
  int64_t down, lanes;  // Threads of a group.

  int64_t queries() const { return kFloats * down; }
  int64_t chunk() const { return keys * lanes; }
  int64_t threads() const { return down * lanes; }
  // The pitches, in vectors, spread the lanes over all banks.
  static int64_t key_pitch(const Heads& heads) { return heads.key_size() / kFloats | 1; }
  int64_t score_pitch() const { return down + 2; }
  int64_t chunk_vectors(const Heads& heads) const {
    return chunk() * std::max(key_pitch(heads), heads.value_size() / kFloats);
  }
  int64_t bytes(const Heads& heads) const {
    return kVectorBytes * (queries() * key_pitch(heads) + chunk_vectors(heads) +
                           (chunk() + lanes) * score_pitch());
  }
};

// The largest that fits and fills the device, or else the smallest.
std::optional<QueryTile> choose_query_tile(const Writer& k, const Heads& heads) {
  constexpr int64_t kFewLanes = 8, kLanes = 16, kLeastQueries = 16;
  const int64_t queries = size_class(heads.queries());
  if (queries < kLeastQueries) return {};
  const int64_t lanes = heads.value_size() <= kFewLanes * kFloats ? kFewLanes : kLanes;
  const int64_t sequences = size_class(k.result().shape[0]) * k.result().shape[1];
  std::optional<QueryTile> chosen;
  for (const QueryTile tile : {QueryTile{4, 8, lanes}, {2, 8, lanes}, {2, 4, kLanes}}) {
    if (!fits_local_memory(k.limits, tile.threads(), tile.bytes(heads))) continue;
    chosen = tile;
    if (queries >= tile.queries() &&
        sequences * ceil_div(queries, tile.queries()) >= k.limits.units)
      break;
  }
  return chosen;
}

// Opens a loop over this thread's share of the vectors of so many lines.
void each_share(Writer& k, std::string_view lines, std::string_view size) {
  k.line(R"(EACH(turn, ({0} * {1} - 1) / THREADS + 1) {{
    const int item = turn * THREADS + thread, line = item / {1}, feature = item % {1} * 4;
    if ({0} * {1} % THREADS != 0 && line >= {0}) break;)",
         lines, size);
}

// Starts to load the keys or the values of a chunk. Those after the end are zeros.
void fetch_chunk(Writer& k, const Heads& heads, size_t operand, std::string_view first) {
  each_share(k, "CHUNK", operand == 1 ? "KEY_SIZE" : "VALUE_SIZE");
  k.line(R"(const int key = {} + line;
    EACH(j, 4) fetched[turn][j] = 0;
    if (key < end) {{)",
         first);
  k.line("EACH(j, 4) fetched[turn][j] = {};",
         k.read(k.operand(operand), heads.point(operand, kFloats)));
  k.close(2);
}

void stage_chunk(Writer& k, size_t operand) {
  each_share(k, "CHUNK", operand == 1 ? "KEY_SIZE" : "VALUE_SIZE");
  k.line("chunk[{}].whole = joined(fetched[turn]);\n}}",
         operand == 1 ? "line * KEY_PITCH + feature / 4" : "item");
}

void stage_queries(Writer& k, const Heads& heads) {
  each_share(k, "QUERIES", "KEY_SIZE");
  k.text("const int query = min(top + line, queries - 1);\nfloat four[4];");
  k.line("EACH(j, 4) four[j] = {};", k.read(k.operand(0), heads.point(0, kFloats)));
  k.text("asking[line * KEY_PITCH + feature / 4].whole = joined(four);\n}");
}

// Leaves the largest of this thread's scores for each query in `shared`.
void score_chunk(Writer& k, Heads& heads) {
  k.text("float score[4][KEYS] = {{0}}, most[4];");
  k.unroll(k.limits.unrolled_terms / kFloats);
  k.text(R"(for (int at = 0; at < KEY_SIZE; ++at) {
      float a[4][4], b[KEYS][4];
      EACH(i, 4) spread(a[i], asking[(down * 4 + i) * KEY_PITCH + at].whole);
      EACH(n, KEYS) spread(b[n], chunk[(n * LANES + lane) * KEY_PITCH + at].whole);
      EACH(j, 4) EACH(i, 4) EACH(n, KEYS) score[i][n] = mad(a[i][j], b[n][j], score[i][n]);
    }
    EACH(i, 4) EACH(n, KEYS) {
      const int query = top + down * 4 + i, key = first + n * LANES + lane;)");
  const auto [chosen, bias] = heads.masking();
  k.line("score[i][n] = ({} ? score[i][n] : 0) * {} + ({});\n}}", chosen,
         literal(heads.op.scale, DType::f32), bias);
  k.text(R"(EACH(i, 4) EACH(n, KEYS) most[i] = fmax(n == 0 ? peak[i] : most[i], score[i][n]);
    shared[lane * PITCH + down].whole = joined(most);)");
}

void weigh_chunk(Writer& k) {
  const auto exp = [&](const std::string& x) {
    return spell(k, Opcode::exp, DType::f32, {x}, k.half);
  };
  k.line(R"(float other[4], weight[KEYS][4];
    EACH(from, LANES) {{
      spread(other, shared[from * PITCH + down].whole);
      EACH(i, 4) most[i] = fmax(most[i], other[i]);
    }}
    EACH(i, 4) {{
      const float base = most[i] == -INFINITY ? 0 : most[i], decay = {};
      peak[i] = most[i];
      total[i] *= decay;
      EACH(n, 4 * VECTORS) sum[i][n] *= decay;
      EACH(n, KEYS) total[i] += weight[n][i] = {} * small;
    }}
    EACH(n, KEYS) weighed[(n * LANES + lane) * PITCH + down].whole = joined(weight[n]);)",
         exp("peak[i] - base"), exp("score[i][n] - base"));
}

void sum_values(Writer& k) {
  k.unroll(k.limits.unrolled_terms);
  k.text(R"(for (int at = 0; at < CHUNK; ++at) {
      float a[4], b[4 * VECTORS];
      spread(a, weighed[at * PITCH + down].whole);
      EACH(n, VECTORS) spread(b + 4 * n, chunk[at * VALUE_SIZE + min(n * LANES + lane, VALUE_SIZE - 1)].whole);
      EACH(i, 4) EACH(n, 4 * VECTORS) sum[i][n] = mad(a[i], b[n], sum[i][n]);
    })");
}

void write_queries(Writer& k, Heads& heads) {
  k.text("\nshared[lane * PITCH + down].whole = joined(total);");
  k.barrier();
  k.text(R"(EACH(i, 4) {
      float joint = 0;
      EACH(from, LANES) joint += shared[from * PITCH + down].part[i];
      const float share = 1 / joint;
      EACH(n, VECTORS) {
        const int query = top + down * 4 + i, feature = (n * LANES + lane) * 4;
        if (query >= queries || feature >= 4 * VALUE_SIZE) continue;)");
  heads.write(kFloats, "sum[i][4 * n + j]");
  k.close(2);
}

void declare_query_tile(Writer& k, const Heads& heads, const QueryTile& tile) {
  k.constant("KEYS", tile.keys);
  k.constant("DOWN", tile.down);
  k.constant("LANES", tile.lanes);
  // These are in vectors.
  k.constant("KEY_SIZE", heads.key_size() / kFloats);
  k.constant("VALUE_SIZE", heads.value_size() / kFloats);
  k.constant("KEY_PITCH", QueryTile::key_pitch(heads));
  k.constant("PITCH", tile.score_pitch());
  declare_four(k, DType::f32);
  k.local_array("Four", "asking", tile.queries() * QueryTile::key_pitch(heads));
  k.local_array("Four", "chunk", tile.chunk_vectors(heads));
  k.local_array("Four", "weighed", tile.chunk() * tile.score_pitch());
  k.local_array("Four", "shared", tile.lanes * tile.score_pitch());
  k.text(R"(enum { QUERIES = 4 * DOWN, CHUNK = KEYS * LANES, THREADS = DOWN * LANES };
    enum { VECTORS = (VALUE_SIZE - 1) / LANES + 1, LARGER = KEY_SIZE > VALUE_SIZE ? KEY_SIZE : VALUE_SIZE };
    // Four neighbours make a square, so that each vector which they read serves two of them.
    const int down = thread / (2 * LANES) * 2 + thread % 2, lane = thread / 2 % LANES;)");
}

}  // namespace

bool write_in_local_memory(Writer& k, Heads& heads) {
  const auto is_vectors = [](int64_t size) { return size > 0 && size % kFloats == 0; };
  if (sum_type(k.result().dtype) != DType::f32 || !is_vectors(heads.key_size()) ||
      !is_vectors(heads.value_size())) {
    return false;
  }
  const std::optional<QueryTile> tile = choose_query_tile(k, heads);
  if (!tile) return false;
  k.launch("attention", heads.tiles(tile->queries()), tile->threads());
  declare_query_tile(k, heads, *tile);
  heads.locate("group");
  heads.keep_odd_keys(tile->threads());
  heads.declare_small("float");
  k.text(R"(float peak[4], total[4] = {0}, sum[4][4 * VECTORS] = {{0}};
    EACH(i, 4) peak[i] = -INFINITY;
    float fetched[(CHUNK * LARGER - 1) / THREADS + 1][4];)");
  fetch_chunk(k, heads, 1, "begin");
  stage_queries(k, heads);

  k.text("\nfor (int first = begin; first < end; first += CHUNK) {");
  stage_chunk(k, 1);
  k.barrier();
  fetch_chunk(k, heads, 2, "first");
  score_chunk(k, heads);
  k.barrier();
  stage_chunk(k, 2);
  weigh_chunk(k);
  k.barrier();
  fetch_chunk(k, heads, 1, "first + CHUNK");
  sum_values(k);
  k.barrier();
  k.close();
  write_queries(k, heads);
  return true;
}

}  // namespace rabbet::gpu
