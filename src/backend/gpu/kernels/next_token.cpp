// A CacheStep of one token, which is bound by latency: the old rows load before the kernel waits.
// The partial results of a group's readers meet in local memory, and then those of a cluster.
#include <algorithm>
#include <limits>
#include <numbers>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/new_rows.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kLargestCluster = 8;
// CUDA's most for arrays of a fixed size, and what leaves room for a group of another kernel.
constexpr int64_t kMostArrayBytes = 48 << 10, kMostGroupBytes = 110 << 10;

class NextToken {
 public:
  NextToken(Writer& k, const CacheStep& op)
      : k_(k),
        op_(op),
        size_(k.result().shape[3]),
        sources_(k.operand_shape(CacheStep::kK)[1]),
        ratio_(k.result().shape[1] / sources_),
        readers_(warps_as_readers(k).value_or(lanes_as_readers(k))) {
    share_out();
  }

  void write() {
    declare_sizes();
    if (split_ > 1) open_mailbox(k_, split_, "SPLIT * HEADS * (OWNED + 2)");
    const bool early =
        k_.is_given(k_.operand(CacheStep::kSlots)) && k_.is_given(k_.operand(CacheStep::kStarts));
    if (!early) k_.wait_for_inputs();
    locate_old_rows();
    readers_.fetch(k_);
    if (split_ > 1) await_cluster(k_);
    if (early) k_.wait_for_inputs();
    share_new_rows();
    k_.barrier();
    readers_.read(k_);
    k_.barrier();
    join();
  }

 private:
  int64_t clusters() const { return k_.result().shape[0] * sources_ * ceil_div(ratio_, heads_); }

  // The floats of each local array. Every thread has a place in the first three.
  std::map<std::string_view, int64_t> arrays() const {
    const int64_t queries = ceil_div(round_up(heads_ * size_, readers_.threads), size_);
    return {{"new_queries", queries * (size_ + kHalves)},
            {"new_key", round_up(size_, readers_.threads)},
            {"new_value", round_up(size_, readers_.threads)},
            {"partials", readers_.count * heads_ * (size_ + kHalves)},
            {"posted", split_ > 1 ? heads_ * (size_ + 2 * split_) : 0}};
  }

  bool fits() const {
    int64_t bytes = kVectorBytes;  // The mailbox.
    for (const auto& [name, floats] : arrays()) bytes += round_up(4 * floats, kVectorBytes);
    return bytes <= kMostArrayBytes &&
           bytes + readers_.dynamic_bytes <= std::min(k_.limits.local_bytes, kMostGroupBytes);
  }

  // While units would idle, keys and then heads are shared among more groups.
  void share_out() {
    split_ = k_.limits.clusters ? kLargestCluster : 1;
    const int64_t fewest = ceil_div(ratio_, readers_.most_heads);
    for (int64_t parts = ceil_div(ratio_, readers_.least_heads); parts >= fewest; --parts) {
      heads_ = ceil_div(ratio_, parts);
      if (clusters() * split_ <= k_.limits.units) break;
    }
    while (heads_ > 1 && !fits()) heads_ = ceil_div(heads_, 2);
    while (split_ > 1 && clusters() * split_ > k_.limits.units) split_ /= 2;
  }

  void declare_sizes() {
    k_.launch("next_token", clusters() * split_, readers_.threads, readers_.dynamic_bytes);
    k_.keep_resident(2);
    k_.constant("THREADS", readers_.threads);
    k_.constant("READERS", readers_.count);
    k_.constant("HEADS", heads_);
    k_.constant("SPLIT", split_);
    k_.constant("SIZE", size_);
    k_.constant("RATIO", ratio_);
    k_.constant("SOURCES", sources_);
    for (const auto& [name, floats] : arrays()) {
      if (floats > 0) k_.local_array("__attribute__((aligned(16))) float", name, floats);
    }
    k_.function("float", "power_of_two", "float a", k_.dialect.power_of_two);
    k_.line("const float no_peak = {};", literal(std::numeric_limits<float>::lowest(), DType::f32));
    k_.text(
        R"(enum { PITCH = SIZE + 8, RECORD = SIZE + 8, OWNED = SIZE / SPLIT, PARTS = (RATIO - 1) / HEADS + 1 };
      const int rank = group % SPLIT, first_head = group / SPLIT % PARTS * HEADS;
      const int source = group / SPLIT / PARTS % SOURCES, batch = group / SPLIT / PARTS / SOURCES;)");
  }

