#include "backend/cpu/parts/fused_cell.h"

#include <algorithm>
#include <cmath>

#include "ir/cell.h"
#include "ir/narrow.h"

namespace rabbet::cpu {
namespace {

// A pass over one gate, or two, has few sums in flight. From so many vectors of units for each
// gate, a plain product does better.
constexpr int64_t kManyUnitVectors = 4;

// r[G*H,H] as CellStep wants it.
PackedFloats pack_recurrence(const Site& site, const Constant& recurrence) {
  const Constant r = narrow_source(recurrence);
  const auto bytes = static_cast<int64_t>(size_of(r.type().dtype));
  const int64_t size = r.type().shape[1];
  const int64_t gates = r.type().shape[0] / size;
  const int64_t lanes = cells().lanes;
  const int64_t elements = round_up(size, lanes) * size * gates;
  // Visits (row of the region, offset of its first element); the next lies `gates * lanes` on.
  const auto for_rows = [=](const Region& region, const auto& visit) {
    for (int64_t row = 0; row < region.shape[0]; ++row) {
      const int64_t gate = (region.starts[0] + row) / size, unit = (region.starts[0] + row) % size;
      visit(row, ((unit / lanes * size + region.starts[1]) * gates + gate) * lanes + unit % lanes);
    }
  };
  const Dims step{gates * lanes};
  const auto packer = [&] {
    return WeightPacker{
        {0, 1},
        [=](std::byte* to, const Region& region, const Constant::Strided& from) {
          for_rows(region, [&](int64_t row, int64_t offset) {
            copy_strided(to + bytes * offset, step, from.data + bytes * row * from.strides[0],
                         {from.strides[1]}, {region.shape[1]}, bytes);
          });
        },
        [=](const std::byte* from, const Region& region, const Tensor& to) {
          for_rows(region, [&](int64_t row, int64_t offset) {
            copy_strided(static_cast<std::byte*>(to.data()) + bytes * row * region.shape[1], {1},
                         from + bytes * offset, step, {region.shape[1]}, bytes);
          });
        }};
  };
  const WeightKey key{WeightKey::Form::recurrence, {r.key()}};
  return {site.packed(key, elements * bytes, r, packer), r.type().dtype, nullptr};
}

// Reads a Cell backward from its next states. Terms are parts of H elements, and what does not fit
// the pattern gives an absent one.
class CellPattern {
 public:
  explicit CellPattern(const Site& site)
      : site_(site), cell_(*site.stage.anchor.as<Recurrent>()->cell) {
    step_.size = cell_.lines[1].size;
  }

  bool is_rnn() {
    return cell_.states() == 1 && step_.size < kManyUnitVectors * cells().lanes &&
           is_gate(next(0), Opcode::tanh, 0) && has_product(0, 1);
  }

  bool is_lstm() {
    if (cell_.states() != 2 || cell_.lines[2].size != step_.size) return false;
    const Term h = next(0), c = next(1), sum = unclipped(c, step_.cell_clip);
    const Term kept = arg(sum, Opcode::add, 0), added = arg(sum, Opcode::add, 1);
    const Term forget = arg(kept, Opcode::mul, 0), input = arg(added, Opcode::mul, 0);
    step_.kind = CellStep::Kind::lstm;
    step_.coupled = is_complement(forget, input);
    return same(arg(arg(h, Opcode::mul, 1), Opcode::tanh, 0), c) &&
           same(arg(kept, Opcode::mul, 1), state(1)) &&
           is_gate(input, Opcode::sigmoid, 0, state(1)) &&
           is_gate(arg(h, Opcode::mul, 0), Opcode::sigmoid, 1, c) &&
           (step_.coupled || is_gate(forget, Opcode::sigmoid, 2, state(1))) &&
           is_gate(arg(added, Opcode::mul, 1), Opcode::tanh, 3) && has_product(0, 4);
  }

  bool is_gru() {
    const Term fresh = arg(next(0), Opcode::add, 0), kept = arg(next(0), Opcode::add, 1);
    const Term update = arg(kept, Opcode::mul, 0);
    const Term sum = unclipped(arg(arg(fresh, Opcode::mul, 1), Opcode::tanh, 0), step_.clips[2]);
    if (cell_.states() != 1 || !same(arg(kept, Opcode::mul, 1), state(0)) ||
        !is_complement(arg(fresh, Opcode::mul, 0), update) ||
        !is_gate(update, Opcode::sigmoid, 0) || !same(arg(sum, Opcode::add, 0), block(0, 2)))
      return false;
    const Term carried = arg(sum, Opcode::add, 1);
    if (const Term reset = arg(carried, Opcode::mul, 0)) {
      Term product = arg(carried, Opcode::mul, 1);
      step_.bias = vector(arg(product, Opcode::add, 1));
      if (step_.bias != nullptr) product = arg(product, Opcode::add, 0);
      step_.kind = CellStep::Kind::gru;
      return is_gate(reset, Opcode::sigmoid, 1) && same(product, block(products_[0], 2)) &&
             has_product(0, 3);
    }
    if (!carried || line(carried).kind != Cell::Line::Kind::product) return false;
    const Term factor = line(carried).args[0];
    products_[1] = carried->line;
    step_.kind = CellStep::Kind::gru_reset_first;
    return step_.size < 2 * kManyUnitVectors * cells().lanes &&
           same(arg(factor, Opcode::mul, 1), state(0)) &&
           is_gate(arg(factor, Opcode::mul, 0), Opcode::sigmoid, 1) && has_product(0, 2) &&
           has_product(1, 1);
  }

