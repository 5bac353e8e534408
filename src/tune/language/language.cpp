#include "tune/language/language.h"

#include <cmath>
#include <filesystem>

#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "tune/language/calibrate.h"

namespace rabbet::tune {
namespace {

// Generated text is added to any data, so that little of it, or all of one kind, does no harm.
constexpr size_t kGeneratedWindows = 32;
// What is measured on without data.
constexpr int64_t kMadeUpWindows = 4, kMadeUpLength = 32;
// Where only a few samples are to be compared, each is so many tokens.
constexpr int64_t kSampleTokens = 64;
constexpr int64_t kQuantizationVersion = 2;

// By the option `weights`. llama.cpp names a file by its `general.file_type`.
struct FileKind {
  std::string_view weights;
  Width width;
  int64_t file_type;
};
constexpr FileKind kFileKinds[] = {
    {"int4", Width::int4, 2}, {"int8", Width::int8, 7}, {"f16", Width::f16, 1}};

// The sum over the rows of logits.
double total_divergence(const Tensor& expected, const Tensor& found) {
  const size_t size = expected.shape().back();
  double total = 0;
  for (size_t first = 0; first < expected.as<float>().size(); first += size) {
    check_watch();
    const auto p = expected.as<float>().subspan(first, size);
    const auto q = found.as<float>().subspan(first, size);
    const float p_top = std::ranges::max(p), q_top = std::ranges::max(q);
    double p_sum = 0, q_sum = 0, gaps = 0;
    for (size_t i = 0; i < size; ++i) {
      const float a = p[i] - p_top, b = q[i] - q_top, share = std::exp(a);
      p_sum += share;
      q_sum += std::exp(b);
      gaps += share * (a - b);
    }
    total += gaps / p_sum + std::log(q_sum / p_sum);
  }
  return std::max(total, 0.0);
}

class LanguageSubject : public Subject {
 public:
  LanguageSubject(Workshop& workshop, const std::string& path)
      : workshop_(workshop),
        path_(path),
        kind_(*std::ranges::find(kFileKinds, workshop.options().weights, &FileKind::weights)),
        model_(read_float_model(path)) {
    format = "gguf";
    model_.keys.set_integer("general.file_type", kind_.file_type);
    model_.keys.set_integer("general.quantization_version", kQuantizationVersion);
    TokenWindows windows =
        workshop.options().data ? read_windows(workshop, model_) : TokenWindows();
    list_layers();
    check_weights();
    given = windows.texts;
    held_out = windows.held_out_texts;
    measured_ = held_out > 0 ? windows.held_out : windows.calibration;
    if (given == 0) {
      measured_.resize(kMadeUpWindows);
      continue_windows(workshop, model_, path, measured_,
                       std::min(kMadeUpLength, window_length(model_)));
    } else if (kind_.width != Width::f16) {
      calibrated = windows.calibration_texts;
      calibrate(std::move(windows.calibration));
    }
  }

  double error_of(size_t layer, Width width) override {
    return matrices_.at(layers[layer].name).error(width);
  }

  std::vector<FloatOperator> write(std::span<const Width> widths,
                                   const std::string& path) override {
    TensorsByName tensors = model_.tensors;
    std::vector<FloatOperator> floats;
    for (size_t i = 0; i < layers.size(); ++i) {
      const Layer& layer = layers[i];
      Matrix& matrix = matrices_.at(layer.name);
      tensors[layer.name + ".weight"] = matrix.stored(widths[i]);
      if (format_of(widths[i]) != nullptr || kind_.width == Width::f16) continue;
      floats.push_back({layer.name, layer.type,
                        format_of(layer.widths[0]) != nullptr
                            ? "it is kept wider for max_error"
                            : fmt::format("its rows of {} are not whole blocks of {}",
                                          matrix.depth(), format_of(kind_.width)->values)});
    }
    gguf::write(path, model_.keys, tensors);
    return floats;
  }

  std::optional<Deviation> compare(const std::string& path, int64_t most_samples) override {
    if (!source_) source_.emplace(path_, workshop_.run_options());
    const Model written(path, workshop_.run_options());
    Deviation deviation;
    double divergence = 0;
    int64_t tokens = 0;
    for (const TokenWindow& window : measured_) {
      if (tokens / kSampleTokens >= most_samples) break;
      const Tensors inputs{{"input_ids", ids_of(window)}};
      const Tensor expected = source_->run(inputs).at("logits");
      const Tensor found = written.run(inputs).at("logits");
      deviation.add("logits", expected, found);
      divergence += total_divergence(expected, found);
      tokens += std::ssize(window);
    }
    deviation.divergence = divergence / static_cast<double>(tokens);
    return deviation;
  }

