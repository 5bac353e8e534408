#include "formats/decoder/exported/turned_halves.h"

#include "formats/decoder/exported/replay.h"

namespace rabbet::decoder {
namespace {

// Between the angles and their use come a cosine, an amplitude, casts and reshapes.
constexpr int kMostStepsAfterAngles = 8;

bool is_binary_map(Value y) {
  return y.producer() != nullptr && y.producer()->as<Map>() && y.producer()->inputs.size() == 2;
}

struct Turning {
  Value x, cos, sin;
};

// Its values are absent if y[B,H,S,D] is not that formula.
Turning turning_of(Value y) {
  if (y.dim(3) % 2 != 0 || !is_binary_map(y)) return {};
  const Value straight = operand_of(y, 0), crossed = operand_of(y, 1);
  if (!is_binary_map(straight) || !is_binary_map(crossed)) return {};
  const Value x = operand_of(straight, 0), cos = operand_of(straight, 1),
              sin = operand_of(crossed, 1);
  if (x.type() != y.type() || cos.type() != sin.type() || cos.dtype() != x.dtype() ||
      cos.dim(1) != 1 || cos.dim(3) != x.dim(3))
    return {};
  const int64_t half = x.dim(3) / 2;
  const Value swapped = concat({-slice(x, 3, half, half), slice(x, 3, 0, half)}, 3);
  return is_same(y, x * cos + swapped * sin) ? Turning{x, cos, sin} : Turning{};
}

// Of factors[B,1,S,D] whose halves are alike, one half as [B,S,D/2]. Otherwise absent.
Value half_of(Value factors) {
  std::vector<Link> links;
  Value x = factors;
  for (int step = 0; step < kMostStepsAfterAngles && x.producer() != nullptr; ++step) {
    const Node& node = *x.producer();
    if (x.size() != factors.size() || x.dim(-1) != factors.dim(3)) break;
    if (const auto* joined = node.as<Concat>()) {
      const Value half = operand_of(x, 0);
      if (joined->axis != x.rank() - 1 || node.inputs != ValueIds{half.id(), half.id()}) break;
      return reshape(replay(links, half), {factors.dim(0), factors.dim(2), half.dim(-1)});
    }
    const std::optional<size_t> varying = only_varying_operand(x);
    if (!varying || node.outputs.size() != 1 || (!node.as<Map>() && !node.as<Reshape>())) break;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (i != *varying && operand_of(x, i).size() != 1) return {};
    }
    if (node.as<Map>()) links.push_back({x, *varying});
    x = operand_of(x, *varying);
  }
  return {};
}

}  // namespace

NewTokens before_turning(NewTokens tokens) {
  const Turning q = turning_of(tokens.q), k = turning_of(tokens.k);
  if (!is_same(q.cos, k.cos) || !is_same(q.sin, k.sin)) return tokens;
  const Angles angles{half_of(q.cos), half_of(q.sin)};
  if (!angles.cos || !angles.sin) return tokens;
  return {q.x, k.x, tokens.v, tokens.slots, tokens.starts, angles};
}

}  // namespace rabbet::decoder
