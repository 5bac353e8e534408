#include "runtime/objects.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory.h"
#include "ir/evaluate.h"
#include "runtime/signature.h"

namespace rabbet {
namespace {

using Kind = Tensor::Kind;

// An array that a container holds, in the form that a graph takes.
Tensor inner_array(const Tensor& item, DType expected, const TensorInfo& info,
                   StringTable& strings) {
  if (!item || item.kind() != Kind::array || item.dtype() != expected)
    fail(Error::Kind::argument, "input '{}' is {}, but holds {}", info.name, text(info),
         described(item));
  if (item.size() > 0 && item.data() == nullptr)
    fail(Error::Kind::argument, "input '{}' must hold tensors in host memory", info.name);
  if (expected == DType::string) return strings.intern(item);
  Tensor aligned(item.dtype(), item.shape());
  copy_bytes(aligned.data(), item.data(), item.bytes());
  return aligned;
}

Halves join_elements(std::span<const Tensor> elements, const TensorInfo& info,
                     StringTable& strings) {
  int64_t size = 0;
  for (const Tensor& element : elements) size += element.size();
  const Tensor all(in_graph(info.dtype), {size});
  auto* next = static_cast<std::byte*>(all.data());
  Dims layout;
  for (size_t i = 0, run = 0; i < elements.size(); ++i) {
    const Tensor element = inner_array(elements[i], info.dtype, info, strings);
    next = std::copy_n(static_cast<const std::byte*>(element.data()), element.bytes(), next);
    const Shape& shape = element.shape();
    if (i == 0 || shape != elements[i - 1].shape()) {
      run = layout.size();
      layout.insert(layout.end(), {0, std::ssize(shape)});
      layout.insert(layout.end(), shape.begin(), shape.end());
    }
    ++layout[run];
  }
  return {all, from_integers(DType::i64, {std::ssize(layout)}, layout)};
}

// The elements share the memory of `all`.
Tensor cut_elements(const Tensor& all, std::span<const int64_t> layout) {
  const auto owner = std::make_shared<const Tensor>(all);
  auto* next = static_cast<std::byte*>(all.data());
  std::vector<Tensor> elements;
  for (; !layout.empty(); layout = layout.subspan(2 + layout[1])) {
    const Shape shape(layout.begin() + 2, layout.begin() + 2 + layout[1]);
    for (int64_t i = 0; i < layout[0]; ++i)
      next += elements.emplace_back(all.dtype(), shape, next, owner).bytes();
  }
  return Tensor::sequence(all.dtype(), std::move(elements));
}

}  // namespace

Halves take_apart(const Tensor& input, const TensorInfo& info, StringTable& strings) {
  if (input.kind() != info.kind) {
    fail(Error::Kind::argument, "input '{}' is of the wrong kind: expected {}, found {}", info.name,
         text(info), described(input));
  }
  if (info.kind == Kind::array) return {strings.intern(input)};
  if (info.kind == Kind::sequence) return join_elements(input.items(), info, strings);
  return {inner_array(input.items()[1], info.dtype, info, strings),
          inner_array(input.items()[0], info.key_dtype, info, strings)};
}

Tensor put_together(const Halves& output, const TensorInfo& info, const StringTable& strings) {
  if (output.second && output.second.shape().empty()) return {};
  Tensor first = strings.spelled(output.first);
  if (info.kind == Kind::array) return first;
  if (info.kind == Kind::sequence) return cut_elements(first, output.second.as<const int64_t>());
  return Tensor::map(strings.spelled(output.second), std::move(first));
}

}  // namespace rabbet
