#include "runtime/axis_names.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace rabbet {
namespace {

// It bounds the depth of the recursion.
constexpr size_t kLongestFormula = 256;

// Doubles hold every extent that a tensor can have, and do not overflow.
class AxisFormula {
 public:
  AxisFormula(std::string_view text, const AxisExtents& known) : rest_(text), known_(known) {
    value = sum();
    is_valid = is_valid && rest_.empty();
  }

  double value = 0;
  bool is_valid = true, has_names = false;
  AxisNames missing;

 private:
  bool take(std::string_view sign) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  double sum() {
    for (double total = product();;) {
      if (take("+")) {
        total += product();
      } else if (take("-")) {
        total -= product();
      } else {
        return total;
      }
    }
  }

  double product() {
    for (double total = operand();;) {
      if (take("*")) {
        total *= operand();
      } else if (take("//") || take("/")) {
        total = std::floor(total / operand());
      } else {
        return total;
      }
    }
  }

  // A name may hold spaces and hyphens, so only after a space is a hyphen a minus.
  double operand() {
    if (take("(")) {
      const double inner = sum();
      is_valid = take(")") && is_valid;
      return inner;
    }
    std::string_view word =
        rest_.substr(0, std::min(rest_.find_first_of("+*/()"), rest_.find(" -")));
    rest_.remove_prefix(word.size());
    while (word.ends_with(' ')) word.remove_suffix(1);
    if (word.empty() || word.starts_with('-')) is_valid = false;
    int64_t number = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
    if (end == word.end() && error == std::errc()) return static_cast<double>(number);
    has_names = true;
    const auto found = known_.find(word);
    if (found != known_.end()) return static_cast<double>(found->second);
    missing.emplace(word);
    return 1;
  }

  std::string_view rest_;
  const AxisExtents& known_;
};

}  // namespace

std::optional<int64_t> extent_of_axis(const std::string& name, const AxisExtents& known,
                                      AxisNames& missing) {
  if (const auto found = known.find(name); found != known.end()) return found->second;
  AxisFormula formula(name.size() <= kLongestFormula ? name : std::string_view(), known);
  if (!formula.is_valid || !formula.has_names) formula.missing = {name};
  if (!formula.missing.empty()) {
    missing.merge(formula.missing);
    return {};
  }
  if (!(formula.value >= 0 && formula.value < 0x1p53)) {
    fail(Error::Kind::argument, "the axis '{}' comes to {}, which is no extent", name,
         formula.value);
  }
  return static_cast<int64_t>(formula.value);
}

}  // namespace rabbet
