// The reports of the public header.
#include "backend/memory_space.h"
#include "base/json.h"
#include "base/watch.h"
#include "formats/containers.h"
#include "report/check.h"
#include "report/plans.h"
#include "runtime/model.h"

namespace rabbet {
namespace {

Json describe(const Json& json) { return json; }
template <class T>
Json describe(const std::vector<T>& items);

Json describe(const TensorInfo& info) {
  Json shape = info.has_rank ? Json::array() : Json();
  for (const Dimension& axis : info.shape) {
    if (axis.extent >= 0) {
      shape.push(axis.extent);
    } else {
      shape.push(axis.name.empty() ? Json() : Json(axis.name));
    }
  }
  Json json = Json::object({{"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", shape}});
  if (info.kind != Tensor::Kind::array) json.add("kind", name_of(info.kind));
  if (info.kind == Tensor::Kind::map || info.kind == Tensor::Kind::maps)
    json.add("key_dtype", name_of(info.key_dtype));
  if (info.is_optional) json.add("optional", true);
  if (const auto& [scales, zero_points, axis] = info.quantization; !scales.empty()) {
    json.add("quantization", Json::object({{"scales", describe(scales)},
                                           {"zero_points", describe(zero_points)},
                                           {"axis", axis}}));
  }
  return json;
}

Json describe(const OperatorUse& use) {
  Json json = Json::object({{"name", use.name}, {"count", use.count}});
  if (!use.problem.empty()) json.add("problem", use.problem);
  return json;
}

Json describe(const Signature& signature) { return signature.key; }

Json describe(const Difference& output) {
  return Json::object({{"name", output.tensor}, {"agree", output.agree}, {"error", output.error}});
}

Json describe(const DeviceName& device) {
  return Json::object({{"backend", device.backend}, {"name", device.name}});
}

template <class T>
Json describe(const std::vector<T>& items) {
  Json json = Json::array();
  for (const T& item : items) json.push(describe(item));
  return json;
}

Json describe(const Source& source) {
  std::vector<std::string> unsupported;
  for (const OperatorUse& use : source.operators) {
    if (!use.problem.empty()) unsupported.push_back(use.name);
  }
  size_t file_bytes = 0;
  for (const auto& file : source.files) file_bytes += file->bytes().size();
  Json metadata = Json::object();
  for (const auto& [key, value] : source.metadata) metadata.add(key, value);
  return Json::object({{"format", source.format},
                       {"file_bytes", file_bytes},
                       {"inputs", describe(source.inputs)},
                       {"optional_inputs", describe(source.defaults)},
                       {"outputs", describe(source.outputs)},
                       {"metadata", metadata},
                       {"signatures", describe(source.signatures)},
                       {"operators", describe(source.operators)},
                       {"unsupported", describe(unsupported)}});
}

// A fresh runner that has gone far enough to know its whole plan.
struct DryRun {
  // `model` is a Model::Impl, which only Model's members can name.
  DryRun(auto& model, const Tensors& given, const Shapes& shapes)
      : runner(model.new_runner()), state(model.new_state()) {
    const Watch watch(nullptr, model.options.timeout);
    inputs = model.signature.fill_inputs(given, shapes);
    runner->plan(model.signature, inputs, state);
  }
  Frame& frame() const { return runner->outermost(); }

  std::unique_ptr<Runner> runner;
  State state;
  std::vector<Tensor> inputs;
};

}  // namespace

std::string Model::plan(const Tensors& inputs, const Shapes& shapes) const {
  return guarded([&] {
    const DryRun dry(*impl_, inputs, shapes);
    return plan_report(dry.frame(), impl_->shared->compiler);
  });
}

size_t Model::arena_size(const Tensors& inputs, const Shapes& shapes) const {
  return guarded([&] {
    const DryRun dry(*impl_, inputs, shapes);
    size_t most = 0;
    for (const auto& segment : dry.frame().path()) {
      for (const Piece& piece : segment->pieces) {
        most = std::max<size_t>(most, piece.executable->describe().lent_bytes);
      }
    }
    return most;
  });
}

std::string Model::picture(const Tensors& inputs, const Shapes& shapes) const {
  return guarded([&] {
    const DryRun dry(*impl_, inputs, shapes);
    return plan_picture(dry.frame(), impl_->shared->compiler);
  });
}

std::map<std::string, std::string> Model::kernels(const Tensors& inputs,
                                                  const Shapes& shapes) const {
  return guarded([&] {
    const DryRun dry(*impl_, inputs, shapes);
    std::map<std::string, std::string> files;
    for (const auto& segment : dry.frame().path()) {
      for (const Piece& piece : segment->pieces) {
        for (const auto& [name, code] : piece.executable->sources()) {
          if (files.try_emplace(name, code).first->second == code) continue;
          files.emplace(fmt::format("{}_{}", files.size(), name), code);
        }
      }
    }
    return files;
  });
}

std::string Model::profile(const Tensors& inputs, const Shapes& shapes, int runs) const {
  return guarded([&] {
    DryRun dry(*impl_, inputs, shapes);
    // Every run starts from the same state and seed, so that all take the same steps.
    const auto rewind = [&] {
      dry.state.reset();
      dry.runner->reseed(0);
    };
    // A cache is timed as it is used: in place, here in a copy.
    std::vector<Tensor> operands = dry.inputs, updated(outputs().size());
    const std::vector<Slot> sources = dry.frame().path().back()->updated;
    const auto run = [&] {
      rewind();
      for (size_t i = 0; i < std::min(updated.size(), sources.size()); ++i) {
        if (sources[i] < 0 || sources[i] >= std::ssize(operands)) continue;
        const Tensor& given = dry.inputs[sources[i]];
        if (!given.holds_numbers() || is_container(outputs()[i])) continue;
        if (!updated[i]) operands[sources[i]] = updated[i] = allocate_beside(given);
        copy_tensor(given, updated[i]);
      }
      std::vector<Tensor> results = updated;
      return seconds_of([&] { dry.runner->run(impl_->signature, operands, results, dry.state); });
    };
    return profile_report(dry.frame(), impl_->shared->compiler, runs, run, [&] {
      rewind();
      dry.runner->plan(impl_->signature, dry.inputs, dry.state);
    });
  });
}

std::string Model::check(const Tensors& inputs, const Shapes& shapes) const {
  return guarded([&] {
    const Watch watch(nullptr, impl_->options.timeout);
    const auto [outputs, first] =
        rabbet::check(impl_->signature, impl_->shared->compiler, impl_->options.precision,
                      impl_->signature.fill_inputs(inputs, shapes));
    const Json where =
        first ? Json::object(
                    {{"node", first->node}, {"tensor", first->tensor}, {"error", first->error}})
              : Json();
    return Json::object({{"backend", impl_->options.backend},
                         {"agree", !first},
                         {"outputs", describe(outputs)},
                         {"first", where}})
        .text();
  });
}

std::string inspect(const std::string& path, const Options& options) {
  return guarded([&] { return describe(*open_model(path, options)).text(); });
}

std::string inspect(std::span<const std::byte> bytes, const Options& options) {
  return guarded([&] { return describe(*open_model(bytes, options)).text(); });
}

std::string devices() {
  return guarded([] { return describe(list_devices()).text(); });
}

}  // namespace rabbet