  void locate_old_rows() {
    locate_new_rows(k_);
    const Point line{k_.operand_shape(CacheStep::kKeys), {{"slot", {0}}, {"source", {1}}}};
    for (const size_t result : {1, 2}) {
      k_.line("{}const {}* const old_{} = {};", k_.dialect.global,
              memory_type(k_.operand_dtype(CacheStep::kKeys)), result == 1 ? "keys" : "values",
              k_.address(k_.stage.anchor.outputs[result], line));
    }
    const int64_t window = std::min<int64_t>(op_.window, std::numeric_limits<int32_t>::max());
    k_.line("const int begin = {};",
            window > 0 ? fmt::format("max(start - {}, 0)", window - 1) : "0");
  }

  // No branch parts these loads, so that they overlap.
  void share_new_rows() {
    k_.text(R"(
      EACH(pass, (HEADS * SIZE - 1) / THREADS + 1) {
        const int item = pass * THREADS + thread, h = (uint)item / SIZE, feature = (uint)item % SIZE;
        const int head = source * RATIO + min(first_head + h, RATIO - 1);)");
    k_.line("new_queries[h * PITCH + feature] = {} * {};\n}}",
            read_turned(k_, CacheStep::kQ, "head", "0", 1),
            literal(op_.scale * std::numbers::log2e, DType::f32));
    k_.text(R"(EACH(pass, (SIZE - 1) / THREADS + 1) {
        const int item = pass * THREADS + thread, feature = (uint)item % SIZE;)");
    for (const auto operand : {CacheStep::kK, CacheStep::kV}) {
      k_.line("new_{}[item] = {};", operand == CacheStep::kK ? "key" : "value",
              cast(k_, read_turned(k_, operand, "source", "0", 1), DType::f32,
                   k_.operand_dtype(CacheStep::kKeys)));
    }
    k_.close();
  }

  void keep_new_rows() {
    k_.text("if (rank == 0 && first_head == 0) {");
    refuse_missing_rows(k_);
    k_.text(R"(EACH(pass, (SIZE - 1) / THREADS + 1) {
      const int key = start, feature = pass * THREADS + thread;
      if (!exist || feature >= SIZE) break;)");
    k_.write(in_cache(k_, 1), "new_key[feature]", 1);
    k_.write(in_cache(k_, 1), "new_value[feature]", 2);
    k_.close(2);
  }

  // Opens a block in which a thread merges one `part` of head `h`, over `count` records of `size`
  // sums, which lie `pitch` apart.
  void merge(std::string_view array, int64_t count, std::string_view size, std::string_view pitch) {
    k_.line(R"(
      EACH(pass, (HEADS * {0} - 1) / THREADS + 1) {{
        const int h = (uint)(pass * THREADS + thread) / {0}, part = (uint)(pass * THREADS + thread) % {0};
        if (h >= HEADS) break;
        float highest = no_peak, weights = 0, weighted = 0;)",
            size);
    const auto open_records = [&] {
      k_.unroll(count);
      k_.line("for (int i = 0; i < {}; ++i) {{\nconst int at = (i * HEADS + h) * {};", count,
              pitch);
    };
    open_records();
    k_.line("highest = fmax(highest, {}[at + {}]);\n}}", array, size);
    open_records();
    k_.line(R"(const float decay = power_of_two({0}[at + {1}] - highest);
        weights += decay * {0}[at + {1} + 1];
        weighted += decay * {0}[at + part];
      }})",
            array, size);
  }

  // Each group of a cluster owns some of the features.
  void join() {
    merge("partials", readers_.count, "SIZE", "RECORD");
    if (split_ > 1) {
      k_.text(R"(float* const record = posted + (rank * HEADS + h) * (OWNED + 2);
          post(part / OWNED, &mailbox, record + part % OWNED, weighted);
          if (part % OWNED == 0) EACH(i, 2) post(part / OWNED, &mailbox, record + OWNED + i, i == 0 ? highest : weights);
        })");
      keep_new_rows();
      k_.text("await_post(&mailbox);");
      merge("posted", split_, "OWNED", "(OWNED + 2)");
    }
    k_.text(R"(const int head = source * RATIO + first_head + h, feature = rank * OWNED + part;
      if (first_head + h >= RATIO) break;)");
    k_.write({k_.result().shape, {{"batch", {0}}, {"head", {1}}, {"feature", {3}}}},
             "weighted / weights");
    k_.close();
    if (split_ == 1) keep_new_rows();
  }

  Writer& k_;
  const CacheStep& op_;
  const int64_t size_, sources_, ratio_;
  const Readers readers_;
  int64_t heads_ = 1, split_ = 1;
};

}  // namespace

void write_next_token(Writer& k, const CacheStep& op) { NextToken(k, op).write(); }

}  // namespace rabbet::gpu
