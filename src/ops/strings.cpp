#include "ops/strings.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/allowance.h"
#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "ir/value_ops.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

using Handle = StringTable::Handle;
using ElementMap = std::function<Scalar(StringTable&, std::span<const Tensor> in, int64_t i)>;

std::string_view text_at(const StringTable& strings, const Tensor& handles, int64_t i) {
  return strings[static_cast<const Handle*>(handles.data())[i]];
}

// The operands have one shape.
Value map_on_host(std::initializer_list<Value> operands, DType dtype, ElementMap function) {
  auto compute = [dtype, function = std::move(function)](Host& host, std::span<const Tensor> in) {
    const Tensor result = tensor_on(host, dtype, in[0].shape());
    Pace pace;
    for (int64_t i = 0; i < result.size(); ++i) {
      constexpr int64_t kWorkPerByte = 64;  // A pattern may take that much.
      if (in[0].dtype() == kInterned)
        pace(kWorkPerByte * std::ssize(text_at(host.strings(), in[0], i)));
      pace(kWorkPerByte);
      set_element(result, i, function(host.strings(), in, i));
    }
    return std::vector{result};
  };
  const Value x = *operands.begin();
  return call_host(x.builder(), std::move(compute), {dtype, x.shape()}, operands);
}

std::string spelled_number(Scalar value, DType dtype, bool fixed) {
  if (dtype == DType::u64) return fmt::format("{}", static_cast<uint64_t>(value.whole));
  if (!is_float(dtype)) return fmt::format("{}", value.whole);
  if (fixed) return fmt::format("{:f}", value.real);
  if (std::isnan(value.real)) return "NaN";
  if (std::isinf(value.real)) return value.real < 0 ? "-INF" : "INF";
  return fmt::format("{:.8g}", value.real);
}

Scalar parsed_number(std::string_view text, DType dtype) {
  constexpr std::string_view kBlanks = " \t\r\n";
  std::string_view digits = text.substr(0, text.find_last_not_of(kBlanks) + 1);
  digits.remove_prefix(std::min(digits.find_first_not_of(kBlanks), digits.size()));
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  const auto reads = [&](auto& number) {
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return error == std::errc() && end == digits.data() + digits.size();
  };
  // A double would round a long integer.
  int64_t whole = 0;
  uint64_t large = 0;
  double real = 0;
  if (!is_float(dtype) && reads(whole)) return convert({.whole = whole}, DType::i64, dtype);
  if (dtype == DType::u64 && reads(large)) return {.whole = static_cast<int64_t>(large)};
  if (reads(real)) return scalar(real, dtype);
  fail(Error::Kind::argument, "the string '{:.100}' is not a number that {} can hold", text,
       name_of(dtype));
}

}  // namespace

Value map_text(Value x, DType dtype, TextMap function) {
  return map_bytes(cast(x, kInterned), dtype, std::move(function));
}

Value map_bytes(Value x, DType dtype, TextMap function) {
  auto each = [function = std::move(function)](StringTable& strings, std::span<const Tensor> in,
                                               int64_t i) {
    if (in[0].dtype() == kInterned) return function(strings, text_at(strings, in[0], i));
    const size_t size = size_of(in[0].dtype());
    return function(strings, {static_cast<const char*>(in[0].data()) + i * size, size});
  };
  return map_on_host({x}, dtype, std::move(each));
}

Value joined_text(Value a, Value b) {
  const Extents shape = broadcast(a.shape(), b.shape());
  const auto join = [](StringTable& strings, std::span<const Tensor> in, int64_t i) {
    std::string text(text_at(strings, in[0], i));
    return Scalar{.whole = strings.intern(text += text_at(strings, in[1], i))};
  };
  return map_on_host(
      {broadcast_to(cast(a, kInterned), shape), broadcast_to(cast(b, kInterned), shape)}, kInterned,
      join);
}

Value text_ranks(Value x) {
  const auto compute = [](Host& host, std::span<const Tensor> in) {
    const StringTable& strings = host.strings();
    Pieces sorted;
    for (const Handle handle : in[0].as<const Handle>()) sorted.push_back(strings[handle]);
    std::ranges::sort(sorted);
    const Tensor ranks = tensor_on(host, DType::i64, in[0].shape());
    for (int64_t i = 0; i < ranks.size(); ++i) {
      check_watch();
      ranks.as<int64_t>()[i] =
          std::ranges::lower_bound(sorted, text_at(strings, in[0], i)) - sorted.begin();
    }
    return std::vector{ranks};
  };
  return call_host(x.builder(), compute, {DType::i64, x.shape()}, {cast(x, kInterned)});
}

Value cast_with_text(Value x, DType to, bool fixed) {
  if ((x.dtype() == kInterned) == (to == kInterned)) return cast(x, to);
  if (to != kInterned)
    return map_text(x, to,
                    [to](StringTable&, std::string_view text) { return parsed_number(text, to); });
  const auto spell = [fixed](StringTable& strings, std::span<const Tensor> in, int64_t i) {
    return Scalar{.whole = strings.intern(spelled_number(element(in[0], i), in[0].dtype(), fixed))};
  };
  return map_on_host({x}, kInterned, spell);
}

CutText cut_text(Value x, TextCutter cut, std::string_view padding) {
  const auto compute = [cut = std::move(cut), padding = std::string(padding),
                        most_bytes = limits().tensor_bytes](Host& host,
                                                            std::span<const Tensor> in) {
    StringTable& strings = host.strings();
    const Tensor counts = tensor_on(host, DType::i64, in[0].shape());
    std::vector<Handle> all;
    Pieces pieces;
    int64_t most = 0;
    for (int64_t i = 0; i < counts.size(); ++i) {
      check_watch();
      pieces.clear();
      cut(text_at(strings, in[0], i), pieces);
      counts.as<int64_t>()[i] = std::ssize(pieces);
      most = std::max(most, std::ssize(pieces));
      check_tensor_bytes(Type{kInterned, {counts.size(), most}}.bytes(),
                         "the pieces of the strings", {.tensor_bytes = most_bytes});
      for (const std::string_view piece : pieces) all.push_back(strings.intern(piece));
    }
    Shape shape = in[0].shape();
    shape.push_back(most);
    const Tensor rows = tensor_on(host, kInterned, shape);
    std::ranges::fill(rows.as<Handle>(), strings.intern(padding));
    for (int64_t i = 0, first = 0; i < counts.size(); first += counts.as<int64_t>()[i++])
      std::copy_n(all.begin() + first, counts.as<int64_t>()[i],
                  rows.as<Handle>().begin() + i * most);
    return std::vector{rows, counts};
  };
  x = cast(x, kInterned);
  const std::vector<Value> results = x.builder().call(compute, {&x, 1});
  return {results[0], results[1]};
}

}  // namespace rabbet
