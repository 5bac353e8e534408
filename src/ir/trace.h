// Records what one lowering does with Extents. Whatever other numbers pass its guards would have
// been lowered, rewritten and placed in the very same way.
#pragma once

#include <unordered_map>

#include "ir/formulas.h"
#include "ir/polynomial.h"

namespace rabbet {

// While it lives it is the thread's. Sums and products are kept as polynomials, so that equal ones
// are one formula. An equality that is guarded takes an unknown out of all that follow.
class Trace {
 public:
  Trace();
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  static Trace& current();

  // The next number that a plan is looked up by. Unless it `varies` it is pinned, and so are -1, 0,
  // 1 and what is too large for an extent.
  Extent observe(int64_t number, bool varies, DType dtype = DType::i64);

  // add, mul, div, rem, equal or less, on int64. The last two give a number, and guard it.
  static Extent combine(Opcode opcode, Extent a, Extent b);
  // Any instruction, on operands of the type `from`.
  static Extent apply(Opcode opcode, DType from, DType to, std::array<Extent, 3> args);
  int64_t pin(Extent extent);
  Extent settled(Extent extent);
  int64_t typical(Extent extent) const { return entries_[extent.formula_].typical; }

  struct Mark {
    size_t formulas = 0, guards = 0, changes = 0;
  };
  Mark mark() const { return {entries_.size(), guards_.size(), changes_.size()}; }
  // All since `first`. What came after `kept` is forgotten here.
  Formulas take(Mark first, Mark kept);
  // Whether all since `first` is what `part` has kept, as when its segment is lowered again.
  bool repeats(Mark first, const Formulas& part) const;
  // At the present values.
  Valuation valuation() const;

 private:
  struct Entry {
    Formula formula;
    int64_t present, typical;
    int32_t solution = 0;  // A formula that is known to be equal to it, and takes its place.
    int32_t depth = 0;     // Of the solutions that lead to it.
    bool guarded = false;
    // It settles to this, for as long as `epoch_` is `settled_in`.
    int32_t settles_to = 0;
    int64_t settled_in = -1;
  };

  // An unknown as it was before `learn`.
  struct Change {
    int32_t position, depth;
  };

  int32_t enter(const Formula& formula);
  int32_t position_of(Extent extent);
  Extent extent_at(int32_t position) const;
  Polynomial expanded(int32_t position) const;
  Polynomial expanded(Extent extent) const;
  Extent written(const Polynomial& polynomial);
  Extent arithmetic(Opcode opcode, Extent a, Extent b);
  Extent compared(Opcode opcode, Extent a, Extent b);
  void guard(int32_t position);
  void learn(const Solution& solution);

  Trace* outer_;
  std::vector<Entry> entries_;
  std::unordered_map<uint64_t, int32_t> positions_;  // By a hash of the formula.
  std::unordered_map<uint64_t, Extent> results_;     // Of `combine`, in this epoch.
  std::vector<int32_t> guards_, observed_;
  std::vector<Change> changes_;
  int64_t epoch_ = 0;
};

}  // namespace rabbet
