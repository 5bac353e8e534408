// The k largest or smallest elements along an axis.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/indices.h"
#include "base/radix_sort.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// Estimates, for each element of the operand and of the result.
constexpr double kTopKSeconds = 3e-10, kTopKResultSeconds = 2e-8;
// So many candidates are worth a sort, however small k is.
constexpr int64_t kFewCandidates = 16;
// For the best one or two, a line up to this long is quicker to go through than to filter.
constexpr int64_t kLongestUnfiltered = 48;
// Elements are held against the bar at most so many at a time.
constexpr int64_t kMostFiltered = 512;
// Lines that lie across the last axis are copied out to be filtered, as many as fit in so many
// bytes.
constexpr int64_t kCopiedLineBytes = 32 << 10;

// The scratch holds two lists of candidates, and then the copied lines.
struct TopKRoom {
  TopKRoom(const Type& x, const TopK& op) : shape(x.shape, op.axis), k(op.k) {
    const int64_t line_bytes = shape.extent * static_cast<int64_t>(size_of(x.dtype));
    candidates = std::min(shape.extent, 2 * k + kMostFiltered);
    lines = std::clamp<int64_t>(kCopiedLineBytes / line_bytes, 1, shape.inner);
    few = k <= 2 && shape.extent <= INT32_MAX;
    unfiltered = few && shape.extent <= kLongestUnfiltered ? shape.extent : kFewCandidates;
    copies = shape.inner > 1 && shape.extent > unfiltered;
    bytes = 2 * candidates * int64_t{sizeof(Keyed)} + (copies ? lines * line_bytes : 0);
  }

  Around shape;
  int64_t k, candidates, unfiltered, lines, bytes;
  bool few, copies;
};

