#include "ir/polynomial.h"

#include <algorithm>

namespace rabbet {
namespace {

// A division of two short polynomials may go on for long before it finds a remainder.
constexpr size_t kLongestQuotient = 16;

bool comes_before(const Monomial& a, const Monomial& b) {
  if (a.unknowns.size() != b.unknowns.size()) return a.unknowns.size() > b.unknowns.size();
  return std::ranges::lexicographical_compare(b.unknowns, a.unknowns);
}

void accumulate(Polynomial& sum, const Monomial& term) {
  auto at = std::lower_bound(sum.begin(), sum.end(), term, comes_before);
  if (at == sum.end() || at->unknowns != term.unknowns) at = sum.insert(at, {0, term.unknowns});
  __builtin_add_overflow(at->coefficient, term.coefficient, &at->coefficient);
  if (at->coefficient == 0) sum.erase(at);
}

}  // namespace

Polynomial plus(Polynomial a, const Polynomial& b) {
  for (const Monomial& term : b) accumulate(a, term);
  return a;
}

Polynomial times(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const Monomial& x : a) {
    for (const Monomial& y : b) {
      Monomial term{0, SmallVector<int32_t>(x.unknowns.size() + y.unknowns.size())};
      __builtin_mul_overflow(x.coefficient, y.coefficient, &term.coefficient);
      std::ranges::merge(x.unknowns, y.unknowns, term.unknowns.begin(), std::greater());
      accumulate(product, term);
    }
  }
  return product;
}

// Long division.
std::optional<Polynomial> over(Polynomial a, const Polynomial& b) {
  if (b.empty()) return {};
  Polynomial quotient;
  while (!a.empty()) {
    const Monomial &top = a[0], &by = b[0];
    if (quotient.size() == kLongestQuotient || top.coefficient == INT64_MIN ||
        top.coefficient % by.coefficient != 0 ||
        !std::ranges::includes(top.unknowns, by.unknowns, std::greater()))
      return {};
    Monomial term{top.coefficient / by.coefficient};
    std::ranges::set_difference(top.unknowns, by.unknowns, std::back_inserter(term.unknowns),
                                std::greater());
    quotient.push_back(term);
    term.coefficient = -term.coefficient;
    a = plus(std::move(a), times({term}, b));
  }
  return quotient;
}

std::optional<Solution> solve(const Polynomial& zero) {
  for (size_t i = 0; i < zero.size(); ++i) {
    if (zero[i].unknowns.size() != 1 || zero[i].coefficient == INT64_MIN) continue;
    const int32_t unknown = zero[i].unknowns[0];
    Polynomial rest = zero;
    rest.erase(rest.begin() + static_cast<ptrdiff_t>(i));
    const auto holds_it = [&](const Monomial& m) {
      return std::ranges::count(m.unknowns, unknown);
    };
    if (std::ranges::any_of(rest, holds_it)) continue;
    if (auto value = over(std::move(rest), {{-zero[i].coefficient}}))
      return Solution{unknown, *std::move(value)};
  }
  return {};
}

}  // namespace rabbet
