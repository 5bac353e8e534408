#include "commands/samples.h"

#include <algorithm>
#include <filesystem>

#include "commands/batches.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

// A longer stack gives several rows to a sample, since each run has a cost of its own.
constexpr int64_t kMostSamplesInFile = 1000;

bool takes_texts([[maybe_unused]] const Model& model) {
#ifdef RABBET_HAS_LANGUAGE
  return is_language_model(model);
#else
  return false;
#endif
}

// A free first axis may also be time, or a picture's height, which must not be cut.
bool starts_with_batch(const TensorInfo& info) {
  const std::string name = lower_case(info.shape[0].name);
  if (name.find("batch") != name.npos || name == "n" || name == "b") return true;
  const auto is_free = [](const Dimension& axis) { return axis.extent < 0; };
  // tf2onnx numbers the axes that have no name.
  return (name.empty() || name.starts_with("unk__")) && info.shape.size() > 1 &&
         std::ranges::count_if(info.shape, is_free) == 1;
}

}  // namespace

Samples::Samples(const Model& model, const Arguments& arguments, Notes& notes)
    : model_(model), arguments_(arguments), notes_(notes), fixed_(input_files(model, arguments)) {
  const bool has_fixed = !fixed_.empty() || !arguments.texts.empty();
  if (has_fixed && (arguments.data.empty() || takes_texts(model)))
    throw UsageError("FILE and --text are inputs that all samples share: give samples with --data");
  for (const std::string& argument : arguments.data) {
    const InputFile file = parse_input_file(model, argument);
    std::error_code error;
    const bool is_folder = std::filesystem::is_directory(file.path, error);
    if (error) stop("cannot read {}: {}", file.path, error.message());
    if (!is_folder) {
      files_.push_back(file);
      continue;
    }
    for (const std::string& path : files_under(file.path, "")) files_.push_back({path, file.input});
  }
}

std::optional<QuantizeOptions::Sample> Samples::next() {
  origin_.clear();
  while (true) {
    if (auto sample = next_in_file()) return sample;
    inputs_ = {};
    if (opened_ == files_.size()) return std::nullopt;
    open(files_[opened_++]);
  }
}

void Samples::open(const InputFile& file) {
  if (takes_texts(model_)) {
    text_.emplace(file.path);
    return;
  }
  std::vector<InputFile> files{file};
  files.insert(files.end(), fixed_.begin(), fixed_.end());
  try {
    inputs_ = read_inputs(model_, files, arguments_, notes_);
  } catch (const Error& error) {
    stop("{}", naming(file.path, error.what()));
  }
  find_stacks(file.path);
}

void Samples::find_stacks(const std::string& path) {
  stacks_.clear();
  rows_ = 1;
  row_ = 0;
  for (const TensorInfo& info : model_.inputs()) {
    const auto given = inputs_.tensors.find(info.name);
    if (given == inputs_.tensors.end() || info.kind != Tensor::Kind::array) continue;
    const Shape& shape = given->second.shape();
    if (shape.empty() || shape[0] == 0) continue;
    const bool has_extra_axis = info.has_rank && shape.size() == info.shape.size() + 1;
    const int64_t extent = info.shape.empty() ? -1 : info.shape[0].extent;
    if (!has_extra_axis) {
      if (shape[0] == 1 || extent > 1 || (info.has_rank && shape.size() != info.shape.size()))
        continue;
      const bool has_rows = extent == 1 || arguments_.batch > 0 ||
                            inputs_.from_tables.contains(info.name) ||
                            (info.has_rank && starts_with_batch(info));
      if (!has_rows) continue;
    }
    if (!stacks_.empty() && shape[0] != rows_) {
      stop("{}: input '{}' stacks {} samples, but '{}' stacks {}", path, stacks_[0].name, rows_,
           info.name, shape[0]);
    }
    rows_ = shape[0];
    stacks_.push_back({info.name, has_extra_axis, !has_extra_axis && extent < 0});
  }
  const bool is_free = std::ranges::all_of(stacks_, &Stack::is_free);
  if (!is_free && arguments_.batch > 1)
    stop("{}: the model takes one of its rows at a time, not --batch {}", path, arguments_.batch);
  batch_ = arguments_.batch > 0 ? arguments_.batch
           : is_free            ? (rows_ - 1) / kMostSamplesInFile + 1
                                : 1;
  if (is_free && rows_ > 1 && arguments_.batch == 0)
    notes_.add("rows are taken as separate samples; --batch N keeps so many together");
}

std::optional<QuantizeOptions::Sample> Samples::next_in_file() {
  if (text_) return text_->next();
  if (row_ == rows_) return std::nullopt;
  const int64_t count = std::min(batch_, rows_ - row_);
  Tensors sample = inputs_.tensors;
  for (const Stack& stack : stacks_) {
    const Tensor rows = some_rows(inputs_.tensors.at(stack.name), row_, count);
    const Shape shape(rows.shape().begin() + (stack.has_extra_axis ? 1 : 0), rows.shape().end());
    sample[stack.name] = Tensor(rows.dtype(), shape, rows.data());
  }
  origin_ = files_[opened_ - 1].path;
  if (count < rows_) {
    origin_ += count == 1 ? fmt::format(", row {}", row_ + 1)
                          : fmt::format(", rows {} to {}", row_ + 1, row_ + count);
  }
  row_ += count;
  check_shapes(model_, sample, arguments_);
  return sample;
}

}  // namespace rabbet::cli
