// The command line's grammar, and the exit status.
#include <CLI/CLI.hpp>
#include <cstring>

#include "commands/commands.h"
#include "io/messages.h"
#include "option_values.h"

namespace rabbet::cli {
namespace {

constexpr int kFailed = 1, kMisused = 2;
constexpr size_t kHelpColumn = 28;  // Where the descriptions of options start.

#ifdef RABBET_HAS_LANGUAGE
constexpr bool kHasLanguage = true;
#else
constexpr bool kHasLanguage = false;
#endif

// A subcommand that is being described.
class Subcommand {
 public:
  Subcommand(CLI::App& app, Arguments& arguments, const std::string& name,
             const std::string& summary, void (*action)(const Arguments&),
             const std::string& examples)
      : app_(*app.add_subcommand(name, summary)), arguments_(arguments) {
    app_.footer("Examples:\n" + examples);
    app_.callback([&arguments, action] { action(arguments); });
  }

  // Gives each of the option's values to `take`.
  template <class Take>
  Subcommand& option(const std::string& name, const std::string& value, const std::string& help,
                     Take take) {
    const auto take_all = [take](const CLI::results_t& texts) {
      for (const std::string& text : texts) take(text);
      return true;
    };
    app_.add_option(name, take_all, help)->type_name(value)->take_all();
    return *this;
  }
  Subcommand& count(const std::string& name, const std::string& help, int& target) {
    return count(name, "N", help, target);
  }
  // `Number` may be wider than an int, or optional.
  template <class Number>
  Subcommand& count(const std::string& name, const std::string& value, const std::string& help,
                    Number& target) {
    return option(name, value, help,
                  [name, &target](auto text) { target = parse_count(name, text); });
  }
  template <class Number>
  Subcommand& real(const std::string& name, const std::string& value, const std::string& help,
                   const char* expected, bool (*is_valid)(double), Number& target) {
    return option(name, value, help,
                  [=, &target](auto text) { target = parse_real(name, text, expected, is_valid); });
  }
  Subcommand& choice(const std::string& name, const std::string& choices, const std::string& help,
                     const std::function<void(const std::string&)>& take) {
    return option(name, choices, help,
                  [=](const std::string& text) { take(parse_choice(name, choices, text)); });
  }
  Subcommand& path(const std::string& name, const std::string& value, const std::string& help,
                   std::string& target) {
    return option(name, value, help, [name, &target](const std::string& text) {
      if (text.empty()) throw UsageError(name + ": expected a path, found nothing");
      target = text;
    });
  }
  Subcommand& flag(const std::string& name, const std::string& help, bool& target) {
    app_.add_flag_callback(name, [&target] { target = true; }, help);
    return *this;
  }
  Subcommand& operand(const std::string& name, const std::string& help, std::string& target) {
    app_.add_option(name, target, help)->required()->type_name("");
    return *this;
  }
  Subcommand& json() { return flag("--json", "Print one JSON value", arguments_.json); }

  Subcommand& model_file();
  Subcommand& threads();
  Subcommand& shapes();
  Subcommand& signature();
  // The file, and all that says how it runs.
  Subcommand& model();
  // As `model`, with the options that only a graph of tensors has.
  Subcommand& graph();
  // One that only language models take. A build without those has no such option.
  Subcommand& language_option(
      const std::string& name, const std::string& value, const std::string& help,
      const std::function<void(const std::string& name, const std::string& text)>& take) {
    if (!kHasLanguage) return *this;
    return option(name, value, help, [name, take, &given = arguments_.language_options](auto text) {
      given.insert(name);
      take(name, text);
    });
  }
  Subcommand& cache();
  // How pictures and sound become numbers.
  Subcommand& media();
  Subcommand& inputs();

