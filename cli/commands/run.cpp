#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "commands/inputs.h"
#include "commands/report.h"
#include "io/labels.h"
#include "io/npy.h"
#include "io/tensor_numbers.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

namespace fs = std::filesystem;

struct Result {
  std::vector<Tensor> outputs;  // In the model's order.
  std::vector<Answer> answers;  // Empty without labels.
};

struct Job {
  const Arguments& arguments;
  Model model;
  std::optional<Labels> labels;
  Notes notes;

  Result run(std::span<const InputFile> files) {
    const Tensors outputs = model.run(read_inputs(model, files, arguments, notes));
    Result result;
    for (const TensorInfo& info : model.outputs()) result.outputs.push_back(outputs.at(info.name));
    if (labels)
      result.answers = labels->best(result.outputs, model.outputs(), arguments.top, notes);
    return result;
  }
};

// Lists inside lists, one level an axis.
Json nested(const Tensor& tensor) {
  const std::vector<double> numbers = to_numbers(tensor);
  std::vector<Json> level(numbers.begin(), numbers.end());
  for (size_t i = 0; i < level.size() && !is_float(tensor.dtype()); ++i) {
    level[i] = tensor.dtype() == DType::boolean ? Json(numbers[i] != 0)
               : tensor.dtype() == DType::i64   ? Json(tensor.as<int64_t>()[i])
               : tensor.dtype() == DType::u64   ? Json(tensor.as<uint64_t>()[i])
                                                : Json(static_cast<int64_t>(numbers[i]));
  }
  for (auto axis = tensor.shape().end(); axis-- != tensor.shape().begin();) {
    std::vector<Json> lists(
        std::accumulate(tensor.shape().begin(), axis, int64_t{1}, std::multiplies()),
        Json::array());
    for (size_t i = 0; i < level.size(); ++i) lists[i / *axis].push_back(std::move(level[i]));
    level = std::move(lists);
  }
  return std::move(level.front());
}

Json to_json(const Result& result, const Model& model) {
  Json value = Json::object();
  for (const auto& [index, label, score] : result.answers) {
    value["top"].push_back({{"label", label}, {"index", index}, {"score", score}});
  }
  for (size_t i = 0; i < result.outputs.size() && result.answers.empty(); ++i) {
    value["outputs"][model.outputs()[i].name] = nested(result.outputs[i]);
  }
  return value;
}

std::string summary(const Tensor& tensor) {
  constexpr size_t kMostShown = 10;
  if (!is_readable(tensor.dtype())) return "";
  const std::vector<double> numbers = to_numbers(tensor);
  const auto text = [&](double x) {
    return fmt::format("{:.{}g}", x, is_float(tensor.dtype()) ? 6 : 19);
  };
  if (numbers.size() <= kMostShown) {
    std::vector<std::string> items(numbers.size());
    std::transform(numbers.begin(), numbers.end(), items.begin(), text);
    return joined(items, " ");
  }
  const auto most = std::max_element(numbers.begin(), numbers.end());
  return fmt::format("least {}, mean {:.6g}, most {} at {}",
                     text(*std::min_element(numbers.begin(), numbers.end())),
                     std::accumulate(numbers.begin(), numbers.end(), 0.0) / numbers.size(),
                     text(*most), most - numbers.begin());
}

void print(const Result& result, const Model& model) {
  for (const auto& [index, label, score] : result.answers) {
    fmt::print("{:6.2f}%  {}\n", 100 * score,
               label.empty() ? fmt::format("class {}", index) : printable(label));
  }
  for (size_t i = 0; i < result.outputs.size() && result.answers.empty(); ++i) {
    const Tensor& tensor = result.outputs[i];
    fmt::print("{}  {} {}  {}\n", printable(model.outputs()[i].name), name_of(tensor.dtype()),
               shape_text(tensor.shape()), summary(tensor));
  }
}

// The outputs that a file of one tensor chooses from: those that --tensor names, or else all.
std::vector<size_t> candidates(const Job& job) {
  const std::vector<std::string>& named = job.arguments.options.extra_outputs;
  std::vector<size_t> positions;
  for (size_t i = 0; i < job.model.outputs().size(); ++i) {
    if (named.empty() || std::count(named.begin(), named.end(), job.model.outputs()[i].name)) {
      positions.push_back(i);
    }
  }
  return positions;
}

