#include "commands/inputs.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "io/audio_tensor.h"
#include "io/image_tensor.h"
#include "io/json_input.h"
#include "io/npy.h"
#include "io/read.h"
#include "io/strings.h"
#include "io/table_input.h"
#include "io/table_layout.h"
#include "io/text_input.h"

namespace rabbet::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLfsPointer = "version https://git-lfs";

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

// What follows "NAME=", and that input; or else all of the argument. Both parts may hold "=".
std::pair<std::string, const TensorInfo*> split_name(const Model& model,
                                                     const std::string& argument) {
  for (size_t at = argument.find('='); at != argument.npos; at = argument.find('=', at + 1)) {
    if (const TensorInfo* info = find_input(model, argument.substr(0, at))) {
      return {argument.substr(at + 1), info};
    }
  }
  return {argument, nullptr};
}

// The values of a repeated option, by their input's name, which a model of one input does not need.
std::map<std::string, std::vector<std::string>> by_input(const Model& model,
                                                         std::string_view option,
                                                         std::span<const std::string> arguments) {
  std::map<std::string, std::vector<std::string>> values;
  for (const std::string& argument : arguments) {
    const auto [value, named] = split_name(model, argument);
    if (!named && model.inputs().size() != 1) {
      stop("{} {}: expected NAME= first; the model has {}", option, excerpt(argument),
           input_names(model));
    }
    values[named ? named->name : model.inputs()[0].name].push_back(value);
  }
  return values;
}

bool holds_only_results(const std::string& path) {
  constexpr std::string_view kStart = R"({"file":)";
  std::string start(kStart.size(), '\0');
  const std::streamsize count = std::ifstream(path).read(start.data(), kStart.size()).gcount();
  return count == 0 ? fs::is_empty(path) : start == kStart;
}

enum class Content { array_or_media, archive, json, table, text, unknown };

// Kinds of text differ only by their suffix. It counts first, since a header may start with "PK".
Content content_of(const std::string& path, std::string_view bytes) {
  const std::string suffix = lower_case(fs::path(path).extension().string());
  const bool is_array = bytes.starts_with(kNpyMagic), is_archive = bytes.starts_with(kZipMagic);
  if (bytes.empty() || bytes.starts_with(kLfsPointer) || is_array) return Content::array_or_media;
  const bool is_text = may_be_text(bytes);
  if (is_text && suffix == ".json") return Content::json;
  if (is_text && suffix == ".txt") return Content::text;
  if (is_text && (suffix == ".csv" || suffix == ".tsv")) return Content::table;
  if (is_archive) return Content::archive;
  if (is_image(bytes) || is_sound(bytes)) return Content::array_or_media;
  if (suffix == ".csv" || suffix == ".tsv") return Content::table;  // To be told its encoding.
  return is_text ? Content::unknown : Content::array_or_media;
}

template <class Work>
void blaming(const std::string& path, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    stop("{}: {}", path, error.what());
  }
}

class InputBinder {
 public:
  InputBinder(const Model& model, const Arguments& arguments, Notes& notes)
      : model_(model), arguments_(arguments), notes_(notes) {}

  Inputs inputs;

  void bind_texts() {
    for (auto& [name, texts] : by_input(model_, "--text", arguments_.texts)) {
      const TensorInfo& info = input_named(model_, name);
      set(info, strings_input(std::move(texts), info));
    }
  }

  void bind_file(const InputFile& file, Content content, std::string_view bytes) {
    if (content == Content::text || content == Content::unknown) {
      std::vector<TensorInfo> left;
      blaming(file.path, [&] { left = inputs_for(file.input); });
      // Spreadsheets save tables as .txt too, and a pipe has no suffix.
      const bool is_plain = content == Content::text && left.size() == 1 && takes_strings(left[0]);
      content = is_plain && arguments_.columns.empty()  ? Content::text
                : std::ranges::all_of(left, is_tabular) ? Content::table
                                                        : Content::array_or_media;
    }
    const bool is_binary = content == Content::archive || content == Content::array_or_media;
    const std::string text = is_binary ? "" : decode_text(file.path, bytes);
    if (content == Content::table) return bind_table(file, text);
    blaming(file.path, [&] {
      if (content == Content::array_or_media) return bind(file.input, bytes);
      if (content == Content::json) return bind_json(file.input, parse_json_input(text));
      if (content == Content::archive)
        return bind_archive(file.input,
                            decode_npz(bytes, arguments_.options.limits.unpacked_bytes));
      const TensorInfo& info = file.input ? *file.input : next_input();
      set(info, text_input(text, info, notes_));
    });
  }

 private:
  void set(const TensorInfo& info, Tensor tensor) {
    if (!inputs.tensors.try_emplace(info.name, std::move(tensor)).second)
      stop("input '{}' is given twice", info.name);
  }

  void bind(const TensorInfo* named, std::string_view content) {
    const TensorInfo& info = named ? *named : next_input();
    set(info, decode(content, info));
  }

  void bind_table(const InputFile& file, std::string_view text) {
    std::vector<TensorInfo> infos;
    blaming(file.path, [&] { infos = inputs_for(file.input); });
    TableOptions options = arguments_.table;
    options.columns = by_input(model_, "--column", arguments_.columns);
    const Table table = read_table(file.path, text, infos, options, notes_);
    if (inputs.rows && inputs.rows != table.rows)
      stop("{}: expected {} row(s), as in the other table, found {}", file.path, *inputs.rows,
           table.rows);
    inputs.rows = table.rows;
    for (size_t i = 0; i < infos.size(); ++i) {
      set(infos[i], table.tensors[i]);
      inputs.from_tables.insert(infos[i].name);
    }
  }

