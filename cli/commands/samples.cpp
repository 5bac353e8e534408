#include "commands/samples.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "commands/batches.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

// A longer stack gives several rows to a sample, since each run has a cost of its own.
constexpr int64_t kMostSamplesInFile = 1000;

// A free first axis may also be time, or a picture's height, which must not be cut.
bool starts_with_batch(const TensorInfo& info) {
  const std::string name = lower_case(info.shape[0].name);
  if (name.find("batch") != name.npos || name == "n" || name == "b") return true;
  const auto is_free = [](const Dimension& axis) { return axis.extent < 0; };
  // tf2onnx numbers the axes that have no name.
  return (name.empty() || name.starts_with("unk__")) && info.shape.size() > 1 &&
         std::ranges::count_if(info.shape, is_free) == 1;
}

// Whether the rows of an array of the input's rank are samples, with nobody saying so.
bool has_rows_as_samples(const TensorInfo& info) {
  return !info.shape.empty() && (info.shape[0].extent == 1 || starts_with_batch(info));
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
  std::optional<QuantizeOptions::Sample> sample;
  try {
    if (!opened_.empty()) sample = next_in_file();
    while (!sample && opened_.size() < files_.size()) {
      open(files_[opened_.size()]);
      sample = next_in_file();
    }
  } catch (const Error& error) {
    stop("{}", naming(files_[opened_.size() - 1].path, error.what()));
  }
  if (sample) ++given_;
  if (!sample) inputs_ = {};
  return sample;
}

void Samples::open(const InputFile& file) {
  opened_.push_back({given_});
  if (takes_texts(model_)) {
    text_.emplace(file.path);
    return;
  }
  std::vector<InputFile> files{file};
  files.insert(files.end(), fixed_.begin(), fixed_.end());
  inputs_ = {};  // Before the next takes its memory.
  inputs_ = read_inputs(model_, files, arguments_, notes_);
  const auto is_empty = [](const auto& named) {
    return named.second.kind() == Tensor::Kind::array && named.second && named.second.size() == 0;
  };
  if (inputs_.rows == 0 || std::ranges::all_of(inputs_.tensors, is_empty))
    stop("expected samples, found no values");
  find_stacks(opened_.back());
}

void Samples::find_stacks(Opened& file) {
  stacks_.clear();
  for (const TensorInfo& info : model_.inputs()) {
    const auto given = inputs_.tensors.find(info.name);
    if (given == inputs_.tensors.end() || info.kind != Tensor::Kind::array) continue;
    const Shape& shape = given->second.shape();
    if (shape.empty() || shape[0] == 0) continue;
    const bool has_extra_axis = info.has_rank && shape.size() == info.shape.size() + 1;
    const int64_t extent = info.shape.empty() ? -1 : info.shape[0].extent;
    const bool may_be_cut =
        shape[0] > 1 && extent <= 1 && (!info.has_rank || shape.size() == info.shape.size());
    const bool has_rows = arguments_.batch > 0 || inputs_.from_tables.contains(info.name) ||
                          has_rows_as_samples(info);
    if (!has_extra_axis && !(may_be_cut && has_rows)) continue;
    if (!stacks_.empty() && shape[0] != file.rows) {
      stop("input '{}' stacks {} samples, but '{}' stacks {}", stacks_[0].name, file.rows,
           info.name, shape[0]);
    }
    file.rows = shape[0];
    stacks_.push_back({info.name, has_extra_axis, !has_extra_axis && extent < 0});
  }
  if (!std::ranges::all_of(stacks_, &Stack::is_free)) {
    if (arguments_.batch > 1)
      stop("the model takes one of its rows at a time, not --batch {}", arguments_.batch);
  } else if (arguments_.batch > 0) {
    file.batch = arguments_.batch;
  } else if (file.rows > 1) {
    file.batch = (file.rows - 1) / kMostSamplesInFile + 1;
    notes_.add("rows are taken as separate samples; --batch N keeps so many together");
  }
}

std::optional<QuantizeOptions::Sample> Samples::next_in_file() {
  if (text_) return text_->next();
  const auto [samples_before, rows, batch] = opened_.back();
  const int64_t first = (given_ - samples_before) * batch;
  if (first >= rows) return std::nullopt;
  Tensors sample = inputs_.tensors;
  for (const Stack& stack : stacks_) {
    const Tensor part =
        some_rows(inputs_.tensors.at(stack.name), first, std::min(batch, rows - first));
    const Shape shape(part.shape().begin() + (stack.has_extra_axis ? 1 : 0), part.shape().end());
    sample[stack.name] = Tensor(part.dtype(), shape, part.data());
  }
  check_shapes(model_, sample, arguments_);
  return sample;
}

std::string Samples::with_origin(std::string_view message) const {
  std::string_view rest = message;
  int64_t number = 0;
  if (skip(rest, "sample "))
    rest = {std::from_chars(rest.begin(), rest.end(), number).ptr, rest.end()};
  if (!skip(rest, " of the data") || number < 1 || number > given_) return std::string(message);
  size_t file = opened_.size() - 1;
  while (opened_[file].samples_before >= number) --file;
  const auto [samples_before, rows, batch] = opened_[file];
  const int64_t first = (number - samples_before - 1) * batch + 1;
  const std::string place =
      batch >= rows ? ""
      : batch == 1  ? fmt::format(", row {}", first)
                    : fmt::format(", rows {} to {}", first, std::min(first + batch - 1, rows));
  return fmt::format("{}{}{}", files_[file].path, place, rest);
}

}  // namespace rabbet::cli
