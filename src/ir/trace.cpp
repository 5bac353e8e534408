#include "ir/trace.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace rabbet {
namespace {

thread_local Trace* current_trace = nullptr;

constexpr int64_t kTypicalNumber = 256;
// An observed number beyond this is no extent, but such a thing as the end of an open slice.
constexpr int64_t kLargestUnknown = INT32_MAX;
// A model must not make polynomials grow without end. A larger one counts as an unknown, and only
// short solutions are put in for unknowns, so many deep.
constexpr size_t kMostMonomials = 12, kMostDegree = 8, kShortSolution = 2;
constexpr int32_t kMostDepth = 4;

bool is_within(const Polynomial& polynomial, size_t monomials, size_t degree) {
  return polynomial.empty() ||
         (polynomial.size() <= monomials && polynomial[0].unknowns.size() <= degree);
}

bool is_polynomial(const Formula& f) {
  return f.from == DType::i64 && (f.opcode == Opcode::add || f.opcode == Opcode::mul);
}

uint64_t hash_of(const Formula& f) {
  const uint64_t kind = uint64_t(f.opcode) << 16 | uint64_t(f.from) << 8 | uint64_t(f.to);
  return mix(mix(mix(mix(mix(0, kind), f.args[0]), f.args[1]), f.args[2]), f.literal);
}

Polynomial number(int64_t value) { return value == 0 ? Polynomial{} : Polynomial{{value}}; }

int64_t plain_result(Opcode opcode, int64_t a, int64_t b) {
  if (opcode == Opcode::add) return static_cast<int64_t>(uint64_t(a) + uint64_t(b));
  if (opcode == Opcode::mul) return static_cast<int64_t>(uint64_t(a) * uint64_t(b));
  return info(opcode).whole(a, b, 0, true);
}

}  // namespace

// Position 0 stands for no formula.
Trace::Trace() : outer_(std::exchange(current_trace, this)), entries_{{{Opcode::literal}, 0, 0}} {}
Trace::~Trace() { current_trace = outer_; }

Trace& Trace::current() {
  if (current_trace == nullptr) fail("an extent is read after its lowering has ended");
  return *current_trace;
}

Extent Trace::observe(int64_t number, bool varies, DType dtype) {
  const auto position = static_cast<int32_t>(entries_.size());
  const int64_t typical = is_float(dtype) ? scalar(kTypicalNumber, dtype).whole : kTypicalNumber;
  entries_.push_back({{Opcode::input, dtype, dtype}, number, typical});
  const Extent unknown(number, position);
  if (varies && !is_float(dtype)) {
    varies = unknown > 1 ? unknown <= kLargestUnknown : unknown < -1 && unknown > -kLargestUnknown;
  }
  if (!varies) return pin(unknown);
  observed_.push_back(position);
  return unknown;
}

Extent Trace::combine(Opcode opcode, Extent a, Extent b) {
  if ((a.formula_ | b.formula_) == 0) return plain_result(opcode, a.present_, b.present_);
  Trace& trace = current();
  const uint64_t key = mix(mix(static_cast<uint64_t>(opcode), a.key()), b.key());
  if (const auto known = trace.results_.find(key); known != trace.results_.end())
    return known->second;
  a = a.settled();
  b = b.settled();
  const Extent result =
      is_comparison(opcode) ? trace.compared(opcode, a, b) : trace.arithmetic(opcode, a, b);
  return trace.results_[key] = result;
}

Extent Trace::apply(Opcode opcode, DType from, DType to, std::array<Extent, 3> args) {
  Formula formula{opcode, from, to};
  const bool fits = formula.apply(args[0].present_, args[1].present_, args[2].present_).has_value();
  if (!fits) return plain_result(opcode, args[0], args[1]);
  if (std::ranges::none_of(args, &Extent::varies))
    return formula.apply(args[0].present_, args[1].present_, args[2].present_).value_or(0);
  Trace& trace = current();
  for (int i = 0; i < info(opcode).arity; ++i)
    formula.args[i] = trace.position_of(args[i].settled());
  return trace.extent_at(trace.enter(formula)).settled();
}

int64_t Trace::pin(Extent extent) {
  extent = settled(extent);
  if (extent.formula_ == 0) return extent.present_;
  if (entries_[extent.formula_].formula.opcode == Opcode::input) {
    guard(extent.formula_);
    learn({position_of(extent), number(extent.present_)});
  } else {
    compared(Opcode::equal, extent, extent.present_);
  }
  return extent.present_;
}

Extent Trace::settled(Extent extent) {
  if (extent.formula_ == 0) return extent;
  if (entries_[extent.formula_].settled_in != epoch_) {
    const int32_t simple = written(expanded(extent)).formula_;
    entries_[extent.formula_].settles_to = simple;
    entries_[extent.formula_].settled_in = epoch_;
  }
  return {extent.present_, entries_[extent.formula_].settles_to};
}

Formulas Trace::take(Mark first, Mark kept) {
  Formulas part{.first = first.formulas, .kept = kept.formulas};
  for (const Entry& entry : std::span(entries_).subspan(first.formulas))
    part.code.push_back(entry.formula);
  for (const int32_t position : std::span(guards_).subspan(first.guards))
    part.guards.push_back({position, entries_[position].present});
  part.varies = std::any_of(observed_.rbegin(), observed_.rend(),
                            [&](int32_t position) { return extent_at(position).varies(); });

  for (; guards_.size() > kept.guards; guards_.pop_back()) entries_[guards_.back()].guarded = false;
  for (; changes_.size() > kept.changes; changes_.pop_back()) {
    Entry& entry = entries_[changes_.back().position];
    entry.solution = 0;
    entry.depth = changes_.back().depth;
  }
  for (; entries_.size() > kept.formulas; entries_.pop_back())
    positions_.erase(hash_of(entries_.back().formula));
  ++epoch_;
  results_.clear();
  return part;
}

