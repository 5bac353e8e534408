#include "tune/network/network.h"

#include "base/error.h"
#include "tune/network/editor.h"

namespace rabbet::tune {
namespace {

// A float constant of so many elements is worth a word, if it stays as it is.
constexpr int64_t kNotableConstant = 4096;

Survey surveyed(const Workshop& workshop, const Source& source, Writer& writer,
                const Samples& samples) {
  if (samples.calibration.empty()) return {workshop, source, writer, {}};
  const Samples::Entry& first = samples.calibration[0];
  std::optional<Survey> survey;
  with_sample(first.number, [&] { survey.emplace(workshop, source, writer, samples[first]); });
  return *std::move(survey);  // NOLINT(bugprone-unchecked-optional-access)
}

// The choices that go with one headroom.
struct Coding {
  std::unique_ptr<Codes> codes;  // Null if activations stay float.
  std::map<std::pair<size_t, Width>, Narrowed> layers;
};

// In products; an element that is read or written counts as so many.
double work_of(const Survey& survey, const Weights& weights) {
  constexpr int64_t kElementCost = 24;
  double work = 0;
  for (const Product& product : weights.products) {
    const int64_t results = survey.type(product.y).size();
    work += static_cast<double>(results * weights.depth +
                                kElementCost * (survey.type(product.x).size() + results));
  }
  return work;
}

class Network final : public Subject {
 public:
  Network(Workshop& workshop, std::shared_ptr<const Source> source, std::unique_ptr<Writer> writer,
          const std::string& folder)
      : workshop_(workshop),
        source_(std::move(source)),
        writer_(std::move(writer)),
        samples_(workshop, source_, folder),
        survey_(surveyed(workshop, *source_, *writer_, samples_)),
        weights_(find_weights(survey_, workshop.options(), reasons_)),
        answers_(folder) {
    if (weights_.empty()) refuse_as_empty();
    format = source_->format;
    given = samples_.given;
    calibrated = given > 0 ? std::ssize(samples_.calibration) : 0;
    held_out = std::ssize(samples_.held_out);
    for (const Weights& weights : weights_) {
      const Listing::Node& node = survey_.nodes()[weights.readers[0].node];
      layers.push_back({std::string(node.name), std::string(node.type),
                        weights.rows * weights.depth, weights.widths, work_of(survey_, weights)});
    }
    study();
  }

  void set_headroom(Headroom headroom) override {
    coding_ = &codings_[headroom];
    if (coding_->codes) return;
    coding_->codes =
        std::make_unique<Codes>(*regions_, weights_, *labels_, calibration_, writer_->traits,
                                headroom, activation_bits(workshop_.options()));
  }

  double error_of(size_t layer, Width width) override {
    return width == Width::source ? 0 : narrowed(layer, width).error;
  }

  std::vector<FloatOperator> write(std::span<const Width> widths,
                                   const std::string& path) override {
    std::vector<Choice> choices;
    choices.reserve(weights_.size());
    for (size_t i = 0; i < weights_.size(); ++i) {
      choices.push_back({&weights_[i], widths[i],
                         widths[i] == Width::source ? nullptr : &narrowed(i, widths[i])});
    }
    const Edited edited = edit(survey_, choices, regions_.get(), coding_->codes.get());
    writer_->write(edited.edition, path);
    return float_operators(choices, edited.is_integer);
  }

  std::optional<Deviation> compare(const std::string& path, int64_t most_samples) override {
    const Model model(path, workshop_.run_options());
    const std::vector<Samples::Entry> tests = samples_.tests(most_samples);
    if (tests.empty()) return {};
    if (tests.size() > answer_places_.size()) record_answers(tests);
    Deviation deviation;
    for (size_t i = 0; i < tests.size(); ++i) {
      const std::vector<Tensor> expected = answers_.at(answer_places_[i]);
      std::vector<Tensor> found(expected.size());
      model.run(samples_[tests[i]], found);
      for (size_t k = 0; k < expected.size(); ++k) {
        if (expected[k]) deviation.add(source_->outputs[k].name, expected[k], found[k]);
      }
    }
    return deviation;
  }

  std::function<void()> load_run(const std::string& path) override {
    return [model = Model(path, workshop_.run_options()), inputs = samples_[samples_.tests(1)[0]]] {
      std::vector<Tensor> outputs(model.outputs().size());
      model.run(inputs, outputs);
    };
  }

 private:
  [[noreturn]] void refuse_as_empty() const {
    if (reasons_.empty()) refuse("the model has no layer with weights that can be quantized");
    const auto& [node, reason] = *reasons_.begin();
    refuse("the model has no layer that can be quantized; the first is '{}', and {}",
           survey_.nodes()[node].name, reason);
  }