  // The work for one token.
  std::function<void()> load_run(const std::string& path) override {
    source_.reset();
    return [model = Model(path, workshop_.run_options()), ids = ids_of({measured_[0][0]})] {
      model.run({{"input_ids", ids}});
    };
  }

 private:
  // The head suffers most from few bits, so it gets what llama-quantize gives it.
  void add_layer(const decoder::Module& module, const char* type, bool is_head = false) {
    const Matrix& matrix =
        matrices_.try_emplace(module.name, workshop_, module.weight).first->second;
    Layer layer{module.name, type, matrix.rows() * matrix.depth()};
    for (const Width width : {Width::int4, Width::int6, Width::int8}) {
      const bool is_skipped = width < kind_.width || width == (is_head ? Width::int4 : Width::int6);
      if (!is_skipped && matrix.depth() % format_of(width)->values == 0)
        layer.widths.push_back(width);
    }
    layer.widths.push_back(Width::f16);
    layer.widths.push_back(Width::source);
    layers.push_back(std::move(layer));
  }

  void list_layers() {
    const decoder::Weights& weights = model_.weights;
    add_layer(weights.embedding, "Embedding", weights.is_tied);
    for (const decoder::LayerWeights& layer : weights.layers) {
      for (const decoder::Module& matrix : layer.qkv) add_layer(matrix, "Linear");
      add_layer(layer.attention_output, "Linear");
      for (const decoder::Module& matrix : layer.gate_up) add_layer(matrix, "Linear");
      add_layer(layer.down, "Linear");
    }
    if (!weights.is_tied) add_layer(weights.head, "Linear", /*is_head=*/true);
  }

  void check_weights() {
    int64_t done = 0;
    for (const auto& [name, tensor] : model_.tensors) {
      workshop_.show("checking weights", done++, std::ssize(model_.tensors));
      const auto check = [&](double weight) {
        if (!std::isfinite(weight)) fail("tensor '{}' holds a weight that is not finite", name);
      };
      if (tensor.shape.size() == 1) {
        for (const double weight : to_reals(tensor.data.load())) check(weight);
      } else if (const auto matrix = matrices_.find(name.substr(0, name.rfind('.')));
                 matrix != matrices_.end()) {
        const double largest = matrix->second.study();
        check(largest);
        if (largest > highest(DType::f16).real)
          refuse("tensor '{}' holds {:g}, which is too large for float16", name, largest);
      }
    }
    workshop_.show("checking weights", done, done);
  }

  void calibrate(std::vector<TokenWindow> windows) {
    windows.resize(windows.size() + kGeneratedWindows);
    continue_windows(workshop_, model_, path_, windows, window_length(model_));
    calibrate_layers(workshop_, model_, matrices_, windows, kind_.width);
  }

  Workshop& workshop_;
  std::string path_;
  const FileKind& kind_;
  FloatModel model_;
  Matrices matrices_;
  std::vector<TokenWindow> measured_;
  std::optional<Model> source_;
};

// A folder has files that rabbet never opens, and they are the model's too.
void check_target_beside(const std::string& folder, const std::filesystem::path& target) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (target.extension() == ".gguf" || !fs::exists(target, ignored)) return;
  fs::path around = fs::weakly_canonical(fs::absolute(target, ignored).parent_path(), ignored);
  for (; around.has_relative_path(); around = around.parent_path()) {
    if (!fs::equivalent(around, folder, ignored)) continue;
    fail(Error::Kind::argument,
         "the target '{}' is one of the source's files: it is never overwritten", target.string());
  }
}

}  // namespace

std::unique_ptr<Subject> open_language_model(Workshop& workshop, const Source& source,
                                             const std::string& path, const std::string& target) {
  if (std::ranges::count(source.signatures, "batch_f16", &Signature::key) == 0) return nullptr;
  if (source.format != "gguf" && source.format != "safetensors")
    refuse("'{}' is a language model exported to ONNX: name its .onnx file to quantize that", path);
  if (!workshop.options().activations.empty()) {
    fail(Error::Kind::argument,
         "a language model becomes GGUF, which has no quantized activations: leave out "
         "`activations`");
  }
  check_target_beside(path, target);
  return std::make_unique<LanguageSubject>(workshop, path);
}

}  // namespace rabbet::tune