// Candidates gather in a short list; each time that it has doubled, the best k stay and raise the
// bar.
class TopKKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const TopK* op = stage.anchor.as<TopK>();
    return op != nullptr && is_bare(graph, stage) &&
           indices().filter_of(graph.dtype(stage.anchor.inputs[0])) != nullptr;
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::dense; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const TopKRoom room(graph.type(stage.anchor.inputs[0]), *stage.anchor.as<TopK>());
    return {0, room.bytes, constant_bytes(graph, stage)};
  }

  explicit TopKKernel(const Site& site)
      : largest_(site.stage.anchor.as<TopK>()->largest),
        x_(site.operand(site.stage.anchor.inputs[0])),
        values_(site.operand(site.stage.anchor.outputs[0])),
        positions_(site.operand(site.stage.anchor.outputs[1])),
        room_(site.graph.type(site.stage.anchor.inputs[0]), *site.stage.anchor.as<TopK>()),
        filter_(indices().filter_of(x_.dtype)) {
    tasks = site.split(static_cast<double>(count(x_.shape)) * kTopKSeconds +
                           static_cast<double>(count(values_.shape)) * kTopKResultSeconds,
                       room_.shape.outer * room_.shape.inner);
    scratch_bytes = room_.bytes;
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t task) const override {
    using enum DType;
    if (x_.dtype == f32) return run_as<float>(worker, task);
    if (x_.dtype == f64) return run_as<double>(worker, task);
    if (x_.dtype == i32) return run_as<int32_t>(worker, task);
    if (x_.dtype == i64) return run_as<int64_t>(worker, task);
    if (x_.dtype == i16) return run_as<int16_t>(worker, task);
    x_.dtype == i8 ? run_as<int8_t>(worker, task) : run_as<uint8_t>(worker, task);
  }

 private:
  template <class T>
  void run_as(const Worker& worker, int64_t task) const {
    constexpr int64_t kSize = sizeof(T);
    const auto [outer, extent, inner] = room_.shape;
    auto* const list = reinterpret_cast<Keyed*>(worker.scratch);
    auto* const copies = reinterpret_cast<std::byte*>(list + 2 * room_.candidates);
    const int64_t k = room_.k, end = cut(outer * inner, tasks, task + 1);
    T* const values = values_.data<T>(worker);
    int64_t* const positions = positions_.data<int64_t>(worker);
    Pace pace;
    // From one line to the next and along one, where they are read.
    const bool across = inner > 1 && !room_.copies;
    const int64_t pitch = across ? 1 : extent, step = across ? inner : 1;
    int64_t line = cut(outer * inner, tasks, task);
    for (int64_t o = line / inner, first = line % inner; line < end;) {
      const int64_t lines =
          inner == 1 ? end - line : std::min({room_.lines, inner - first, end - line});
      std::byte* from = x_.data(worker) + room_.shape.at(o, 0, first) * kSize;
      if (room_.copies) {
        loops().copy({copies, extent * kSize, kSize}, {from, kSize, inner * kSize}, lines, extent,
                     kSize);
        from = copies;
      }
      for (int64_t i = 0; i < lines; ++i) {
        const T* const x = reinterpret_cast<const T*>(from) + i * pitch;
        room_.few ? select_few(x, step, list, pace) : select(x, step, list, pace);
        const int64_t start = o * k * inner + first + i * (inner == 1 ? k : 1);
        for (int64_t j = 0; j < k; ++j) {
          values[start + j * inner] = x[list[j].position * step];
          positions[start + j * inner] = list[j].position;
        }
      }
      line += lines;
      first = first + lines < inner ? first + lines : 0;
      if (first == 0) ++o;
    }
  }

  // How many to filter next. About k of as many elements again will pass.
  int64_t more_after(int64_t seen) const {
    const int64_t more = std::max(seen, seen * (kFewCandidates / 2) / room_.k);
    return std::min({room_.shape.extent - seen, more, kMostFiltered});
  }

  // As `select`, for k of 1 or 2. A key and its position make one number, and the best two stay in
  // registers without a branch, which could not be guessed.
  template <class T>
  [[gnu::always_inline]] void select_few(const T* x, int64_t step, Keyed* list, Pace& pace) const {
    using Rank = std::conditional_t<sizeof(T) < 8, int64_t, __int128>;
    constexpr Rank kPlaces = Rank{1} << 4 * sizeof(Rank);
    const int64_t extent = room_.shape.extent, flip = largest_ ? -1 : 0;
    const auto rank_of = [&](int64_t at) { return (sort_key(x[at * step]) ^ flip) * kPlaces + at; };
    const auto position_of = [](Rank rank) { return static_cast<int64_t>(rank & (kPlaces - 1)); };
    const Rank a = rank_of(0), b = rank_of(extent > 1 ? 1 : 0);
    Rank best = std::min(a, b), second = std::max(a, b);
    const auto consider = [&](int64_t at) {
      const Rank rank = rank_of(at);
      second = std::min(second, std::max(best, rank));
      best = std::min(best, rank);
    };
    int64_t seen = 2;
    for (; seen < std::min(extent, room_.unfiltered); ++seen) consider(seen);
    for (pace(seen); seen < extent;) {
      const int64_t n = more_after(seen);
      const T* const bar = x + position_of(room_.k == 1 ? best : second);
      int32_t passed[kMostFiltered];
      for (const int32_t at : std::span(passed, filter_(x + seen, n, bar, largest_, passed)))
        consider(seen + at);
      seen += n;
      pace(n);
    }
    list[0].position = position_of(best);
    list[1].position = position_of(second);
  }

  // Leaves the best k at the start of the list, in order. A line that is filtered has a step of 1.
  template <class T>
  void select(const T* x, int64_t step, Keyed* list, Pace& pace) const {
    const int64_t extent = room_.shape.extent, k = room_.k, flip = largest_ ? -1 : 0;
    const auto candidate = [&](int64_t at) { return Keyed{sort_key(x[at * step]) ^ flip, at}; };
    int64_t seen = std::min(extent, std::max(2 * k, kFewCandidates)), held = 0;
    for (; held < seen; ++held) list[held] = candidate(held);
    while (true) {
      pace(held);
      sort(list, held);
      if (seen == extent) return;
      const T bar = x[list[k - 1].position];
      for (held = k; seen < extent && held < 2 * k;) {
        const int64_t n = more_after(seen);
        int32_t passed[kMostFiltered];
        for (const int32_t at : std::span(passed, filter_(x + seen, n, &bar, largest_, passed)))
          list[held++] = candidate(seen + at);
        seen += n;
        pace(n);
      }
      if (held == k) return;
    }
  }

  void sort(Keyed* list, int64_t n) const {
    if (n > kMostRanked) return sort_by_key({list, list + n}, list + room_.candidates);
    int64_t keys[kMostRanked], positions[kMostRanked], ranks[kMostRanked];
    for (int64_t i = 0; i < n; ++i) {
      keys[i] = list[i].key;
      positions[i] = list[i].position;
    }
    indices().count_ranks(keys, n, ranks);
    for (int64_t i = 0; i < n; ++i) list[ranks[i]] = {keys[i], positions[i]};
  }

  bool largest_;
  Operand x_, values_, positions_;
  TopKRoom room_;
  Indices::Filter filter_;
};

}  // namespace

const Family kTopKFamily = Family::of<TopKKernel>();

}  // namespace rabbet::cpu