// The content of the output file, in the format that its name claims.
std::string encode(const Result& result, Job& job) {
  const std::string format = format_of(job.arguments.output);
  if (format == ".json" || format == ".jsonl") return json_line(to_json(result, job.model));
  const std::vector<TensorInfo>& infos = job.model.outputs();
  const std::vector<size_t> chosen = candidates(job);
  if (format == ".npy") return encode_npy(result.outputs[chosen.at(0)]);
  if (!format.empty() && format != ".npz") {
    std::vector<std::string> shapes;
    for (const size_t i : chosen) {
      if (is_image_like(result.outputs[i].shape())) {
        return encode_image(image_output(result.outputs[i], infos[i],
                                         job.arguments.preparation.channel_order, job.notes),
                            format);
      }
      shapes.push_back(shape_text(result.outputs[i].shape()));
    }
    stop("a picture needs an output with a height, a width, and 1, 3 or 4 channels; found {}",
         joined(shapes));
  }
  Archive archive;
  for (size_t i = 0; i < infos.size(); ++i)
    archive.emplace_back(infos[i].name, encode_npy(result.outputs[i]));
  return encode_npz(archive);
}

// A bar on standard error for as long as this lives, if that is a terminal.
class Progress {
 public:
  Progress(size_t done, size_t total) {
    constexpr size_t kWidth = 40;
    if (!isatty(STDERR_FILENO)) return;
    erase_.emplace(STDERR_FILENO, kErase);
    fmt::print(stderr, "[{:<{}}] {}/{}", std::string(kWidth * done / total, '#'), kWidth, done,
               total);
  }
  ~Progress() {
    if (erase_) std::fputs(kErase, stderr);
  }

 private:
  static constexpr const char* kErase = "\r\x1b[K";
  std::optional<LastWords> erase_;
};

// Runs once for each file in the folder that `folder`, one of `files`, names.
void run_folder(Job& job, std::span<const InputFile> files, InputFile& folder) {
  const Arguments& arguments = job.arguments;
  const std::string output = arguments.output.empty() ? kStandardOutput : arguments.output;
  const std::vector<std::string> paths = files_under(folder.path, output);
  check_output(output, paths);
  if (!has_format(output, ".jsonl .json .ndjson .txt .log"))
    stop("a folder of inputs gives JSON Lines, which do not belong in {}", output);
  Journal journal(output, arguments.json && arguments.output.empty());
  size_t failures = 0;
  for (size_t done = 0; done < paths.size(); ++done) {
    Json line = {{"file", folder.path = paths[done]}};
    try {
      const Progress progress(done, paths.size());
      job.model.reset();
      line.update(to_json(job.run(files), job.model));
    } catch (const std::exception& error) {
      line["error"] = error.what();
      ++failures;
      const std::string message = error.what();
      complain(message.find(folder.path) == message.npos ? folder.path + ": " + message : message);
    }
    journal.add(json_line(line));
  }
  journal.finish();
  job.notes.show();
  if (failures) stop("{} of {} files failed", failures, paths.size());
}

}  // namespace

void run(const Arguments& arguments) {
  Job job{arguments, Model(arguments.model, arguments.options)};
  if (!arguments.labels.empty()) job.labels.emplace(arguments.labels);
  check_output(arguments.output, files_read(job.model, arguments));
  std::vector<InputFile> files = input_files(job.model, arguments);
  for (InputFile& file : files) {
    std::error_code ignored;
    if (fs::is_directory(file.path, ignored)) return run_folder(job, files, file);
  }
  check_format(arguments.output, ".npz .npy .json .jsonl .png .jpg .jpeg .bmp");
  if (const size_t count = candidates(job).size();
      format_of(arguments.output) == ".npy" && count != 1) {
    stop("an .npy file holds one array, but there are {} outputs: write an .npz file", count);
  }
  const Result result = job.run(files);
  if (!arguments.output.empty()) write_file(arguments.output, encode(result, job));
  job.notes.show();
  if (arguments.json) return fmt::print("{}", json_line(to_json(result, job.model)));
  if (!is_standard_output(arguments.output)) print(result, job.model);
}

}  // namespace rabbet::cli