bool Trace::repeats(Mark first, const Formulas& part) const {
  if (first.formulas != part.first || entries_.size() != part.kept) return false;
  for (size_t i = part.first; i < part.kept; ++i) {
    if (hash_of(entries_[i].formula) != hash_of(part.code[i - part.first])) return false;
  }
  return true;
}

Valuation Trace::valuation() const {
  Valuation valuation{Dims(entries_.size())};
  std::ranges::transform(entries_, valuation.values.begin(), &Entry::present);
  return valuation;
}

int32_t Trace::enter(const Formula& formula) {
  const auto [at, fresh] =
      positions_.try_emplace(hash_of(formula), static_cast<int32_t>(entries_.size()));
  if (!fresh) return at->second;
  const auto value = [&](int64_t Entry::* which) {
    const auto [a, b, c] = formula.args;
    const std::optional<int64_t> exact =
        formula.apply(entries_[a].*which, entries_[b].*which, entries_[c].*which);
    return exact ? *exact : plain_result(formula.opcode, entries_[a].*which, entries_[b].*which);
  };
  entries_.push_back({formula, value(&Entry::present), value(&Entry::typical)});
  return at->second;
}

int32_t Trace::position_of(Extent extent) {
  return extent.formula_ != 0 ? extent.formula_
                              : enter({.opcode = Opcode::literal, .literal = extent.present_});
}

Extent Trace::extent_at(int32_t position) const {
  const Entry& entry = entries_[position];
  return {entry.present, entry.formula.opcode == Opcode::literal ? 0 : position};
}

Polynomial Trace::expanded(int32_t position) const {
  const Entry& entry = entries_[position];
  const Formula& formula = entry.formula;
  if (entry.solution != 0) return expanded(entry.solution);
  if (formula.opcode == Opcode::literal) return number(formula.literal);
  if (is_polynomial(formula)) {
    const Polynomial a = expanded(formula.args[0]), b = expanded(formula.args[1]);
    Polynomial whole = formula.opcode == Opcode::add ? plus(a, b) : times(a, b);
    if (is_within(whole, kMostMonomials, kMostDegree)) return whole;
  }
  return {{1, {position}}};
}

Polynomial Trace::expanded(Extent extent) const {
  return extent.formula_ == 0 ? number(extent.present_) : expanded(extent.formula_);
}

Extent Trace::written(const Polynomial& polynomial) {
  const auto join = [&](Opcode opcode, int32_t a, int32_t b) {
    return a == 0 ? b : enter({.opcode = opcode, .args = {a, b}});
  };
  int32_t sum = 0;
  for (const auto& [coefficient, unknowns] : polynomial) {
    int32_t product = 0;
    for (const int32_t unknown : unknowns) product = join(Opcode::mul, product, unknown);
    if (coefficient != 1 || product == 0)
      product = join(Opcode::mul, product, position_of(coefficient));
    sum = join(Opcode::add, sum, product);
  }
  if (!is_within(polynomial, kMostMonomials, kMostDegree))
    sum = enter({.opcode = Opcode::cast, .args = {sum}});
  return extent_at(sum);
}

Extent Trace::arithmetic(Opcode opcode, Extent a, Extent b) {
  if (!Formula{opcode}.apply(a.present_, b.present_, 0)) return plain_result(opcode, a, b);
  if (opcode == Opcode::add) return written(plus(expanded(a), expanded(b)));
  if (opcode == Opcode::mul) return written(times(expanded(a), expanded(b)));
  if (b == 0) return 0;
  if (const std::optional<Polynomial> exact = over(expanded(a), expanded(b)))
    return opcode == Opcode::div ? written(*exact) : Extent(0);
  return apply(opcode, DType::i64, DType::i64, {a, b});
}

Extent Trace::compared(Opcode opcode, Extent a, Extent b) {
  const int64_t holds = plain_result(opcode, a.present_, b.present_);
  const Polynomial difference = plus(expanded(a), times(expanded(b), number(-1)));
  if (difference.empty() || difference[0].unknowns.empty()) return holds;
  guard(enter({opcode, DType::i64, DType::boolean, {position_of(a), position_of(b)}}));
  if (opcode != Opcode::equal || holds == 0) return holds;
  if (const std::optional<Solution> solution = solve(difference)) learn(*solution);
  return holds;
}

void Trace::guard(int32_t position) {
  if (!std::exchange(entries_[position].guarded, true)) guards_.push_back(position);
}

void Trace::learn(const Solution& solution) {
  const auto& [unknown, value] = solution;
  SmallVector<int32_t> involved{unknown};
  for (const Monomial& term : value) involved.append(term.unknowns.begin(), term.unknowns.end());
  const int32_t depth = entries_[unknown].depth + 1;
  const auto is_oversized = [&](int32_t each) { return is_polynomial(entries_[each].formula); };
  if (std::ranges::any_of(involved, is_oversized) || (involved.size() > 1 && depth > kMostDepth) ||
      !is_within(value, kShortSolution, kShortSolution))
    return;
  const Extent extent = written(value);
  if (extent.present_ != entries_[unknown].present) return;  // Its formula has wrapped.
  for (const int32_t each : involved) {
    changes_.push_back({each, entries_[each].depth});
    entries_[each].depth = std::max(entries_[each].depth, depth);
  }
  const int32_t position = position_of(extent);
  entries_[unknown].solution = position;
  ++epoch_;
  results_.clear();
}

}  // namespace rabbet