 private:
  CLI::App& app_;
  Arguments& arguments_;
};

Subcommand& Subcommand::model_file() {
  return operand("MODEL", "An ONNX, TFLite, circle or GGUF file, or a model's folder",
                 arguments_.model);
}

Subcommand& Subcommand::threads() {
  return count("--threads", "Default: what the affinity mask and the cgroup quota allow",
               arguments_.options.threads);
}

Subcommand& Subcommand::shapes() {
  return option("--shape", "NAME=1x3x224x224",
                "The shape of an input, or the extent of a named axis, as in batch=1",
                [&shapes = arguments_.shapes](auto text) {
                  const auto [name, shape] = parse_named_shape(text);
                  if (shapes.try_emplace(name, shape).first->second != shape)
                    throw UsageError("--shape: '" + name + "' is given twice, and differently");
                });
}

Subcommand& Subcommand::signature() {
  return option("--signature", "KEY", "The TFLite signature to enter by",
                [&options = arguments_.options](auto text) { options.signature = text; });
}

Subcommand& Subcommand::model() {
  Options& options = arguments_.options;
  return model_file()
      .option("--backend", "NAME",
              "cpu (default), opencl[:N], cuda[:N], reference, a list of them, or auto",
              [&options](auto text) { options.backend = parse_backend(text); })
      .option("--pin", "NODE=BACKEND", "Run a node, or every node of a type, on that backend",
              [&options](auto text) {
                const auto [node, backend] = parse_pin(text);
                options.pins[node] = backend;
              })
      .threads()
      .choice("--precision", "f32|f16|bf16", "Default: f32",
              [&options](auto text) { options.precision = precision_named(text); })
      .option("--memory-limit", "BYTES", "For all that the model holds (48MiB), or min",
              [&options](auto text) {
                options.memory_limit =
                    text == "min" ? Options::kLeastMemory : parse_bytes("--memory-limit", text);
              })
      .option("--limit", "NAME=N",
              "Change nesting, rank, nodes, tensor_bytes, folded_bytes or unpacked_bytes",
              [&options](auto text) { parse_limit(text, options.limits); })
      .option("--timeout", "SECONDS", "Fail a run that takes longer",
              [&options](auto text) {
                options.timeout = parse_seconds("--timeout", text);
                if (options.timeout == 0)
                  throw UsageError("--timeout: expected more than 0 seconds");
              })
      .json();
}

Subcommand& Subcommand::graph() {
  Options& options = arguments_.options;
  return model().shapes().signature().option(
      "--seed", "N", "For random operators",
      [&options](auto text) { options.seed = parse_seed(text); });
}

Subcommand& Subcommand::cache() {
  LanguageOptions& options = arguments_.options;
  return language_option(
             "--context", "N", "Language models: the most tokens (default: 4096)",
             [&options](auto name, auto text) { options.context = parse_count(name, text); })
      .language_option("--cache", "f16|f32",
                       "Language models: the type of keys and values (default: f16)",
                       [&options](auto name, auto text) {
                         const bool half = parse_choice(name, "f16|f32", text) == "f16";
                         options.cache = half ? DType::f16 : DType::f32;
                       })
      .language_option("--weights", "int4|int8",
                       "Language models: quantize float weights as they load",
                       [&options](auto name, auto text) {
                         options.weights = parse_choice(name, "int4|int8", text);
                       })
      .language_option("--adapter", "FOLDER", "Language models: a LoRA adapter in PEFT's form",
                       [&options](auto name, auto text) {
                         if (text.empty())
                           throw UsageError(name + ": expected a path, found nothing");
                         options.adapter = text;
                       });
}

Subcommand& Subcommand::media() {
  Preparation& how = arguments_.preparation;
  return option("--mean", "M[,M,M]",
                "Images: value = (pixel - mean) * scale, with pixels from 0 to 255",
                [&how](auto text) { how.mean = parse_list("--mean", text); })
      .option("--scale", "S[,S,S]", "Images: a number, or a fraction such as 1/127.5",
              [&how](auto text) { how.scale = parse_list("--scale", text); })
      .choice("--channel-order", "rgb|bgr", "Images: the order that the model takes",
              [&how](auto text) { how.channel_order = text; })
      .count("--sample-rate", "Sound: the rate that the model takes, in Hz", how.sample_rate);
}

Subcommand& Subcommand::inputs() {
  app_.add_option(
          "FILE", arguments_.files,
          "Inputs as FILE or NAME=FILE: .npy, .npz, .csv, .tsv, .json, .txt, PNG, JPEG, WebP, "
          "TIFF, BMP, WAV, FLAC or MP3")
      ->type_name("");
  TableOptions& table = arguments_.table;
  return option("--text", "[NAME=]TEXT", "A string for an input; may be repeated",
                [&texts = arguments_.texts](auto text) { texts.push_back(text); })
      .option("--column", "[NAME=]HEADER", "Tables: a column for an input; may be repeated",
              [&columns = arguments_.columns](auto text) { columns.push_back(text); })
      .choice("--header", "yes|no", "Tables: whether the first line names the columns",
              [&table](auto text) { table.has_header = text == "yes"; })
      .choice("--decimal", "point|comma", "Tables: the decimal mark",
              [&table](auto text) { table.decimal_mark = text == "point" ? '.' : ','; })
      .media();
}

#ifdef RABBET_HAS_LANGUAGE
constexpr std::pair<const char*, const char*> kPythonSubcommands[] = {
    {"chat", "Chat with a language model"},
    {"serve", "Serve a language model or an encoder through OpenAI's API"}};

void describe_generate(CLI::App& app, Arguments& arguments) {
  GenerateOptions& how = arguments.generating;
  const auto real = [](double& target, const char* expected, bool (*is_valid)(double)) {
    return [=, &target](const std::string& name, const std::string& text) {
      target = parse_real(name, text, expected, is_valid);
    };
  };
  const auto is_share = [](double number) { return number <= 1; };
  Subcommand(app, arguments, "generate", "Continue a text with a language model", generate,
             "  rabbet generate model.gguf 'Once upon a time' --temperature 0.8 --seed 1\n"
             "  rabbet generate model.gguf --max-tokens 20 -- '- apples'")
      .model()
      .operand("PROMPT", "The text; after -- it may begin with a hyphen", arguments.prompt)
      .cache()
      .language_option("--max-tokens", "N|none", "Default: 128",
                       [&how](auto name, auto text) {
                         how.max_tokens.reset();
                         if (text != "none") how.max_tokens = parse_whole(name, text);
                       })
      .language_option("--temperature", "T", "Default: 0, which takes the likeliest token",
                       real(how.temperature, "0 or more", [](double) { return true; }))
      .language_option("--top-k", "N", "Sample among so many of the likeliest tokens",
                       [&how](auto name, auto text) { how.top_k = parse_whole(name, text); })
      .language_option("--top-p", "P", "Sample among the likeliest tokens that add up to this",
                       real(how.top_p, "0 to 1", is_share))
      .language_option("--min-p", "P", "Leave out tokens below this share of the likeliest",
                       real(how.min_p, "0 to 1", is_share))
      .language_option("--repetition-penalty", "R", "Above 1, earlier tokens are less likely",
                       real(how.repetition_penalty, "more than 0", [](double r) { return r > 0; }))
      .option("--seed", "N", "The same seed gives the same text",
              [&how](auto text) { how.seed = parse_seed(text); })
      .option("--stop", "TEXT", "End before this text; may be repeated",
              [&how](auto text) {
                if (text.empty()) throw UsageError("--stop: expected text, found nothing");
                how.stop.push_back(text);
              })
      .language_option(
          "--stop-token", "ID", "End at this token too; may be repeated",
          [&how](auto name, auto text) { how.stop_tokens.push_back(parse_whole(name, text)); })
      .flag("--special", "Read control tokens in the prompt as such", how.special);
}
#endif

void describe_quantize(CLI::App& app, Arguments& arguments) {
  QuantizeOptions& how = arguments.quantizing;
  Subcommand(app, arguments, "quantize", "Write a smaller copy of a model, and say what was lost",
             quantize,
             "  rabbet quantize model.onnx -o small.onnx\n"
             "  rabbet quantize model.tflite -o small.tflite --activations int8 --data photos/\n"
             "  rabbet quantize model.onnx -o small.onnx --data inputs.npz --max-error 0.02\n"
             "  rabbet quantize model.gguf -o small.gguf --weights int4 --data book.txt")
      .model_file()
      .path("-o,--output", "FILE", "Where to write it, in the model's own format", arguments.output)
      .choice("--weights", "int8|int4|f16", "Default: int8",
              [&how](auto text) { how.weights = text; })
      .choice("--activations", "int8|int16", "They need --data; by default they stay float",
              [&how](auto text) { how.activations = text; })
      .option("--data", "[NAME=]PATH",
              "Samples: a folder of input files, one such file, or text for a language model; may "
              "be repeated. Each FILE goes with every sample",
              [&data = arguments.data](auto text) {
                if (text.empty()) throw UsageError("--data: expected a path, found nothing");
                data.push_back(text);
              })
      .option("--max-error", "E", "Keep layers wider until the outputs' relative error is under it",
              [&how](auto text) {
                how.max_error =
                    parse_real("--max-error", text, "more than 0", [](double e) { return e > 0; });
              })
      .path("--html", "FILE", "Write a page that draws the error by layer", arguments.html)
      .json()
      .threads()
      .count("--batch", "Tables and stacked arrays: rows in each sample", arguments.batch)
      .shapes()
      .inputs()
      .option("--limit", "unpacked_bytes=N", "What a file of the data may unpack to",
              [&limits = arguments.options.limits](auto text) {
                if (!text.starts_with("unpacked_bytes="))
                  throw UsageError("--limit: quantize takes only unpacked_bytes=N");
                parse_limit(text, limits);
              });
}

void describe_train(CLI::App& app, Arguments& arguments) {
  TrainOptions& how = arguments.training;
  const auto is_any = [](double) { return true; };
  const auto is_positive = [](double number) { return number > 0; };
  const auto is_part = [](double number) { return number < 1; };
  Subcommand command(
      app, arguments, "train", "Fine-tune a model on your own data", train,
      "  rabbet train resnet.onnx photos/ -o tuned.onnx --checkpoint tuned.safetensors\n"
      "  rabbet train model.tflite data.npz -o tuned.tflite --train 'dense*' --epochs 20\n"
      "  rabbet train model.gguf letters.txt -o adapter --lora 8");
  command.model()
      .operand("DATA",
               "An .npz file with the inputs and a target, a folder with a subfolder for each "
               "class, or text for a language model",
               arguments.dataset)
      .path("-o,--output", "OUT", "Where to write the model, in its own format, or the adapter",
            arguments.output)
      .option("--train", "PATTERN", "The weights to train, by name (default: all); may be repeated",
              [&arguments](auto text) { arguments.patterns.push_back(text); })
      .count("--epochs", fmt::format("Default: {}", arguments.epochs), arguments.epochs)
      .count("--lora", "RANK", "Train adapters of this rank in place of the matrices", how.lora)
      .real("--lora-alpha", "A", "Scale the adapters by this over their rank (default: by 1)",
            "more than 0", is_positive, how.lora_alpha)
      .path("--checkpoint", "FILE",
            "Written after each epoch and on Ctrl-C; if it exists, training goes on from it",
            arguments.checkpoint)
      .count("--batch",
             fmt::format("Examples in a step (default: {}, or 1 for a language model)",
                         kTrainingBatch),
             arguments.batch)
      .real("--learning-rate", "R", "Default: the smaller, the more weights are trained",
            "more than 0", is_positive, arguments.learning_rate)
      .choice("--optimizer", "adamw|sgd", "Default: adamw",
              [&how](auto text) { how.optimizer = text; })
      .real("--momentum", "M", "For sgd (default: 0)", "0 up to less than 1", is_part, how.momentum)
      .real("--weight-decay", "D", "Default: 0", "0 or more", is_any, how.weight_decay)
      .choice("--loss", "cross_entropy|mse", "Default: what suits the target",
              [&arguments](auto text) { arguments.loss = text; })
      .real("--clip", "NORM", "Scale the gradients down to this norm", "more than 0", is_positive,
            how.clip)
      .count("--accumulate", "N", "Steps that make one update (default: 1)", how.accumulate)
      .real("--hold-out", "SHARE",
            fmt::format("Of the examples, to measure on (default: {})", arguments.held_out),
            "0 up to less than 1", is_part, arguments.held_out)
      .option("--seed", "N", "For the order of the examples and for new weights (default: 0)",
              [&arguments](auto text) { arguments.options.seed = parse_seed(text); })
      .flag("--new-head", "Give the model a new last layer for the data's classes",
            arguments.new_head)
      .count("--classes", "N", "Give it a new last layer for so many", how.classes)
      .shapes()
      .signature()
      .media()
      .language_option(
          "--tokens", "N",
          fmt::format("Language models: the length of a text's pieces (default: {})",
                      arguments.piece_tokens),
          [&arguments](auto name, auto text) { arguments.piece_tokens = parse_count(name, text); });
  if (kHasLanguage) {
    command.flag("--special", "Language models: read control tokens in the text as such",
                 arguments.generating.special);
  }
}

void describe(CLI::App& app, Arguments& arguments) {
  Subcommand(app, arguments, "run", "Run a model on files, or on each file of a folder", run,
             "  rabbet run mobilenet.tflite cat.jpg --labels labels.txt\n"
             "  rabbet run model.onnx ids=ids.npy mask=mask.npy -o out.npz\n"
             "  rabbet run churn.onnx customers.csv -o predictions.csv\n"
             "  rabbet run sentiment.onnx --text 'What a film'\n"
             "  rabbet run mobilenet.tflite photos/ --labels labels.txt > answers.jsonl")
      .graph()
      .inputs()
      .path("-o,--output", "FILE",
            "Save the outputs as .npz, .npy, .csv, .tsv, .json, .png, .jpg or .bmp",
            arguments.output)
      .path("--labels", "FILE", "Print the top classes by these names, one a line",
            arguments.labels)
      .count("--top", "How many classes to print (default: 5)", arguments.top)
      .count("--batch", "Tables: rows in each run (default: all)", arguments.batch)
      .option("--tensor", "NAME", "Give an inner tensor too",
              [&arguments](auto text) { arguments.options.extra_outputs.push_back(text); });
#ifdef RABBET_HAS_LANGUAGE
  describe_generate(app, arguments);
  for (const auto& [name, summary] : kPythonSubcommands) app.add_subcommand(name, summary);
#endif
  Subcommand(app, arguments, "bench", "Time a model, making up the inputs that are not given",
             bench,
             "  rabbet bench model.onnx --threads 1 --profile\n"
             "  rabbet bench model.onnx --shape images=1x3x640x640 --backend cuda --precision f16\n"
             "  rabbet bench model.onnx --shape batch=1 --shape sequence=128\n"
             "  rabbet bench model.gguf --prompt 512 --generate 128")
      .graph()
      .inputs()
      .cache()
      .language_option(
          "--prompt", "N", "Language models: tokens fed at once (default: 512)",
          [&arguments](auto name, auto text) { arguments.prompt_tokens = parse_count(name, text); })
      .language_option("--generate", "N",
                       "Language models: tokens fed one by one after those (default: 128)",
                       [&arguments](auto name, auto text) {
                         arguments.generate_tokens = parse_count(name, text);
                       })
      .count("--runs", "Default: as many as take a second", arguments.runs)
      .flag("--profile", "Give each step's time and rates", arguments.profile)
      .path("--trace", "FILE", "Write the steps as a trace that Perfetto opens", arguments.trace);
  Subcommand(app, arguments, "inspect", "List a model's inputs, outputs and operators", inspect,
             "  rabbet inspect model.onnx")
      .graph()
      .cache();
  Subcommand(app, arguments, "plan", "Show the steps and the memory of a run", plan,
             "  rabbet plan model.onnx --memory-limit min --html memory.html\n"
             "  rabbet plan model.onnx --backend opencl --kernels kernels/")
      .graph()
      .inputs()
      .cache()
      .path("--html", "FILE", "Write a page that draws the memory", arguments.html)
      .path("--kernels", "DIR", "Write the source of the generated GPU kernels", arguments.kernels);
  Subcommand(app, arguments, "check", "Compare a backend with the reference, node by node", check,
             "  rabbet check model.onnx input.npy --backend opencl")
      .graph()
      .inputs();
  describe_quantize(app, arguments);
  describe_train(app, arguments);
  Subcommand(app, arguments, "pack", "Place buffers with known lifetimes in one address range",
             pack, "  rabbet pack buffers.csv -o placed.csv --capacity 1MiB")
      .operand("BUFFERS", "A CSV file with the columns id,lower,upper,size", arguments.buffers)
      .path("-o,--output", "FILE", "Where to write them again, with offsets", arguments.output)
      .option("--capacity", "BYTES", "What they must fit in; default: as little as can be found",
              [&arguments](auto text) { arguments.capacity = parse_bytes("--capacity", text); })
      .option("--timeout", "SECONDS",
              fmt::format("Default: {} with a capacity, and {} without", kSecondsToFit,
                          kSecondsToShrink),
              [&arguments](auto text) { arguments.timeout = parse_seconds("--timeout", text); });
  Subcommand(app, arguments, "devices", "List the devices that can be used", devices,
             "  rabbet devices --json")
      .json();
}

void execute(int count, char** words) {
#ifdef RABBET_HAS_LANGUAGE
  for (const auto& [name, summary] : kPythonSubcommands) {
    if (count > 1 && std::strcmp(words[1], name) == 0)
      hand_over_to_python({words + 1, words + count});
  }
#endif
  CLI::App app("Runs ONNX, TFLite, circle and language models on this machine.", "rabbet");
  app.set_version_flag("--version", fmt::format("rabbet {}", version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(kHelpColumn);
  Arguments arguments;
  describe(app, arguments);
  app.footer(
      "Examples:\n"
      "  rabbet run mobilenet.tflite cat.jpg --labels labels.txt\n"
      "  rabbet bench model.onnx --profile\n"
      "  rabbet run --help");
  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (app.get_subcommands().empty()) throw UsageError("expected a subcommand, such as run");
}

}  // namespace
}  // namespace rabbet::cli

int main(int count, char** words) {
  using namespace rabbet::cli;
  try {
    execute(count, words);
    if (std::fflush(stdout) != 0) stop("cannot write to standard output: {}", std::strerror(errno));
    return 0;
  } catch (const UsageError& error) {
    complain(std::string(error.what()) + " (see rabbet --help)");
    return kMisused;
  } catch (const std::bad_alloc&) {
    complain("out of memory");
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return kFailed;
}