  void study() {
    const QuantizeOptions& options = workshop_.options();
    if (options.activations.empty()) {
      calibration_ = calibrate(workshop_, *source_, survey_, samples_, weights_);
      return;
    }
    regions_ = std::make_unique<Regions>(survey_, weights_, activation_bits(options));
    labels_ = std::make_unique<Labels>(survey_, *regions_, weights_);
    calibration_ = calibrate(workshop_, *source_, survey_, samples_, weights_, regions_->origins,
                             labels_.get());
    set_headroom(Headroom::ample);
  }

  void record_answers(std::span<const Samples::Entry> tests) {
    answer_places_.clear();
    const SignatureFunction signature(source_, {});
    Compiler compiler(workshop_.run_options(), source_.get());
    PlanCache plans;
    Runner runner(compiler, plans, 0);
    State state(*source_, compiler.state_home());
    for (const Samples::Entry& entry : tests) {
      std::vector<Tensor> outputs(source_->outputs.size());
      with_sample(entry.number, [&] { runner.run(signature, samples_[entry], outputs, state); });
      answer_places_.push_back(answers_.add(outputs));
    }
  }

  const Narrowed& narrowed(size_t layer, Width width) {
    const auto key = std::pair(layer, width);
    if (!coding_->layers.contains(key)) {
      coding_->layers[key] = narrow(workshop_, writer_->traits, weights_[layer], width,
                                    calibration_, coding_->codes.get());
    }
    return coding_->layers[key];
  }

  // Empty for a node that there is nothing to say of.
  std::string_view why_float(int64_t node, const Choice* choice) const {
    const Listing::Node& listed = survey_.nodes()[node];
    if (reasons_.contains(node)) return reasons_.at(node);
    if (choice && choice->width != choice->weights->widths[0])
      return regions_ || choice->width == Width::source ? "the outputs are sensitive to it" : "";
    const auto is_notable = [&](TensorId id) {
      const Constant constant = id >= 0 ? survey_.tensors()[id].constant : Constant();
      return constant && is_float(constant.type().dtype) &&
             constant.type().size() >= kNotableConstant;
    };
    if (!choice && std::ranges::any_of(listed.inputs, is_notable))
      return "its constants are not the weights of a product or a lookup";
    if (!regions_ || (!choice && survey_.activations(node).empty())) return "";
    if (listed.is_nested) return "activations stay float in branches, loops and other signatures";
    if (choice) return "only its weights can be integers";
    if (regions_->links.contains(node)) return "it lies beside a layer that is kept wider";
    return regions_->forms.contains(node) ? "it does not lie between two layers of integers"
                                          : "it has no integer form that is worth its error";
  }

  std::vector<FloatOperator> float_operators(std::span<const Choice> choices,
                                             const std::vector<bool>& is_integer) const {
    std::vector<const Choice*> by_node(survey_.nodes().size());
    for (const Choice& choice : choices) {
      for (const auto& [node, operand] : choice.weights->readers) by_node[node] = &choice;
    }
    std::vector<FloatOperator> result;
    for (int64_t node = 0; node < std::ssize(by_node); ++node) {
      if (is_integer[node] || survey_.is_folded(node)) continue;
      const Listing::Node& listed = survey_.nodes()[node];
      if (const std::string_view reason = why_float(node, by_node[node]); !reason.empty())
        result.push_back({std::string(listed.name), std::string(listed.type), std::string(reason)});
    }
    return result;
  }

  Workshop& workshop_;
  std::shared_ptr<const Source> source_;
  std::unique_ptr<Writer> writer_;
  Samples samples_;
  Survey survey_;
  std::map<int64_t, std::string_view> reasons_;
  std::vector<Weights> weights_;
  Calibration calibration_;
  // These two are null if activations stay float.
  std::unique_ptr<Regions> regions_;
  std::unique_ptr<Labels> labels_;
  std::map<Headroom, Coding> codings_;
  Coding* coding_ = &codings_[Headroom::ample];
  // The source's outputs for the samples that it is compared on.
  Spool answers_;
  Dims answer_places_;
};

}  // namespace

std::unique_ptr<Subject> open_network(Workshop& workshop, std::shared_ptr<const Source> source,
                                      std::unique_ptr<Writer> writer, const std::string& folder) {
  return std::make_unique<Network>(workshop, std::move(source), std::move(writer), folder);
}

}  // namespace rabbet::tune
