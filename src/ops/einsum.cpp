#include "ops/einsum.h"

#include <algorithm>
#include <cctype>

#include "base/allowance.h"
#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet {
namespace {

// One character an axis. Those of an ellipsis count down to 1, so they align at their ends.
using Labels = std::string;

struct LabeledValue {
  Value value;
  Labels labels;

  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
  Extents extents(const Labels& wanted) const {
    Extents shape;
    for (const char label : wanted) shape.push_back(value.dim(axis(label)));
    return shape;
  }
  Value arranged(const Labels& wanted) const {
    Dims order;
    for (const char label : wanted) order.push_back(axis(label));
    return transpose(value, order);
  }
};

// Its labels are the characters from 1 on, which must stay below the letters.
constexpr int64_t kMaxEllipsis = 32;
// What an operand counts against the limit on nodes: its product, which also looks at the labels of
// all later operands.
constexpr int64_t kNodesPerOperand = 4, kLabelsPerNode = 64;

bool has_label(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels ellipsis(int64_t size) {
  Labels labels;
  for (; size > 0; --size) labels += static_cast<char>(size);
  return labels;
}

Labels labels_of(std::string term, int64_t ellipsis_size) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  for (const unsigned char label : term) {
    if (!std::isalpha(label))
      fail("the equation has '{}' where a letter should be", static_cast<char>(label));
  }
  if (ellipsis_size > kMaxEllipsis)
    refuse("an ellipsis of {} axes is not supported", ellipsis_size);
  return dots == std::string::npos ? term : term.insert(dots, ellipsis(ellipsis_size));
}

LabeledValue without_repeats(LabeledValue x) {
  for (size_t i = 0; i < x.labels.size();) {
    const size_t twin = x.labels.find(x.labels[i], i + 1);
    if (twin == Labels::npos) {
      ++i;
      continue;
    }
    const int64_t n = x.value.dim(i);
    expect_size(x.value.dim(twin), n, "each axis of a diagonal");
    Extents merged = x.value.shape();
    merged.erase(merged.begin() + static_cast<ptrdiff_t>(twin));
    merged[i] = checked_mul(n, n);
    x.value = slice(reshape(move_axis(x.value, twin, i + 1), merged), i, 0, n, n + 1);
    x.labels.erase(twin, 1);
  }
  return x;
}

LabeledValue summed_but(const LabeledValue& x, const Labels& needed) {
  Labels kept;
  Dims axes;
  for (const char label : x.labels) {
    if (has_label(needed, label)) {
      kept += label;
    } else {
      axes.push_back(x.axis(label));
    }
  }
  return {sum(x.value, axes, false), kept};
}

// `needed` holds the labels of the result and of later operands.
LabeledValue contract(LabeledValue a, LabeledValue b, const Labels& needed) {
  a = summed_but(a, needed + b.labels);
  b = summed_but(b, needed + a.labels);
  Labels batch, inner, rows, columns;
  for (const char label : a.labels) {
    if (!has_label(b.labels, label)) {
      rows += label;
    } else if (has_label(needed, label)) {
      batch += label;
    } else {
      inner += label;
    }
  }
  for (const char label : b.labels) {
    if (!has_label(a.labels, label)) columns += label;
  }
  // A vector goes first where that lets a matrix be read along its last axis.
  if (columns.empty() && !inner.empty() && has_label(rows, a.labels.back()))
    return contract(b, a, needed);
  // With the batch last, the matrices would be single columns that lie across the memory.
  if (rows.empty() && columns.empty() && !inner.empty() && has_label(batch, a.labels.back()))
    return summed_but({a.value * b.arranged(a.labels), a.labels}, needed);
  const Extents depth = broadcast(a.extents(inner), b.extents(inner));
  const auto matrices = [&](const LabeledValue& x, const Labels& outer) {
    const Value whole =
        broadcast_to(x.arranged(batch + outer + inner), joined(x.extents(batch + outer), depth));
    return reshape(whole, joined(x.extents(batch), {count(x.extents(outer)), count(depth)}));
  };
  const Value left = matrices(a, rows), right = transposed(matrices(b, columns));
  const Extents shape = joined(broadcast(a.extents(batch), b.extents(batch)),
                               joined(a.extents(rows), b.extents(columns)));
  return {reshape(inner.empty() ? left * right : matmul(left, right), shape),
          batch + rows + columns};
}

// Without an arrow, the result has the ellipsis and then the labels that occur once, in order.
Labels result_labels(const std::string& equation, Labels all) {
  std::sort(all.begin(), all.end());
  int64_t dots = 0;
  Labels once;
  for (const char label : all) {
    if (label <= kMaxEllipsis) dots = static_cast<unsigned char>(label);
    if (label > kMaxEllipsis && all.find(label) == all.rfind(label)) once += label;
  }
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return ellipsis(dots) + once;
  Labels result = labels_of(equation.substr(arrow + 2), dots);
  for (const char label : result) {
    if (!has_label(all, label)) fail("the result's label '{}' is in no operand", label);
  }
  return result;
}

}  // namespace

Value einsum(std::string equation, std::span<const Value> operands) {
  std::erase(equation, ' ');
  const std::string terms = equation.substr(0, equation.find("->")) + ',';
  expect_size(std::count(terms.begin(), terms.end(), ','), operands.size(), "equation");
  spend_nodes(std::ssize(operands), kNodesPerOperand + std::ssize(terms) / kLabelsPerNode);
  std::vector<LabeledValue> labeled;
  Labels all;
  size_t start = 0;
  for (const Value x : operands) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const Labels labels = labels_of(term, x.rank() + 3 - std::ssize(term));
    expect_rank(x, std::ssize(labels), fmt::format("the operand '{}'", term));
    labeled.push_back(without_repeats({x, labels}));
    all += labels;
  }
  const Labels wanted = result_labels(equation, all);
  LabeledValue result = labeled[0];
  for (size_t i = 1; i < labeled.size(); ++i) {
    Labels needed = wanted;
    for (size_t later = i + 1; later < labeled.size(); ++later) needed += labeled[later].labels;
    result = contract(result, labeled[i], needed);
  }
  return summed_but(result, wanted).arranged(wanted);
}

}  // namespace rabbet
