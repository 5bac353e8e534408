#include <unistd.h>

#include <cstring>

#include "base/json.h"
#include "commands/commands.h"
#include "io/messages.h"
#include "io/signals.h"

namespace rabbet::cli {
namespace {

void write_now(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    stop("cannot write to standard output: {}", std::strerror(errno));
  }
}

// The text ends in a new line, also where a failure or, on a terminal, a signal cuts it short.
void stream(Generation& generation) {
  const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  std::optional<LastWords> new_line;
  if (on_terminal) new_line.emplace(STDOUT_FILENO, "\n");
  bool has_begun = false;
  try {
    for (const std::string& piece : generation) {
      write_now(on_terminal ? printable(piece, "\n\t") : piece);
      has_begun = true;
    }
  } catch (const Error&) {
    if (has_begun) write_now("\n");
    throw;
  }
  write_now("\n");
}

void print_whole(Generation& generation) {
  std::string text;
  const auto print = [&](const Json& stop_reason) {
    Json tokens = Json::array();
    for (const int32_t id : generation.tokens()) tokens.push(id);
    write_now(Json::object({{"text", text},
                            {"tokens", tokens},
                            {"prompt_size", generation.prompt_size()},
                            {"stop_reason", stop_reason}})
                  .line());
  };
  try {
    for (const std::string& piece : generation) text += piece;
  } catch (const Error&) {
    print({});
    throw;
  }
  print(name_of(generation.stop_reason()));
}

}  // namespace

void generate(const Arguments& arguments) {
  const LanguageModel model(arguments.model, arguments.options);
  Generation generation = model.generate(arguments.prompt, arguments.generating);
  if (arguments.json) return print_whole(generation);
  stream(generation);
  if (generation.stop_reason() == Generation::StopReason::max_tokens &&
      !arguments.language_options.contains("--max-tokens")) {
    Notes notes;
    notes.add(fmt::format("stopped after {} tokens; --max-tokens allows more",
                          generation.tokens().size()));
    notes.show();
  }
}

}  // namespace rabbet::cli