  // An object holds inputs by name, unless it is the map that comes next.
  void bind_json(const TensorInfo* named, const nlohmann::json& value) {
    const auto is_structured = [](const nlohmann::json& member) { return member.is_structured(); };
    if (named || !value.is_object() ||
        (std::none_of(value.begin(), value.end(), is_structured) &&
         next_input().kind == Tensor::Kind::map)) {
      const TensorInfo& info = named ? *named : next_input();
      return set(info, json_input(value, info));
    }
    for (const auto& [name, member] : value.items()) {
      const TensorInfo& info = input_named(model_, name);
      set(info, json_input(member, info));
    }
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

  const TensorInfo& next_input() const {
    for (const TensorInfo& info : model_.inputs()) {
      if (!inputs.tensors.contains(info.name)) return info;
    }
    stop("no input is left for this file; the model has {}", input_names(model_));
  }

  // The one that is named, or else all that are left.
  std::vector<TensorInfo> inputs_for(const TensorInfo* named) const {
    std::vector<TensorInfo> infos{named ? *named : next_input()};
    for (const TensorInfo& info : model_.inputs()) {
      if (!named && info.name != infos[0].name && !inputs.tensors.contains(info.name))
        infos.push_back(info);
    }
    return infos;
  }

  Tensor decode(std::string_view content, const TensorInfo& info) const {
    if (content.starts_with(kNpyMagic)) return decode_npy(content, info.dtype);
    const MediaTarget to = media_target(model_, info, arguments_, notes_);
    const bool takes_numbers = info.kind == Tensor::Kind::array && !takes_strings(info);
    if (takes_numbers && is_image(content)) return image_input(content, to);
    if (takes_numbers && is_sound(content)) return audio_input(content, to);
    stop("expected {} file for input '{}', found {}",
         takes_numbers ? "an .npy, .npz, .csv, .json, PNG, JPEG, WebP, TIFF, BMP, WAV, FLAC or MP3"
         : takes_strings(info) ? "a .txt, .csv, .json, .npy or .npz"
                               : "a .json",
         info.name,
         content.empty()                    ? "an empty file"
         : content.starts_with(kLfsPointer) ? "a Git LFS pointer: run `git lfs pull`"
                                            : "other content");
  }

  const Model& model_;
  const Arguments& arguments_;
  Notes& notes_;
};

}  // namespace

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

bool takes_texts([[maybe_unused]] const Model& model) {
#ifdef RABBET_HAS_LANGUAGE
  return is_language_model(model);
#else
  return false;
#endif
}

Shape target_shape(const Model& model, const TensorInfo& info, const Shapes& shapes) {
  for (const auto& [name, shape] : shapes) {
    if (find_input(model, name) == &info) return shape;
  }
  Shape shape;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    const auto& [fixed, name] = info.shape[axis];
    const auto named = shapes.find(name);
    const bool is_given = named != shapes.end() && named->second.size() == 1;
    // Converters store 1 for an axis that they know nothing of.
    const int64_t stored = axis < info.stored_shape.size() ? info.stored_shape[axis] : 1;
    shape.push_back(fixed >= 0 ? fixed : is_given ? named->second[0] : stored > 1 ? stored : -1);
  }
  return shape;
}

MediaTarget media_target(const Model& model, const TensorInfo& info, const Arguments& arguments,
                         Notes& notes) {
  return {
      info,  target_shape(model, info, arguments.shapes), arguments.preparation, model.metadata(),
      notes, arguments.options.limits.unpacked_bytes};
}

InputFile parse_input_file(const Model& model, const std::string& argument) {
  if (const auto [path, input] = split_name(model, argument); input) return {path, input};
  const size_t at = argument.find('=');
  std::error_code ignored;
  if (at == argument.npos || fs::exists(argument, ignored)) return {argument};
  return {argument.substr(at + 1), &input_named(model, argument.substr(0, at))};
}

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

Inputs read_inputs(const Model& model, std::span<const InputFile> files, const Arguments& arguments,
                   Notes& notes) {
  struct Loaded {
    InputFile file;
    Content content;
    std::string bytes;
  };
  std::vector<Loaded> loaded;
  for (const InputFile& file : files) {
    std::string bytes = read_file(file.path);
    const Content content = content_of(file.path, bytes);
    loaded.push_back({file, content, std::move(bytes)});
  }
  std::stable_partition(loaded.begin(), loaded.end(), [](const Loaded& entry) {
    return entry.file.input || entry.content == Content::archive;
  });
  InputBinder binder(model, arguments, notes);
  binder.bind_texts();
  for (const auto& [file, content, bytes] : loaded) binder.bind_file(file, content, bytes);
  if (!arguments.columns.empty() && !binder.inputs.rows) stop("--column needs a table to read");
  return std::move(binder.inputs);
}

void check_shapes(const Model& model, const Tensors& inputs, const Arguments& arguments) {
  const bool is_complete = std::ranges::all_of(
      model.inputs(), [&](const TensorInfo& info) { return inputs.contains(info.name); });
  // Nothing is left to make up, so this only checks.
  if (is_complete && !arguments.shapes.empty()) model.fill_inputs(inputs, arguments.shapes);
}

Tensors filled_inputs(const Model& model, const Arguments& arguments, Notes& notes) {
  const Inputs given = read_inputs(model, input_files(model, arguments), arguments, notes);
  for (const TensorInfo& input : model.inputs()) {
    if (input.dtype != DType::string || given.tensors.contains(input.name)) continue;
    // At once, since a model may reject it.
    notes.add(
        fmt::format("input {} is given no file, so its text is made up", excerpt(input.name)));
    notes.show();
  }
  return model.fill_inputs(given.tensors, arguments.shapes);
}

}  // namespace rabbet::cli
