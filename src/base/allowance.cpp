#include "base/allowance.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/watch.h"

namespace rabbet {
namespace {

using Field = int64_t Limits::*;
constexpr std::pair<std::string_view, Field> kFields[] = {
    {"nesting", &Limits::nesting},
    {"rank", &Limits::rank},
    {"nodes", &Limits::nodes},
    {"tensor_bytes", &Limits::tensor_bytes},
    {"folded_bytes", &Limits::folded_bytes},
    {"unpacked_bytes", &Limits::unpacked_bytes}};

// Weights of two bits that are widened to floats in a few steps stay below this.
constexpr double kFoldedPerFileByte = 64;
constexpr double kUnpackedPerFileByte = 4;
constexpr double kCopiedPerFileByte = 16, kCopiedPerNode = 128;

constexpr Limits kDefaults;
thread_local Allowance* current = nullptr;

[[noreturn]] void exceed(Field field, std::string_view what, const Limits& given = limits()) {
  const std::string_view name = std::find_if(kFields, std::end(kFields), [&](const auto& entry) {
                                  return entry.second == field;
                                })->first;
  fail(Error::Kind::limit,
       "{}, past the limit {}={}; raise it with the option 'limits', or with --limit {}=N", what,
       name, given.*field, name);
}

double total(double Allowance::* meter, double more) {
  return current ? current->*meter += more : more;
}

double file_bytes() { return current ? static_cast<double>(current->file_bytes) : 0; }
double limit(Field field) { return static_cast<double>(limits().*field); }
double product(int64_t a, int64_t b) {
  return std::max(0.0, static_cast<double>(a) * static_cast<double>(b));
}

}  // namespace

void Limits::set(std::string_view name, int64_t value) {
  std::string names;
  for (const auto& [known, field] : kFields) {
    (names += names.empty() ? "" : ", ") += known;
    if (known != name) continue;
    if (value < 1)
      fail(Error::Kind::argument, "limit {}: expected 1 or more, found {}", name, value);
    this->*field = value;
    return;
  }
  fail(Error::Kind::argument, "unknown limit '{}': expected one of {}", name, names);
}

Allowance::Allowance(const Limits& limits, int64_t file_bytes)
    : limits(limits), file_bytes(file_bytes), outer_(std::exchange(current, this)) {}

Allowance::~Allowance() { current = outer_; }

const Limits& limits() { return current ? current->limits : kDefaults; }

void credit_file(size_t bytes) {
  if (current) current->file_bytes += static_cast<int64_t>(bytes);
}

void check_nesting(int64_t depth) {
  if (depth <= limits().nesting) return;
  exceed(&Limits::nesting, fmt::format("graphs and functions nest more than {} deep", depth - 1));
}

void check_rank(size_t rank) {
  if (std::cmp_greater(rank, limits().rank)) {
    exceed(&Limits::rank, fmt::format("a tensor has {} axes", rank));
  }
}

void check_tensor(DType dtype, const Shape& shape) {
  check_rank(shape.size());
  auto bytes = static_cast<double>(size_of(dtype));
  for (const int64_t extent : shape) bytes *= static_cast<double>(std::max<int64_t>(extent, 1));
  if (bytes > limit(&Limits::tensor_bytes)) refuse_size(shape);
  count(shape);
}

void refuse_size(std::span<const int64_t> shape) {
  exceed(&Limits::tensor_bytes, fmt::format("a tensor of shape {} is too large", text(shape)));
}

void check_tensor_bytes(int64_t bytes, std::string_view what, const Limits& limits) {
  if (bytes <= limits.tensor_bytes) return;
  exceed(&Limits::tensor_bytes, fmt::format("{} would take {} bytes", what, bytes), limits);
}

void foresee_nodes(int64_t times, int64_t each) {
  const double nodes = total(&Allowance::nodes, 0) + product(times, each);
  if (nodes <= limit(&Limits::nodes)) return;
  exceed(&Limits::nodes, fmt::format("the model unfolds to {:.0f} nodes or more", nodes));
}

void spend_nodes(int64_t times, int64_t each) {
  foresee_nodes(times, each);
  total(&Allowance::nodes, product(times, each));
}

int64_t nodes_spent() { return std::llround(total(&Allowance::nodes, 0)); }

void spend_copied(size_t bytes) {
  check_watch();  // Every reader comes here for each node.
  const double copied = total(&Allowance::copied, static_cast<double>(bytes));
  if (copied <= kCopiedPerNode * limit(&Limits::nodes) + kCopiedPerFileByte * file_bytes()) return;
  exceed(&Limits::nodes,
         fmt::format("the model's nodes, names and lists unfold to {:.0f} bytes or more", copied));
}

void spend_folded(int64_t elements, size_t bytes_each) {
  const double folded =
      total(&Allowance::folded, product(elements, static_cast<int64_t>(bytes_each)));
  if (folded <= limit(&Limits::folded_bytes) + kFoldedPerFileByte * file_bytes()) return;
  exceed(&Limits::folded_bytes, fmt::format("constants unfold to {:.0f} bytes or more", folded));
}

void spend_table(int64_t elements, size_t bytes_each) {
  spend_folded(elements, bytes_each);
  charge(checked_mul(elements, static_cast<int64_t>(bytes_each)));
}

void spend_unpacked(uint64_t bytes, size_t archive_bytes) {
  const double unpacked = total(&Allowance::unpacked, static_cast<double>(bytes));
  const double own = kUnpackedPerFileByte * static_cast<double>(archive_bytes);
  if (unpacked <= limit(&Limits::unpacked_bytes) + own) return;
  exceed(&Limits::unpacked_bytes, fmt::format("the archive unpacks to {:.0f} bytes", unpacked));
}

}  // namespace rabbet
