#include "formats/decoder/exported/chosen_rows.h"

#include "formats/decoder/exported/replay.h"

namespace rabbet::decoder {
namespace {

// After the last product come at most a bias, a scale, a mask, a soft cap and casts.
constexpr size_t kMostStepsAfterProduct = 16;

int64_t row_count(Value x) { return count(x.shape(), 0, x.rank() - 1); }

bool is_product(const Node& node) {
  return node.as<BlockMatMul>() || (node.as<MatMul>() && node.inputs.size() == 2);
}

// The operand of which each row gives the same row of `y`, where the others serve all rows.
std::optional<size_t> row_operand(Value y) {
  const Node* node = y.producer();
  if (node == nullptr || node->outputs.size() != 1) return {};
  const std::optional<size_t> varying = is_product(*node) ? 0 : only_varying_operand(y);
  if (!varying || (!is_product(*node) && !node->as<Map>() && !node->as<Reshape>())) return {};
  for (size_t i = 0; i < node->inputs.size(); ++i) {
    const Value x = operand_of(y, i);
    if (x.rank() == 0) return {};
    if (i == *varying && row_count(x) != row_count(y)) return {};
    if (i != *varying && node->as<Map>() && row_count(x) != 1) return {};
  }
  return varying;
}

}  // namespace

Value chosen_rows(Value logits, const Feed& feed) {
  std::vector<Link> links;
  Value x = logits;
  while (links.size() < kMostStepsAfterProduct) {
    const std::optional<size_t> operand = row_operand(x);
    if (!operand) break;
    const bool at_product = is_product(*x.producer());
    if (!x.producer()->as<Reshape>()) links.push_back({x, *operand});
    x = operand_of(x, *operand);
    if (at_product) break;
  }
  const Value rows = feed.wanted_rows(reshape(x, {-1, x.dim(-1)}));
  return reshape(replay(links, rows), {rows.dim(0), logits.dim(-1)});
}

}  // namespace rabbet::decoder
