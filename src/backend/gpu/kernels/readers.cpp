// LANES threads make a reader, each with eight features. It takes TURNS keys at a time.
#include "backend/gpu/kernels/readers.h"

#include <algorithm>

#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {
namespace {

int64_t lanes_of_reader(const Writer& k) { return power_of_two(k.result().shape[3] / kHalves); }

// Starts to load the keys or values from `first` on. Those that do not count are zeros.
void fetch_words(Writer& k, std::string_view what, std::string_view first) {
  k.line(R"(EACH(turn, TURNS) EACH(part, WORDS / 4) {{
    const int key = {1} + turn * APART + reader;
    load_words({0}_words[turn] + 4 * part, old_{0}s + key * SIZE + own + 4 * part, active && key < start);
  }})",
         what, first);
}

// Feature `j` of the key or value of one `turn`.
std::string fetched(Writer& k, std::string_view what) {
  if (k.operand_dtype(CacheStep::kKeys) == DType::f16) {
    return unpacked(k, DType::f16, fmt::format("{}_words[turn][j / 2] >> j % 2 * 16", what));
  }
  return bitcast(k, fmt::format("{}_words[turn][j]", what), DType::u32, DType::f32);
}

void fetch_by_lanes(Writer& k) {
  // A CPU gains nothing from more, and its driver is slow to compile them.
  const int64_t words_on_their_way = k.limits.cpu ? 8 : 16;
  const int64_t words = 2 * static_cast<int64_t>(size_of(k.operand_dtype(CacheStep::kKeys)));
  k.constant("LANES", lanes_of_reader(k));
  k.constant("WORDS", words);
  k.constant("TURNS", words_on_their_way / words);
  k.function("void", "load_words",
             fmt::format("uint* to, {}const void* from, bool wanted", k.dialect.global),
             fmt::format(R"(uint4 v = {{0, 0, 0, 0}};
                            if (wanted) v = *({}const uint4*)from;
                            to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;)",
                         k.dialect.global));
  k.text(R"(enum { APART = SPLIT * READERS, STEP = TURNS * APART };
    const int reader = thread / LANES, own = min(thread % LANES * 8, SIZE - 8);
    const bool active = thread % LANES * 8 < SIZE;
    uint key_words[TURNS][WORDS], value_words[TURNS][WORDS];)");
  fetch_words(k, "key", "begin + rank * READERS");
  fetch_words(k, "value", "begin + rank * READERS");
}

// Gives each of a reader's lanes the sums over them all.
void add_over_lanes(Writer& k, std::string_view array, std::string_view count) {
  const int bits = std::countr_zero(static_cast<uint64_t>(lanes_of_reader(k)));
  if (bits == 0) return;
  if (!k.dialect.shuffle.empty()) {
    const std::string own = fmt::format("{}[i]", array);
    return k.line("EACH(bit, {}) EACH(i, {}) {} += {};", bits, count, own,
                  fmt::format(fmt::runtime(k.dialect.shuffle), own, "1 << bit"));
  }
  k.line("EACH(i, {}) partials[i * THREADS + thread] = {}[i];", count, array);
  k.barrier();
  k.line("EACH(i, {}) {}[i] = 0;", count, array);
  k.unroll(lanes_of_reader(k));
  k.line(
      "for (int j = 0; j < LANES; ++j) EACH(i, {}) {}[i] += partials[i * THREADS + reader * LANES "
      "+ j];",
      count, array);
  k.barrier();
}

void read_by_lanes(Writer& k) {
  k.text(R"(// The first reader starts from the new row, and the others from nothing.
    const bool has_new = rank == 0 && reader == 0;
    float query[HEADS][8], peak[HEADS] = {0}, total[HEADS], sum[HEADS][8];
    EACH(h, HEADS) EACH(j, 8) {
      query[h][j] = active ? new_queries[h * PITCH + own + j] : 0;
      peak[h] = mad(query[h][j], new_key[own + j], peak[h]);
      sum[h][j] = has_new ? new_value[own + j] : 0;
    })");
  add_over_lanes(k, "peak", "HEADS");
  k.text("EACH(h, HEADS) total[h] = has_new, peak[h] = has_new ? peak[h] : no_peak;\n\n");
  k.unroll(1);
  k.line(R"(for (int first = begin + rank * READERS; first < start; first += STEP) {{
    float score[HEADS * TURNS] = {{0}};
    EACH(turn, TURNS) EACH(j, 8) EACH(h, HEADS) score[h * TURNS + turn] = mad(query[h][j], {}, score[h * TURNS + turn]);)",
         fetched(k, "key"));
  fetch_words(k, "key", "first + STEP");
  add_over_lanes(k, "score", "HEADS * TURNS");
  k.line(R"(EACH(h, HEADS) {{
      float* const scores = score + h * TURNS;
      const float before = peak[h];
      EACH(turn, TURNS) if (first + turn * APART + reader >= start) scores[turn] = -INFINITY;
      EACH(turn, TURNS) peak[h] = fmax(peak[h], scores[turn]);
      const float decay = power_of_two(before - peak[h]);
      total[h] *= decay;
      EACH(j, 8) sum[h][j] *= decay;
      EACH(turn, TURNS) total[h] += scores[turn] = power_of_two(scores[turn] - peak[h]);
    }}
    EACH(turn, TURNS) EACH(j, 8) EACH(h, HEADS) sum[h][j] = mad(score[h * TURNS + turn], {}, sum[h][j]);)",
         fetched(k, "value"));
  fetch_words(k, "value", "first + STEP");
  k.text(R"(}
    EACH(h, HEADS) {
      const int at = (reader * HEADS + h) * RECORD;
      if (active) EACH(j, 8) partials[at + own + j] = sum[h][j];
      if (thread % LANES == 0) partials[at + SIZE] = peak[h], partials[at + SIZE + 1] = total[h];
    })");
}

}  // namespace

Readers lanes_as_readers(const Writer& k) {
  constexpr int64_t kThreads = 256, kHeadsInRegisters = 4;
  const int64_t lanes = lanes_of_reader(k);
  const int64_t threads = std::max(std::min(k.limits.group_threads, kThreads), lanes);
  return {.threads = threads,
          .count = threads / lanes,
          .most_heads = kHeadsInRegisters,
          .fetch = fetch_by_lanes,
          .read = read_by_lanes};
}

}  // namespace rabbet::gpu