  CellStep packed() {
    for (int i = 0; i < 2 && products_[i] >= 0; ++i)
      step_.weights[i] = pack_recurrence(site_, constant(cell_.lines[products_[i]]));
    step_.varied = std::ranges::any_of(step_.clips, [](float clip) { return clip < kNoClip; }) ||
                   std::ranges::any_of(step_.peepholes, std::identity()) ||
                   step_.cell_clip < kNoClip || step_.coupled || step_.hard;
    return step_;
  }

 private:
  using Term = std::optional<Cell::Part>;

  const Cell::Line& line(const Term& term) const { return cell_.lines[term->line]; }
  Term block(int32_t line, int64_t gate) const { return {{line, gate * step_.size, step_.size}}; }
  Term state(int32_t s) const { return block(1 + s, 0); }
  Term next(int32_t s) const { return block(cell_.next[s], 0); }
  const Constant& constant(const Cell::Line& of) const {
    return site_.graph.constant(site_.stage.anchor.inputs[of.operand]);
  }

  static bool same(const Term& a, const Term& b) {
    return a && b && a->line == b->line && a->start == b->start && a->size == b->size;
  }

  // An argument of a term that is `opcode` of floats.
  Term arg(const Term& term, Opcode opcode, size_t position) const {
    if (!term || line(term).kind != Cell::Line::Kind::map || line(term).opcode != opcode ||
        line(term).dtype != DType::f32)
      return {};
    const Cell::Part& all = line(term).args[position];
    if (all.size == 1) return all;
    return {{all.line, all.start + term->start, term->size}};
  }

  // NaN unless it is a literal.
  double number(const Term& term) const {
    return term && line(term).kind == Cell::Line::Kind::literal ? line(term).value.real : NAN;
  }

  // Null unless it is H constant numbers.
  const float* vector(const Term& term) const {
    if (!term || line(term).kind != Cell::Line::Kind::operand || line(term).size != step_.size ||
        line(term).operand <= cell_.states() || !constant(line(term)))
      return nullptr;
    std::byte* const no_base = nullptr;
    return site_.operand(constant(line(term))).data<float>({&no_base});
  }

  bool is_complement(const Term& term, const Term& of) const {
    return number(arg(term, Opcode::sub, 0)) == 1 && same(arg(term, Opcode::sub, 1), of);
  }

  Term unclipped(const Term& term, float& limit) const {
    const double high = number(arg(term, Opcode::clamp, 2));
    if (number(arg(term, Opcode::clamp, 1)) != -high) return term;
    limit = static_cast<float>(high);
    return arg(term, Opcode::clamp, 0);
  }

  // The first gate that is asked for says whether all have a hard sigmoid, and which.
  Term under_sigmoid(const Term& term) {
    const Term affine = arg(term, Opcode::clamp, 0), scaled = arg(affine, Opcode::add, 0);
    const auto slope = static_cast<float>(number(arg(scaled, Opcode::mul, 1)));
    const auto shift = static_cast<float>(number(arg(affine, Opcode::add, 1)));
    if (products_[0] < 0 && affine) {
      step_.hard = true;
      step_.slope = slope;
      step_.shift = shift;
    }
    if (!step_.hard) return arg(term, Opcode::sigmoid, 0);
    const bool fits = slope == step_.slope && shift == step_.shift &&
                      number(arg(term, Opcode::clamp, 1)) == 0 &&
                      number(arg(term, Opcode::clamp, 2)) == 1;
    return fits ? arg(scaled, Opcode::mul, 0) : Term();
  }

  // activation(clip(x + h r' + c * peephole)), on the gate's block of x and of the first product.
  bool is_gate(const Term& term, Opcode activation, int64_t gate, const Term& c = {}) {
    Term sum =
        unclipped(activation == Opcode::sigmoid ? under_sigmoid(term) : arg(term, activation, 0),
                  step_.clips[gate]);
    if (const Term peep = arg(sum, Opcode::add, 1); same(arg(peep, Opcode::mul, 0), c)) {
      step_.peepholes[gate] = vector(arg(peep, Opcode::mul, 1));
      if (step_.peepholes[gate] != nullptr) sum = arg(sum, Opcode::add, 0);
    }
    const Term product = arg(sum, Opcode::add, 1);
    if (!product || line(product).kind != Cell::Line::Kind::product) return false;
    if (products_[0] < 0) products_[0] = product->line;
    return same(arg(sum, Opcode::add, 0), block(0, gate)) &&
           same(product, block(products_[0], gate)) && same(line(product).args[0], state(0));
  }

  bool has_product(size_t which, int64_t gates) const {
    const Cell::Line& product = cell_.lines[products_[which]];
    return product.size == gates * step_.size && product.args[0].size == step_.size &&
           constant(product);
  }

  const Site& site_;
  const Cell& cell_;
  CellStep step_;
  int32_t products_[2] = {-1, -1};
};

}  // namespace

std::optional<CellStep> find_fused_cell(const Site& site) {
  for (const auto matches : {&CellPattern::is_lstm, &CellPattern::is_gru, &CellPattern::is_rnn}) {
    if (CellPattern pattern(site); (pattern.*matches)()) return pattern.packed();
  }
  return {};
}

}  // namespace rabbet::cpu
