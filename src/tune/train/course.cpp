#include "tune/train/course.h"

#include <fnmatch.h>

#include <cmath>

#include "base/allowance.h"
#include "base/error.h"
#include "ops/arithmetic.h"

namespace rabbet::tune {
namespace {

void expect_option(bool holds, std::string_view name, std::string_view expected, double found) {
  if (!holds || !std::isfinite(found))
    fail(Error::Kind::argument, "{}: expected {}, found {}", name, expected, found);
}

void expect_one_of(std::string_view name, std::string_view found, std::string_view first,
                   std::string_view second) {
  if (found != first && found != second)
    fail(Error::Kind::argument, "{}: expected '{}' or '{}', found '{}'", name, first, second,
         found);
}

void check_training(const TrainOptions& o) {
  expect_one_of("loss", o.loss, "cross_entropy", "mse");
  expect_one_of("optimizer", o.optimizer, "adamw", "sgd");
  check_learning_rate(o.learning_rate);
  expect_option(o.momentum >= 0 && o.momentum < 1, "momentum", "0 or more, under 1", o.momentum);
  expect_option(o.momentum == 0 || o.optimizer == "sgd", "momentum", "0 for adamw", o.momentum);
  expect_option(o.weight_decay >= 0, "weight_decay", "0 or more", o.weight_decay);
  expect_option(o.clip.value_or(1) > 0, "clip", "more than 0", o.clip.value_or(1));
  expect_option(o.lora_alpha.value_or(1) > 0, "lora_alpha", "more than 0",
                o.lora_alpha.value_or(1));
  for (const auto& [name, number] : {std::pair("accumulate", o.accumulate),
                                     {"lora", o.lora.value_or(1)},
                                     {"classes", o.classes.value_or(1)}})
    expect_option(number > 0, name, "1 or more", static_cast<double>(number));
  if (o.lora_alpha && !o.lora) fail(Error::Kind::argument, "lora_alpha: there is no lora");
  if (o.precision != Precision::f32 || !o.extra_outputs.empty())
    fail(Error::Kind::argument, "training takes neither a precision nor extra outputs");
  if (o.train.empty() && !o.classes) fail(Error::Kind::argument, "train: there is no pattern");
  if (o.timeout) expect_option(*o.timeout > 0, "timeout", "more than 0 seconds", *o.timeout);
}

// Uniform within `bound` of 0.
Constant random_matrix(int64_t rows, int64_t columns, double bound, uint64_t seed) {
  const Type type{DType::f32, {rows, columns}};
  check_tensor(type.dtype, type.shape);
  return Constant::decoded(type, [=] {
    const Tensor tensor(type.dtype, type.shape);
    uint64_t i = 0;
    for (float& x : tensor.as<float>()) {
      const double unit = static_cast<double>(mix(seed, i++) >> 11) * 0x1p-53;
      x = bound == 0 ? 0 : static_cast<float>((2 * unit - 1) * bound);
    }
    return tensor;
  });
}

// As PyTorch starts a linear layer.
Constant fresh_layer(int64_t rows, int64_t depth, uint64_t seed) {
  return random_matrix(rows, depth, 1 / std::sqrt(static_cast<double>(depth)), seed);
}

struct Candidate {
  const std::string* name;
  bool needs_name, escapes_star;
};

// Whether any pattern matches each. `kind` is for the error.
std::vector<bool> match(std::span<const std::string> patterns,
                        std::span<const Candidate> candidates, std::string_view kind) {
  constexpr size_t kMostListed = 8;
  std::vector<bool> chosen(candidates.size());
  for (const std::string& pattern : patterns) {
    bool matches_any = false;
    std::string some;
    for (size_t i = 0; i < candidates.size(); ++i) {
      const auto& [name, needs_name, escapes_star] = candidates[i];
      const bool is_open = !needs_name && !(escapes_star && pattern == "*");
      if (*name == pattern ||
          (is_open && fnmatch(pattern.c_str(), name->c_str(), FNM_NOESCAPE) == 0))
        chosen[i] = matches_any = true;
      if (i + kMostListed >= candidates.size() && !needs_name) some += fmt::format(" '{}'", *name);
    }
    if (matches_any) continue;
    fail(Error::Kind::argument, "train: the pattern '{}' matches no {}{}{}", pattern, kind,
         some.empty() ? "" : ": the last names are", some);
  }
  return chosen;
}

std::vector<Adapter> choose_adapters(const Tuning& tuning, const TrainOptions& options,
                                     int64_t rank) {
  std::vector<Candidate> candidates;
  for (const NamedMatrix& matrix : tuning.matrices) {
    const auto is_its = [&](const NamedWeight& w) { return w.is_new && w.name == matrix.name; };
    candidates.push_back(
        {&matrix.name, std::ranges::any_of(tuning.weights, is_its), matrix.is_head});
  }
  const std::vector<bool> chosen = match(options.train, candidates, "matrix of a product");
  const auto size = static_cast<double>(rank);
  std::vector<Adapter> adapters;
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (!chosen[i]) continue;
    const NamedMatrix& matrix = tuning.matrices[i];
    adapters.push_back({i, fresh_layer(rank, matrix.depth, mix(options.seed.value_or(0), i + 1)),
                        random_matrix(matrix.rows, rank, 0, 0),
                        options.lora_alpha.value_or(size) / size});
  }
  return adapters;
}

}  // namespace

void check_learning_rate(double rate) {
  expect_option(rate >= 0, "learning_rate", "0 or more", rate);
}

Course::Course(std::shared_ptr<const Source> model, const TrainOptions& given) : options(given) {
  check_training(options);
  const auto take = [&](std::shared_ptr<const Source> next) {
    tuning = next->tuning();
    source = std::move(next);
    if (!tuning) refuse("a model of the format '{}' cannot be trained", source->format);
  };
  take(std::move(model));
  if (source->outputs.empty()) fail("the model has no output");
  if (options.classes) {
    take(tuning->with_classes(*options.classes, [&](int64_t rows, int64_t depth) {
      return fresh_layer(rows, depth, mix(options.seed.value_or(0), 0));
    }));
  }
  if (options.lora) take(tuning->with_adapters(choose_adapters(*tuning, options, *options.lora)));

  std::vector<Candidate> candidates;
  for (const NamedWeight& w : tuning->weights) candidates.push_back({&w.name, w.is_literal, false});
  const std::vector<bool> chosen =
      match(std::span(options.train).first(options.lora ? 0 : options.train.size()), candidates,
            "float weight");
  for (size_t i = 0; i < chosen.size(); ++i) {
    const NamedWeight& w = tuning->weights[i];
    if (!chosen[i] && !w.is_new) continue;
    const auto& [dtype, shape] = w.constant.type();
    const Dims order = w.order.empty() ? iota(std::ssize(shape)) : w.order;
    trained.push_back({i, {working_type(dtype), permuted(shape, order)}, order});
    if (dtype == DType::f64) real = dtype;
  }
}

}  // namespace rabbet::tune
