// docs/train.md has the checkpoint's format.
#include "tune/train/learned.h"

#include <charconv>
#include <cstring>

#include "backend/memory_space.h"
#include "base/error.h"
#include "base/watch.h"
#include "formats/safetensors/tensors.h"
#include "ir/evaluate.h"

namespace rabbet::tune {
namespace {

constexpr const char* kVersionKey = "rabbet_checkpoint";
constexpr int64_t kVersion = 1;

// Those of the state's tensors.
std::vector<std::string> stored_names(const Course& course) {
  std::vector<std::string> names;
  names.reserve(course.trained.size());
  for (size_t i = 0; i < course.trained.size(); ++i) names.push_back(course.weight(i).name);
  for (const std::string_view kept : kept_tensors(course.options)) {
    for (size_t i = 0; i < course.trained.size(); ++i)
      names.push_back(fmt::format("optimizer/{}/{}", kept, course.weight(i).name));
  }
  return names;
}

// What the tensors' meaning depends on, beside their names and types.
safetensors::Metadata terms_of(const TrainOptions& options) {
  safetensors::Metadata terms{{"optimizer", options.optimizer}};
  if (options.lora) {
    const double alpha = options.lora_alpha.value_or(static_cast<double>(*options.lora));
    terms["lora_alpha"] = fmt::format("{}", alpha);
  }
  return terms;
}

Tensor held_copy(const Trained& trained, const Constant& stored, Backend& home) {
  check_watch();
  Builder builder;
  const Value value = transpose(cast(builder.constant(stored), trained.held.dtype), trained.order);
  const Tensor tensor = home.allocate(trained.held);
  prefer_huge_pages(tensor.data(), tensor.bytes());
  copy_tensor(value.constant().load(), tensor);
  return tensor;
}

int64_t number_in(const safetensors::Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) fail("it is no checkpoint of rabbet's: '{}' is missing", key);
  const std::string& text = found->second;
  int64_t number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 0 || number > INT64_MAX / 2)
    fail("'{}' is '{}', which is no count", key, text);
  return number;
}

Learned read_checkpoint(const Course& course, Backend& home,
                        const std::shared_ptr<const File>& file) {
  safetensors::Metadata metadata = safetensors::read_metadata(*file);
  if (const int64_t version = number_in(metadata, kVersionKey); version != kVersion)
    refuse("its version is {}, and this release reads version {}", version, kVersion);
  Learned learned{.progress = {number_in(metadata, "steps"), number_in(metadata, "updates"),
                               number_in(metadata, "summed")}};
  if (learned.progress.summed >= course.options.accumulate) {
    fail(Error::Kind::argument, "it has summed {} steps for its next update, but accumulate is {}",
         learned.progress.summed, course.options.accumulate);
  }
  TensorsByName left = safetensors::read_tensors(file).tensors;
  for (const auto& [key, value] : terms_of(course.options)) {
    if (metadata[key] != value)
      fail(Error::Kind::argument, "its {} is '{}', and the trainer's '{}'", key, metadata[key],
           value);
  }
  for (const std::string& name : stored_names(course)) {
    const size_t i = learned.state.size() % course.trained.size();
    const Type wanted{course.trained[i].held.dtype, course.weight(i).constant.type().shape};
    const auto found = left.extract(name);
    if (!found) fail(Error::Kind::argument, "it has no tensor '{}', which the trainer needs", name);
    const Constant& stored = found.mapped().data;
    if (stored.type() != wanted)
      fail(Error::Kind::argument, "its '{}' is {}, not {}", name, text(stored.type()),
           text(wanted));
    learned.state.push_back(held_copy(course.trained[i], stored, home));
  }
  if (!left.empty())
    fail(Error::Kind::argument, "the trainer has no use for its tensor '{}'", left.begin()->first);
  return learned;
}

}  // namespace

int64_t state_bytes(const Course& course) {
  int64_t bytes = 0;
  for (const Trained& trained : course.trained) bytes += trained.held.bytes();
  return bytes * (1 + std::ssize(kept_tensors(course.options)));
}

Learned Learned::fresh(const Course& course, Backend& home) {
  Learned learned;
  for (size_t i = 0; i < course.trained.size(); ++i) {
    const Constant& source = course.weight(i).constant;
    learned.state.push_back(!home.has_own_memory() && LazyRows::suits(course, i)
                                ? learned.lazy.emplace(i, source).first->second.tensor
                                : held_copy(course.trained[i], source, home));
  }
  for (size_t list = kept_tensors(course.options).size(); list > 0; --list) {
    for (const Trained& trained : course.trained) {
      const Tensor zeros(trained.held.dtype, trained.held.shape);
      std::memset(zeros.data(), 0, zeros.bytes());
      copy_tensor(zeros, learned.state.emplace_back(home.allocate(trained.held)));
    }
  }
  return learned;
}

Learned Learned::read(const Course& course, Backend& home, const std::string& path) {
  const std::shared_ptr<const File> file = File::open(path);
  try {
    return read_checkpoint(course, home, file);
  } catch (const Error& error) {
    fail(error.kind(), "cannot restore '{}': {}", path, error.what());
  }
}

Constant Learned::stored(const Course& course, size_t position) {
  if (lazy.contains(position)) lazy.at(position).load_all();
  const Trained& trained = course.trained[position % course.trained.size()];
  const Constant held = Constant::decoded(trained.held, [tensor = state[position]] {
    if (!tensor.device()) return tensor;
    const Tensor copy(tensor.dtype(), tensor.shape());
    copy_tensor(tensor, copy);
    return copy;
  });
  return held.viewed(View::permutation(trained.held.shape, inverse(trained.order)));
}

void Learned::write(const Course& course, const std::string& path) {
  std::map<std::string, Constant> tensors;
  for (const std::string& name : stored_names(course)) {
    if (!tensors.emplace(name, stored(course, tensors.size())).second)
      refuse("two tensors of the checkpoint would have the name '{}'", name);
  }
  safetensors::Metadata metadata = terms_of(course.options);
  for (const auto& [key, number] : {std::pair(kVersionKey, kVersion),
                                    {"steps", progress.steps},
                                    {"updates", progress.updates},
                                    {"summed", progress.summed}})
    metadata[key] = std::to_string(number);
  safetensors::write_tensors(path, tensors, metadata);
}

}  // namespace rabbet::tune
