#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "commands/batches.h"
#include "commands/commands.h"
#include "commands/inputs.h"
#include "commands/prediction.h"
#include "io/image_tensor.h"
#include "io/npy.h"
#include "io/progress.h"
#include "io/strings.h"
#include "io/table_output.h"
#include "io/tensor_numbers.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

namespace fs = std::filesystem;

struct Predictor {
  const Arguments& arguments;
  Model model;
  std::optional<LabelFile> labels;
  Notes notes;

  Prediction predict(std::span<const InputFile> files) {
    const Inputs given = read_inputs(model, files, arguments, notes);
    check_shapes(model, given.tensors, arguments);
    Prediction prediction{.outputs = run_in_batches(model, given, arguments.batch),
                          .rows = given.rows};
    if (labels)
      prediction.top = labels->best(prediction.outputs, model.outputs(), arguments.top, notes);
    return prediction;
  }
};

// The outputs that a table or a file of one tensor takes: those that --tensor names, or else all.
std::vector<size_t> candidates(const Predictor& predictor) {
  const std::vector<std::string>& named = predictor.arguments.options.extra_outputs;
  std::vector<size_t> positions;
  for (size_t i = 0; i < predictor.model.outputs().size(); ++i) {
    if (named.empty() ||
        std::count(named.begin(), named.end(), predictor.model.outputs()[i].name)) {
      positions.push_back(i);
    }
  }
  return positions;
}

std::string encode_table(const Prediction& prediction, Predictor& predictor, char separator) {
  std::vector<Tensor> outputs;
  std::vector<TensorInfo> infos;
  for (const size_t i : candidates(predictor)) {
    const Tensor& output = prediction.outputs[i];
    const TensorInfo& info = infos.emplace_back(predictor.model.outputs()[i]);
    // A table holds real numbers, in and out.
    outputs.push_back(
        info.quantization.scales.empty()
            ? output
            : from_numbers(to_numbers(output, info.quantization), DType::f32, output.shape()));
  }
  return write_table(outputs, infos, prediction.rows, separator, predictor.notes);
}

// The content of the output file, in the format that its name claims.
std::string encode(const Prediction& prediction, Predictor& predictor) {
  const std::string format = format_of(predictor.arguments.output);
  if (format == ".json" || format == ".jsonl")
    return with_prediction(Json::object(), prediction, predictor.model).line();
  if (format == ".csv" || format == ".tsv" || (format.empty() && prediction.rows))
    return encode_table(prediction, predictor, format == ".tsv" ? '\t' : ',');
  const std::vector<TensorInfo>& infos = predictor.model.outputs();
  const std::vector<size_t> chosen = candidates(predictor);
  if (format == ".npy") return encode_npy(prediction.outputs[chosen.at(0)]);
  if (!format.empty() && format != ".npz") {
    std::vector<std::string> shapes;
    for (const size_t i : chosen) {
      if (prediction.outputs[i].holds_numbers() && is_image_like(prediction.outputs[i].shape())) {
        return encode_image(
            image_output(prediction.outputs[i], infos[i],
                         predictor.arguments.preparation.channel_order, predictor.notes),
            format);
      }
      shapes.push_back(type_text(prediction.outputs[i]));
    }
    stop("a picture needs an output with a height, a width, and 1, 3 or 4 channels; found {}",
         joined(shapes));
  }
  NpzEntries archive;
  for (size_t i = 0; i < infos.size(); ++i)
    add_entries(archive, infos[i].name, prediction.outputs[i]);
  return encode_npz(archive);
}

// A bar on standard error for as long as this lives, if that is a terminal.
class Progress {
 public:
  Progress(size_t done, size_t total) {
    if (!isatty(STDERR_FILENO)) return;
    erase_.emplace(STDERR_FILENO, kEraseLine);
    fmt::print(stderr, "{}", bar_text(done, total));
  }
  ~Progress() {
    if (erase_) std::fputs(kEraseLine, stderr);
  }

 private:
  std::optional<LastWords> erase_;
};

// Runs once for each file in the folder that `folder`, one of `files`, names.
void run_folder(Predictor& predictor, std::span<const InputFile> files, InputFile& folder) {
  const Arguments& arguments = predictor.arguments;
  const std::string output = arguments.output.empty() ? kStandardOutput : arguments.output;
  const std::vector<std::string> paths = files_under(folder.path, output);
  check_output(output, paths);
  if (!has_format(output, ".jsonl .json .ndjson .txt .log"))
    stop("a folder of inputs gives JSON Lines, which do not belong in {}", output);
  Journal journal(output, arguments.json && arguments.output.empty());
  size_t failures = 0;
  for (size_t done = 0; done < paths.size(); ++done) {
    folder.path = paths[done];
    Json entry = Json::object({{"file", folder.path}});
    try {
      const Progress progress(done, paths.size());
      predictor.model.reset();
      entry = with_prediction(entry, predictor.predict(files), predictor.model);
    } catch (const std::exception& error) {
      entry.add("error", error.what());
      ++failures;
      complain(naming(folder.path, error.what()));
    }
    journal.add(entry.line());
  }
  journal.finish();
  predictor.notes.show();
  if (failures) stop("{} of {} files failed", failures, paths.size());
}

}  // namespace

void run(const Arguments& arguments) {
  Predictor predictor{arguments, Model(arguments.model, arguments.options)};
  if (!arguments.labels.empty()) predictor.labels.emplace(arguments.labels);
  check_output(arguments.output, files_read(predictor.model, arguments));
  std::vector<InputFile> files = input_files(predictor.model, arguments);
  for (InputFile& file : files) {
    std::error_code ignored;
    if (fs::is_directory(file.path, ignored)) return run_folder(predictor, files, file);
  }
  check_format(arguments.output, ".npz .npy .csv .tsv .json .jsonl .png .jpg .jpeg .bmp");
  if (const size_t count = candidates(predictor).size();
      format_of(arguments.output) == ".npy" && count != 1) {
    stop("an .npy file holds one array, but there are {} outputs: write an .npz file", count);
  }
  const Prediction prediction = predictor.predict(files);
  if (!arguments.output.empty()) write_file(arguments.output, encode(prediction, predictor));
  predictor.notes.show();
  if (arguments.json)
    return fmt::print("{}", with_prediction(Json::object(), prediction, predictor.model).line());
  if (!is_standard_output(arguments.output)) print_prediction(prediction, predictor.model);
}

}  // namespace rabbet::cli
