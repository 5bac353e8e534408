// A group chooses one row's token, and sorts nothing. Top-k and top-p each come down to a floor
// under the logits, which a bisection finds. All sums have one order, so a draw gives one token.
// A row that draws nothing passes idly through each loop: PoCL miscompiles barriers that are
// skipped.
#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

// So many threads combine the others' numbers, and a draw cuts its range into so many parts.
constexpr int64_t kSampleParts = 32;
constexpr int64_t kLoadsInFlight = 8;
// A thread holds so many of its largest logits. Few have more than that above a usual floor.
constexpr int64_t kHeldLogits = 4;

// The vectors that one thread reads: from `first` to `end`, `apart` elements from each other.
struct LogitWalk {
  std::string_view first = "thread * WIDTH", end = "length", apart = "THREADS * WIDTH";
};

// Runs `body` for each logit `x` of the walk, and for some more that are minus infinity.
void each_logit(Writer& k, int64_t width, const LogitWalk& walk, std::string_view body) {
  k.line(R"(for (int first = {0}; first < {1}; first += TURNS * {2}) {{
              float logits[TURNS][WIDTH];
              EACH(turn, TURNS) {{
                const int at = first + turn * {2};
                const bool inside = at < {1};)",
         walk.first, walk.end, walk.apart);
  const Point point{k.operand_shape(0), {{"group", {0}}, {"at", {1}}}, width, "inside"};
  k.line(R"(EACH(j, WIDTH) logits[turn][j] = inside ? {} : -INFINITY;
            }}
            EACH(turn, TURNS) EACH(j, WIDTH) {{
              const float x = logits[turn][j];
              {}
            }}
            }})",
         k.read(k.operand(0), point), body);
}

// A float of each thread, and the pattern that combines two.
struct Combined {
  std::string_view name, formula;
};

// Leaves the same results in all threads.
void combine_in_group(Writer& k, std::initializer_list<Combined> values) {
  const auto each = [&](std::string_view pattern) {
    for (int i = 0; const Combined& value : values) {
      const std::string next = fmt::format(fmt::runtime(value.formula), value.name,
                                           fmt::format("partial[{} * THREADS + other]", i));
      k.text(fmt::format(fmt::runtime(pattern), value.name, i++, next));
    }
  };
  const auto gather = [&](std::string_view who, std::string_view others, std::string_view keep) {
    k.barrier();
    k.open("if ({})", who);
    k.unroll(kSampleParts);
    k.open("for ({})", others);
    each("{0} = {2};");
    k.close();
    each(keep);
    k.close();
  };
  constexpr std::string_view kShare = "partial[{1} * THREADS + thread] = {0};";
  each(kShare);
  gather("thread < TEAMS", "int other = thread + TEAMS; other < THREADS; other += TEAMS", kShare);
  gather("thread == 0", "int other = 1; other < TEAMS; ++other", "combined[{1}] = {0};");
  k.barrier();
  each("{0} = combined[{1}];");
}

// Declares `peak`, and `token`, the first that has it. A NaN counts as infinite.
void find_likeliest(Writer& k, int64_t width) {
  k.text("\nfloat best = -INFINITY;\nint found = 0;");
  each_logit(k, width, {}, R"(const float logit = x == x ? x : INFINITY;
                              if (logit > best) best = logit, found = first + turn * THREADS * WIDTH + j;)");
  k.text("float peak = best;");
  combine_in_group(k, {{"peak", "fmax({}, {})"}});
  k.text("float earliest = best == peak ? found : length;");
  combine_in_group(k, {{"earliest", "fmin({}, {})"}});
  k.text("int token = fabs(peak) < INFINITY ? (int)earliest : -1;");
}

// Declares `low`: the largest logit at and above which there are top_k tokens, and then top_p of
// those tokens' weight. It lies between `low` and `high`, which both move to real logits. Pivots
// come down from the peak in growing steps, since high ones need only the held logits.
void find_floor(Writer& k, int64_t width, const std::string& weight) {
  k.text(R"(
            const bool counts = draws && top_k > 0 && top_k < length, weighs = draws && top_p < 1;
            float held[HELD];
            EACH(i, HELD) held[i] = -INFINITY;
            if (counts || weighs) {)");
  each_logit(k, width, {}, R"(EACH(i, HELD - 1) held[i] = fmax(held[i], fmin(held[i + 1], x));
                              held[HELD - 1] = fmax(held[HELD - 1], x);)");
  const std::string measure = fmt::format(R"(if (x >= pivot) {{
                                               amount += counting ? 1 : {};
                                               above = fmin(above, x);
                                             }} else {{
                                               below = fmax(below, x);
                                             }})",
                                          weight);
  k.line(R"(}}
            bool counting = counts;
            float low = -INFINITY, high = counts || weighs ? peak : low, reach = 1;
            float wanted = counts ? top_k : -1;  // Until all that is above `low` has been weighed.
            do {{
              const float middle = fmax(low / 2 + high / 2, high - reach);
              float pivot = wanted < 0 ? low : middle > low ? fmin(middle, high) : high;
              if (low >= high) pivot = INFINITY;
              float amount = 0, above = INFINITY, below = -INFINITY;
              if (held[0] < pivot) {{
                EACH(i, HELD) {{
                  const float x = held[i];
                  {}
                }}
              }} else {{)",
         measure);
  each_logit(k, width, {}, measure);
  k.close();
  combine_in_group(k,
                   {{"amount", "{} + {}"}, {"above", "fmin({}, {})"}, {"below", "fmax({}, {})"}});
  k.text(R"(if (low < high) {
              if (wanted < 0) wanted = fmax(top_p, 0.f) * amount;
              if (amount >= wanted) low = above;
              else high = below, reach *= 1.5f;
            }
            if (low >= high && counting && weighs) counting = false, high = peak, reach = 1, wanted = -1;
            } while (low < high);)");
}

