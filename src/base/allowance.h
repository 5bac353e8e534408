// Holds a model to its limits. Each check comes before the work that it guards.
#pragma once

#include <rabbet/limits.hpp>

namespace rabbet {

// While it lives, it is what this thread may spend: on reading a model, or on making one plan.
// Without one, the default limits hold for each call alone.
class Allowance {
 public:
  explicit Allowance(const Limits& limits, int64_t file_bytes = 0);
  ~Allowance();
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;

  const Limits limits;
  int64_t file_bytes;
  double nodes = 0, copied = 0, folded = 0, unpacked = 0;  // Spent so far; these cannot overflow.

 private:
  Allowance* outer_;
};

const Limits& limits();
// A model may be given more for each file that it really has.
void credit_file(size_t bytes);

void check_nesting(int64_t depth);
void check_rank(size_t rank);
// Its rank and size. An extent of 0 counts as 1, so that loops over the other axes are bounded.
void check_tensor(DType dtype, const Shape& shape);
[[noreturn]] void refuse_size(std::span<const int64_t> shape);
void check_tensor_bytes(int64_t bytes, std::string_view what, const Limits& limits);

// `times` nodes, or as many steps of `each` nodes.
void spend_nodes(int64_t times, int64_t each = 1);
// Fails now if so many more nodes would fail later.
void foresee_nodes(int64_t times, int64_t each = 1);
int64_t nodes_spent();
// The memory that names, lists and tables take. A file can refer to the same bytes many times.
void spend_copied(size_t bytes);
// A constant.
void spend_folded(int64_t elements, size_t bytes_each);
// A table that one is made from. A memory limit must have room for it too.
void spend_table(int64_t elements, size_t bytes_each);
void spend_unpacked(uint64_t bytes, size_t archive_bytes);

}  // namespace rabbet
