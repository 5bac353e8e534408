// A folder with a subfolder for each class.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "commands/dataset.h"
#include "io/progress.h"
#include "io/read.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

namespace fs = std::filesystem;

// What file managers and archivers leave behind.
bool is_litter(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.starts_with('.') || name == "thumbs.db" || name == "desktop.ini" ||
         name == "__macosx" || name == "icon\r";
}

std::vector<std::string> subfolders(const std::string& folder, Notes& notes) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_litter(entry.path())) continue;
    const std::string name = entry.path().filename();
    if (!entry.is_directory()) {
      notes.add(fmt::format("{}: the files beside the classes' folders are left out", folder));
    } else if (first_line_not_utf8(name)) {
      stop("{}: the name of a class must be UTF-8", entry.path().string());
    } else {
      names.push_back(name);
    }
  }
  if (names.empty()) stop("{}: expected a subfolder for each class, found none", folder);
  std::sort(names.begin(), names.end());
  return names;
}

// Whether a "class" is rather the training part of data that comes split.
bool is_training_part(const fs::path& folder) {
  const std::string name = lower_case(folder.filename().string());
  const auto is_class = [](const auto& entry) { return entry.is_directory() && !is_litter(entry); };
  return (name == "train" || name == "training") &&
         std::ranges::count_if(fs::directory_iterator(folder), is_class) > 1;
}

void list_classes(const std::string& root, Dataset& data, Notes& notes) {
  data.class_names = subfolders(root, notes);
  for (size_t label = 0; label < data.class_names.size(); ++label) {
    const std::string folder = fs::path(root) / data.class_names[label];
    if (is_training_part(folder))
      stop("{} holds classes itself: give that folder as the data", folder);
    std::vector<std::string> files = files_under(folder, "");
    std::erase_if(files, is_litter);
    if (files.empty()) stop("{}: expected the examples of a class, found no file in it", folder);
    data.files.insert(data.files.end(), files.begin(), files.end());
    data.labels.resize(data.files.size(), static_cast<int64_t>(label));
  }
  data.size = std::ssize(data.files);
}

Tensors read_example(const Model& model, const std::string& path, const Arguments& arguments,
                     Notes& notes) {
  try {
    const InputFile file{path};
    Tensors inputs = read_inputs(model, {&file, 1}, arguments, notes).tensors;
    for (const TensorInfo& input : model.inputs()) {
      if (!inputs.contains(input.name)) stop("expected input '{}' too", input.name);
    }
    for (auto& [name, tensor] : inputs) {
      const TensorInfo& input = *find_input(model, name);
      if (!input.has_rank || !input.shape.empty()) tensor = fitted(tensor, input);
    }
    return inputs;
  } catch (const Error& error) {
    stop("{}", naming(path, error.what()));
  }
}

void check_files(const Dataset& data) {
  Meter meter;
  const Tensors first = data.read(0).inputs;
  for (int64_t index = 1; index < data.size; ++index) {
    meter.show("checking the files", index, data.size);
    for (const auto& [name, tensor] : data.read(index).inputs) {
      const Shape expected = first.contains(name) ? first.at(name).shape() : Shape();
      if (tensor.shape() == expected) continue;
      stop("{} gives {}, but {} gives {}: a batch needs one size, such as --shape {}={}",
           data.files[index], shape_text(tensor.shape()), data.files[0], shape_text(expected), name,
           fmt::format("{}", fmt::join(expected, "x")));
    }
  }
}

}  // namespace

Dataset folder_dataset(const Model& model, const Arguments& arguments, Notes& notes) {
  Dataset data;
  list_classes(arguments.dataset, data, notes);
  const auto inputs_of = [&model, &notes, files = data.files,
                          one = for_one_example(model, arguments)](int64_t index) {
    return read_example(model, files[index], one, notes);
  };
  data.read = [&](int64_t index) { return Examples{inputs_of(index)}; };
  const Shape output = output_shape(model, arguments, data);
  data.classes = classes_for_names(arguments, data, output);
  check_files(data);
  data.read = [inputs_of, output, labels = data.labels](int64_t index) {
    return Examples{inputs_of(index), label_tensor(labels[index], output)};
  };
  return data;
}

}  // namespace rabbet::cli