// Declares `chosen`, the first of the `masses` at which their running sum passes `rest`, and takes
// those before it off `rest`. If rounding leaves none, it is the last that weighs anything.
void choose_by_mass(Writer& k, std::string_view count) {
  k.line(R"(int chosen = 0;
            float passed = 0, before = 0;
            for (int i = 0; i < {}; ++i) {{
              if (masses[i] > 0 && passed <= rest) chosen = i, before = passed;
              passed += masses[i];
            }}
            rest -= before;)",
         count);
}

// Narrows the range of tokens to one of its parts, until one vector is left.
void draw_token(Writer& k, int64_t width, const std::string& weight) {
  const std::string add_mass = fmt::format(
      "const float weight = {};\nif (x >= low && weight >= min_p) mass += weight;", weight);
  k.text(R"(
            int begin = 0, size = draws ? length : 0;
            float rest = -1;
            do {
              const int piece = ((size - 1) / (PARTS * WIDTH) + 1) * WIDTH, lane = thread % LANES;
              for (int part = thread / LANES; part < PARTS; part += TEAMS) {
                const int end = min(begin + min(size, (part + 1) * piece), length);
                float mass = 0;)");
  each_logit(k, width, {"begin + part * piece + lane * WIDTH", "end", "LANES * WIDTH"}, add_mass);
  // The padding keeps a part's lanes in different banks.
  k.text("partial[lane * (PARTS + 1) + part] = mass;\n}");
  k.barrier();
  k.text(R"(for (int part = thread; part < PARTS; part += THREADS) {
              float mass = 0;
              EACH(i, LANES) mass += partial[i * (PARTS + 1) + part];
              masses[part] = mass;
            })");
  k.barrier();
  k.text(R"(if (thread == 0) {
              if (rest < 0) {
                rest = 0;
                EACH(i, PARTS) rest += masses[i];
                rest *= fmax(draw, 0.f);
              })");
  choose_by_mass(k, "PARTS");
  k.text("combined[0] = chosen;\n}");
  k.barrier();
  k.text(R"(begin += (int)combined[0] * piece;
            size = piece;
            } while (size > WIDTH);
            if (draws && thread == 0) {
              EACH(j, WIDTH) {
                float mass = 0;)");
  const Point point{k.operand_shape(0), {{"group", {0}}, {"(begin + j)", {1}}}};
  k.line("const float x = {};\n{}\nmasses[j] = mass;\n}}", k.read(k.operand(0), point), add_mass);
  choose_by_mass(k, "WIDTH");
  k.text("token = begin + chosen;\n}");
}

}  // namespace

void write(Writer& k, const Sample&) {
  const Shape& shape = k.operand_shape(0);
  const int64_t width = row_width(k, shape);
  const int64_t threads =
      k.limits.barrier_loops ? std::min(k.limits.group_threads, kSampleParts * kSampleParts) : 1;
  const int64_t teams = std::min(threads, kSampleParts), lanes = threads / teams;
  k.launch("sample", shape[0], threads);
  k.constant("THREADS", threads);
  k.constant("TEAMS", teams);
  k.constant("LANES", lanes);
  k.constant("PARTS", kSampleParts);
  k.constant("WIDTH", width);
  k.constant("TURNS", k.limits.cpu ? 2 : kLoadsInFlight);
  k.constant("HELD", kHeldLogits);
  k.extent("length", shape[1]);
  k.local_array("float", "partial", std::max(3 * threads, lanes * (kSampleParts + 1)));
  k.local_array("float", "combined", 3);
  k.local_array("float", "masses", kSampleParts);

  const auto declare = [&](std::string_view name, Sample::Setting setting) {
    const Point point{k.operand_shape(1), {{"group", {0}}, {std::to_string(setting), {1}}}};
    k.line("const float {} = {};", name, k.read(k.operand(1), point));
  };
  declare("temperature", Sample::kTemperature);
  declare("top_k", Sample::kTopK);
  declare("top_p", Sample::kTopP);
  declare("min_p", Sample::kMinP);
  declare("draw", Sample::kDraw);
  find_likeliest(k, width);
  k.text("const bool draws = token >= 0 && temperature > 0;");
  k.text("const float sharpness = fmin(1 / temperature, 3e38f);");
  const std::string weight =
      spell(k, Opcode::exp, DType::f32, {"((x - peak) * sharpness)"}, /*quick=*/true);
  find_floor(k, width, weight);
  draw_token(k, width, weight);
  k.text("if (thread == 0) {");
  k.write({k.result().shape, {{"group", {0}}}}, "token");
  k.close();
}

}  // namespace rabbet::gpu
