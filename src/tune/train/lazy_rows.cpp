#include "tune/train/lazy_rows.h"

#include <algorithm>

#include "base/watch.h"
#include "ir/evaluate.h"
#include "tune/train/optimizer.h"

namespace rabbet::tune {
namespace {

constexpr int64_t kLeastLazyBytes = 4 << 20;
// So many are read at once.
constexpr int64_t kMostLoadedBytes = 256 << 10;

// True if each element is one of an input's.
bool is_given(const Graph& graph, ValueId indices) {
  while (const Node* node = graph.producer(indices)) {
    const Map* map = node->as<Map>();
    const bool widens = map != nullptr && map->program.is_cast() &&
                        graph.dtype(node->inputs[0]) == DType::i32 &&
                        graph.dtype(indices) == DType::i64;
    if (!is_view(*node) && !widens) return false;
    indices = node->inputs[0];
  }
  return !graph.constant(indices);
}

}  // namespace

bool LazyRows::suits(const Course& course, size_t weight) {
  const Type& held = course.trained[weight].held;
  const Constant& source = course.weight(weight).constant;
  return kept_tensors(course.options).empty() && course.options.weight_decay == 0 &&
         course.trained[weight].order == Dims{0, 1} && held == source.type() &&
         held.bytes() >= kLeastLazyBytes && source.find();
}

bool LazyRows::suffices_for(const Graph& graph, ValueId table) {
  return std::ranges::count(graph.outputs, table) == 0 &&
         std::ranges::all_of(graph.nodes, [&](const Node& node) {
           return std::ranges::count(node.inputs, table) == 0 ||
                  (node.as<Gather>() && node.as<Gather>()->axis == 0 &&
                   is_given(graph, node.inputs[1]));
         });
}

LazyRows::LazyRows(Constant source)
    : source_(std::move(source)), is_loaded_(source_.type().shape[0]) {
  const Type& type = source_.type();
  const std::shared_ptr<std::byte> pages = allocate_sparse(type.bytes());
  tensor = Tensor(type.dtype, type.shape, pages.get(), pages);
}

void LazyRows::load(int64_t first, int64_t end) {
  check_watch();
  const Tensor rows =
      source_.viewed({{end - first, tensor.shape()[1]}, {0, 1}, {1, 1}, {first, 0}}).load();
  const size_t each = rows.bytes() / (end - first);
  for (int64_t row = first; row < end; ++row) {
    if (is_loaded_[row]) continue;
    copy_bytes(static_cast<std::byte*>(tensor.data()) + row * each,
               static_cast<const std::byte*>(rows.data()) + (row - first) * each, each);
    is_loaded_[row] = true;
  }
}

void LazyRows::load_for(std::span<const Tensor> inputs) {
  const int64_t rows = std::ssize(is_loaded_);
  for (const Tensor& input : inputs) {
    if (rows == 0 || !input || !input.holds_numbers() || !is_integer(input.dtype())) continue;
    if (input.data() == nullptr) return load_all();
    for (const int64_t index : to_integers(input)) {
      const int64_t row = index < 0 ? index + rows : index;
      if (row >= 0 && row < rows && !is_loaded_[row]) load(row, row + 1);
    }
  }
}

void LazyRows::load_all() {
  const int64_t rows = std::ssize(is_loaded_);
  if (rows == 0) return;
  prefer_huge_pages(tensor.data(), tensor.bytes());
  const int64_t step = ceil_div(kMostLoadedBytes, source_.type().bytes() / rows);
  for (int64_t first = 0; first < rows; first += step) load(first, std::min(first + step, rows));
  is_loaded_.clear();
}

}  // namespace rabbet::tune
