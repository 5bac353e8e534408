// Attention for every device and type.
#include <algorithm>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/heads.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

// Threads of a group, and so keys of a chunk.
constexpr int64_t kChunkThreads = 64;
// The fewest threads that share a query. It bounds the queries whose scores a thread holds.
constexpr int64_t kLeastSpan = 8;
// Turns of the two inner loops whose loads overlap.
constexpr int64_t kUnrolledFeatures = 4, kUnrolledKeys = 8;

// Each thread scores one key of the chunk against all the group's queries.
void score_keys(Writer& k, Heads& heads, DType dtype) {
  const int64_t step = widest(heads.key_size(), kFloats);
  k.line("{} dot[QUERIES] = {{0}};", register_type(dtype));
  k.unroll(kUnrolledFeatures);
  k.open("for (int feature = 0; feature < {}; feature += {})",
         k.number("key_size", heads.key_size()), step);
  k.text("const int key = min(first + thread, end - 1);");
  const std::string key = k.read(k.operand(1), heads.point(1, step));
  k.text("EACH(i, QUERIES) {\nconst int query = min(top + i, queries - 1);");
  k.line("EACH(j, {}) dot[i] = mad({}, {}, dot[i]);", step,
         k.read(k.operand(0), heads.point(0, step)), key);
  k.close(2);
  k.text("EACH(i, QUERIES) {\nconst int query = top + i, key = first + thread;");
  const auto [chosen, bias] = heads.masking();
  k.line("scores[i * CHUNK + thread] = ({} ? dot[i] : 0) * {} + ({});\n}}", chosen,
         literal(heads.op.scale, dtype), bias);
}

}  // namespace

// SPAN threads share a query, each with one vector of its result.
void write_plain(Writer& k, Heads& heads) {
  if (write_in_local_memory(k, heads)) return;
  const DType dtype = sum_type(k.result().dtype);
  const std::string_view type = register_type(dtype);
  const int64_t width = widest(heads.value_size(), kFloats), vectors = heads.value_size() / width;
  const int64_t threads = std::min<int64_t>(k.limits.group_threads, kChunkThreads);
  const int64_t span = std::min(threads, std::max<int64_t>(kLeastSpan, power_of_two(vectors)));
  const int64_t parts = ceil_div(vectors, span);
  const auto exp = [&](const std::string& x) { return spell(k, Opcode::exp, dtype, {x}, k.half); };
  k.launch("attention", heads.tiles(threads / span) * parts, threads);
  k.constant("CHUNK", threads);
  k.constant("SPAN", span);
  k.constant("QUERIES", threads / span);
  k.extent("parts", parts);
  k.constant("WIDTH", width);
  k.extent("value_size", heads.value_size());
  k.local_array(type, "scores", threads / span * threads);
  heads.locate("group / parts");
  heads.keep_odd_keys(threads);
  k.text("const int own = thread / SPAN, wanted = (group % parts * SPAN + thread % SPAN) * WIDTH;");
  k.line("{} peak = -INFINITY, total = 0, sum[WIDTH] = {{0}};", type);
  heads.declare_small(type);

  k.text("\nfor (int first = begin; first < end; first += CHUNK) {");
  score_keys(k, heads, dtype);
  k.barrier();
  k.line("const {} before = peak;", type);
  k.text("for (int i = 0; i < CHUNK; ++i) peak = fmax(peak, scores[own * CHUNK + i]);");
  k.line("const {} base = peak == -INFINITY ? 0 : peak, decay = {};", type, exp("before - base"));
  k.text("total *= decay;\nEACH(j, WIDTH) sum[j] *= decay;");
  k.unroll(kUnrolledKeys);
  k.text(R"(for (int key = first; key < min(first + CHUNK, end); ++key) {
              const int feature = min(wanted, value_size - WIDTH);)");
  k.line("const {} weight = {} * small;\ntotal += weight;", type,
         exp("scores[own * CHUNK + key - first] - base"));
  k.line("EACH(j, WIDTH) sum[j] = mad(weight, {}, sum[j]);\n}}",
         k.read(k.operand(2), heads.point(2, width)));
  k.barrier();
  k.close();

  k.text(R"(
            const int query = top + own, feature = wanted;
            if (query >= queries || feature >= value_size) return;)");
  k.line("const {} share = 1 / total;", type);
  heads.write(width, "sum[j]");
}

void write(Writer& k, const Attention& op) {
  Heads heads(k, op);
  if (suits_tensor_cores(k, heads)) return write_on_tensor_cores(k, heads);
  write_plain(k, heads);
}

}  // namespace rabbet::gpu
