#include "commands/inputs.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "io/audio_tensor.h"
#include "io/image_tensor.h"
#include "io/npy.h"
#include "io/read.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

namespace fs = std::filesystem;

const TensorInfo* find_input(const Model& model, std::string_view name) {
  for (const auto* infos : {&model.inputs(), &model.optional_inputs()}) {
    for (const TensorInfo& info : *infos) {
      if (info.name == name) return &info;
    }
  }
  for (const Model::Signature& signature : model.signatures()) {
    for (const auto& [alias, position] : signature.inputs) {
      if (alias == name) return &model.inputs().at(position);
    }
  }
  return nullptr;
}

std::string input_names(const Model& model) {
  std::vector<std::string> names;
  for (const TensorInfo& info : model.inputs()) names.push_back("'" + info.name + "'");
  return names.empty() ? "none" : joined(names);
}

const TensorInfo& input_named(const Model& model, std::string_view name) {
  const TensorInfo* info = find_input(model, name);
  if (!info) stop("the model has no input '{}'; it has {}", name, input_names(model));
  return *info;
}

// The name of an axis may be a formula of others.
bool may_be_axis(const Model& model, std::string_view name) {
  for (const TensorInfo& info : model.inputs()) {
    for (const Dimension& axis : info.shape) {
      if (axis.name.find(name) != axis.name.npos) return true;
    }
  }
  return false;
}

// Both names and paths may hold "=".
InputFile parse_input_file(const Model& model, const std::string& argument) {
  for (size_t at = argument.find('='); at != argument.npos; at = argument.find('=', at + 1)) {
    if (const TensorInfo* info = find_input(model, argument.substr(0, at))) {
      return {argument.substr(at + 1), info};
    }
  }
  const size_t at = argument.find('=');
  std::error_code ignored;
  if (at == argument.npos || fs::exists(argument, ignored)) return {argument};
  return {argument.substr(at + 1), &input_named(model, argument.substr(0, at))};
}

bool holds_only_results(const std::string& path) {
  constexpr std::string_view kStart = R"({"file":)";
  std::string start(kStart.size(), '\0');
  const std::streamsize count = std::ifstream(path).read(start.data(), kStart.size()).gcount();
  return count == 0 ? fs::is_empty(path) : start == kStart;
}

class InputBinder {
 public:
  InputBinder(const Model& model, const Arguments& arguments, Notes& notes)
      : model_(model), arguments_(arguments), notes_(notes) {}

  Tensors inputs;

  void bind(const TensorInfo* named, std::string_view content) {
    const TensorInfo& info = named ? *named : next_input();
    if (inputs.contains(info.name)) stop("input '{}' is given twice", info.name);
    inputs[info.name] = decode(content, info);
  }

  void bind_archive(const TensorInfo* named, const NpzEntries& archive) {
    std::vector<std::string> keys;
    for (const auto& [key, npy] : archive) {
      keys.push_back("'" + key + "'");
      const TensorInfo* match = find_input(model_, key);
      if (named && (match == named || archive.size() == 1)) return bind(named, npy);
      // "arr_0" is NumPy's key for an array that was given no name.
      if (!named)
        bind(!match && key.starts_with("arr_") ? nullptr : &input_named(model_, key), npy);
    }
    if (named)
      stop("expected an array '{}', found {}", named->name, keys.empty() ? "none" : joined(keys));
  }

 private:
  const TensorInfo& next_input() const {
    for (const TensorInfo& info : model_.inputs()) {
      if (!inputs.contains(info.name)) return info;
    }
    stop("no input is left for this file; the model has {}", input_names(model_));
  }

  Shape target_shape(const TensorInfo& info) const {
    for (const auto& [name, shape] : arguments_.shapes) {
      if (find_input(model_, name) == &info) return shape;
    }
    Shape shape;
    for (size_t axis = 0; axis < info.shape.size(); ++axis) {
      const auto& [fixed, name] = info.shape[axis];
      const auto named = arguments_.shapes.find(name);
      const bool is_given = named != arguments_.shapes.end() && named->second.size() == 1;
      // Converters store 1 for an axis that they know nothing of.
      const int64_t stored = axis < info.stored_shape.size() ? info.stored_shape[axis] : 1;
      shape.push_back(fixed >= 0 ? fixed : is_given ? named->second[0] : stored > 1 ? stored : -1);
    }
    return shape;
  }

  Tensor decode(std::string_view content, const TensorInfo& info) const {
    if (content.starts_with(kNpyMagic)) return decode_npy(content, info.dtype);
    const MediaTarget to{info,
                         target_shape(info),
                         arguments_.preparation,
                         model_.metadata(),
                         notes_,
                         arguments_.options.limits.unpacked_bytes};
    if (is_image(content)) return image_input(content, to);
    if (is_sound(content)) return audio_input(content, to);
    stop("expected an .npy, .npz, PNG, JPEG, WebP, TIFF, BMP, WAV, FLAC or MP3 file, found {}",
         content.empty()                                  ? "an empty file"
         : content.starts_with("version https://git-lfs") ? "a Git LFS pointer: run `git lfs pull`"
                                                          : "other content");
  }

  const Model& model_;
  const Arguments& arguments_;
  Notes& notes_;
};

}  // namespace

std::vector<InputFile> input_files(const Model& model, const Arguments& arguments) {
  for (const auto& named : arguments.shapes) {
    // The library refuses such a name, and lists those that there are, before any file is read.
    if (!find_input(model, named.first) && !may_be_axis(model, named.first))
      model.fill_inputs({}, {named});
  }
  std::vector<InputFile> files;
  files.reserve(arguments.files.size());
  for (const std::string& argument : arguments.files)
    files.push_back(parse_input_file(model, argument));
  return files;
}

std::vector<std::string> files_read(const Model& model, const Arguments& arguments) {
  std::vector<std::string> paths = model.files();
  paths.push_back(arguments.labels);
  for (const InputFile& file : input_files(model, arguments)) paths.push_back(file.path);
  return paths;
}

std::vector<std::string> files_under(const std::string& folder, const std::string& output) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(ignored) && !entry->is_other(ignored) &&
               !(same_file(path, output) && holds_only_results(path))) {
      paths.push_back(path);
    }
  }
  if (paths.empty()) stop("{}: expected a folder of input files, found no file in it", folder);
  std::sort(paths.begin(), paths.end());
  return paths;
}

Tensors read_inputs(const Model& model, std::span<const InputFile> files,
                    const Arguments& arguments, Notes& notes) {
  std::vector<std::pair<InputFile, std::string>> contents;
  for (const InputFile& file : files) contents.emplace_back(file, read_file(file.path));
  std::stable_partition(contents.begin(), contents.end(), [](const auto& entry) {
    return entry.first.input || entry.second.starts_with(kZipMagic);
  });
  InputBinder binder(model, arguments, notes);
  for (const auto& [file, content] : contents) {
    try {
      if (content.starts_with(kZipMagic)) {
        binder.bind_archive(file.input,
                            decode_npz(content, arguments.options.limits.unpacked_bytes));
      } else {
        binder.bind(file.input, content);
      }
    } catch (const Error& error) {
      stop("{}: {}", file.path, error.what());
    }
  }
  return std::move(binder.inputs);
}

Tensors filled_inputs(const Model& model, const Arguments& arguments, Notes& notes) {
  const Tensors given = read_inputs(model, input_files(model, arguments), arguments, notes);
  return model.fill_inputs(given, arguments.shapes);
}

}  // namespace rabbet::cli
