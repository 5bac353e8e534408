#include "formats/decoder/peft.h"

#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/decoder/lower.h"
#include "formats/decoder/peft_config.h"
#include "formats/safetensors/tensors.h"

namespace rabbet::decoder {
namespace {

constexpr const char* kAdapterTensorsName = "adapter_model.safetensors";
constexpr std::string_view kWrapper = "base_model.model.";  // In front of each module's name.

using Adapters = std::vector<LowRank>;

// One adapter for the rows of all. Each part keeps a share of the rank to itself.
LowRank joined(const Adapters& parts, const Dims& rows) {
  Builder builder;
  ValueList downs, ups;
  int64_t before = 0, after = 0;
  for (const int64_t count : rows) after += count;
  for (size_t i = 0; i < parts.size(); before += rows[i++]) {
    after -= rows[i];
    if (!parts[i]) continue;
    downs.push_back(as_floats(builder, parts[i].down));
    ups.push_back(pad(as_floats(builder, parts[i].up) * parts[i].scale, {before, 0}, {after, 0}));
  }
  if (downs.empty()) return {};
  return {concat(downs, 0).constant(), concat(ups, 1).constant()};
}

// The same products, from `count` adapters: one for each entry of `rows`, or one for all.
Adapters regrouped(const Adapters& given, size_t count, const Dims& rows) {
  if (given.size() == count) return given;
  if (count == 1) return {joined(given, rows)};
  Builder builder;
  Adapters parts(count, given[0]);
  int64_t first = 0;
  for (size_t i = 0; given[0] && i < count; first += rows[i++])
    parts[i].up = slice(builder.constant(given[0].up), 0, first, rows[i]).constant();
  return parts;
}

// The adapters of a group's own matrices, with their rows put in the other order.
void reorder(Adapters& adapters, const LinearGroup& group, const Settings& settings, RowOrder to) {
  Builder builder;
  int64_t paired = group.paired;
  for (size_t i = 0; i < adapters.size(); ++i) {
    const int64_t own = std::min(paired, group.own[i].weight.shape[0]);
    Constant& up = adapters[i].up;
    if (up) up = in_order(to, settings, builder.constant(up), own).constant();
    paired -= own;
  }
}

std::string whole_name(std::string_view root, const LinearGroup& group, const LinearName& linear) {
  if (group.layer < 0) return std::string(linear.name);
  return fmt::format("{}layers.{}.{}", root, group.layer, linear.name);
}

class AdapterReader {
 public:
  AdapterReader(const ModelFolder& folder, bool copy_files) {
    for (const char* name : {kAdapterConfigName, kAdapterTensorsName}) {
      if (!folder.has(name)) fail(Error::Kind::file, "expected a folder that has {}", name);
    }
    config_ = folder.config(kAdapterConfigName);
    expect_plain_lora(config_);
    const auto file = File::open(folder.path_of(kAdapterTensorsName), copy_files);
    credit_file(file->bytes().size());
    left_ = safetensors::read_tensors(file);
    if (left_.tensors.empty()) fail("{} holds no tensors", kAdapterTensorsName);
  }

  void apply(Decoder& decoder) {
    for (const LinearGroup& group : linear_groups(decoder.settings, decoder.weights)) {
      Adapters given;
      for (const LinearName& linear : group.names) given.push_back(take(group, linear));
      Adapters own = regrouped(given, group.own.size(), group.rows);
      reorder(own, group, decoder.settings, RowOrder::neighbours);
      for (size_t i = 0; i < own.size(); ++i) group.own[i].adapter = own[i];
    }
    // PEFT saves a head that has an adapter, in case it has been changed.
    const auto head = left_.tensors.find(fmt::format("{}lm_head.base_layer.weight", kWrapper));
    if (head != left_.tensors.end() && are_twins(head->second, decoder.weights.head.weight))
      left_.tensors.erase(head);
    if (!left_.tensors.empty()) {
      refuse("tensor '{}' is no part of an adapter on a linear layer of this model",
             left_.tensors.begin()->first);
    }
    decoder.stored.files.push_back(left_.files[0]);
  }

 private:
  // Empty if there is none, under any name that the module may have.
  LowRank take(const LinearGroup& group, const LinearName& linear) {
    for (const Nesting& nesting : kNestings) {
      const std::string module = whole_name(nesting.decoder, group, linear);
      const std::string wrapped = std::string(kWrapper) + module;
      const std::string down = wrapped + LowRank::kDownName, up = wrapped + LowRank::kUpName;
      if (!left_.tensors.contains(down) && !left_.tensors.contains(up)) continue;
      const auto [rank, scale] = lora_size(config_, module);
      return {take_tensor(left_.tensors, down, {rank, group.own[0].weight.shape[1]}).data,
              take_tensor(left_.tensors, up, {linear.rows, rank}).data, scale};
    }
    return {};
  }

  Config config_;
  NamedTensors left_;
};

}  // namespace

void read_adapter(Decoder& decoder, const std::string& path, bool copy_files) try {
  AdapterReader({path}, copy_files).apply(decoder);
} catch (const Error& error) {
  fail(error.kind(), "the adapter '{}': {}", path, error.what());
}

void write_adapter(Decoder& decoder, const std::string& path) {
  // The parts for pictures have modules of the same kinds, so those get their whole names.
  const bool sees = decoder.weights.is_nested;
  std::vector<AdaptedModule> modules;
  std::map<std::string, Constant> tensors;
  std::string left_out;  // The names of modules without an adapter.
  for (const LinearGroup& group : linear_groups(decoder.settings, decoder.weights)) {
    Adapters own;
    for (const Module& matrix : group.own) own.push_back(matrix.adapter);
    reorder(own, group, decoder.settings, RowOrder::halves);
    const Adapters written = regrouped(own, group.names.size(), group.rows);
    for (size_t i = 0; i < written.size(); ++i) {
      const auto& [down, up, scale] = written[i];
      const std::string name =
          whole_name(sees ? "model.language_model." : "model.", group, group.names[i]);
      const std::string kind = name.substr(name.rfind('.') + 1);
      if (!down) {
        left_out += "." + kind;
        continue;
      }
      modules.push_back({name, kind, {down.type().shape[0], scale}});
      tensors[std::string(kWrapper) + name + LowRank::kDownName] = down;
      tensors[std::string(kWrapper) + name + LowRank::kUpName] = up;
    }
  }
  for (AdaptedModule& module : modules) {
    if (sees || left_out.find("." + module.kind) != left_out.npos) module.kind.clear();
  }
  make_folder(path);
  safetensors::write_tensors(path + "/" + kAdapterTensorsName, tensors, {{"format", "pt"}});
  write_file(path + "/" + kAdapterConfigName,
             lora_config_text(modules, decoder.folder ? decoder.folder->path : ""));
}

}  // namespace rabbet::decoder
