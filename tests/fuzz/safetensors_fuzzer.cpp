// Hugging Face folders. An input is a config.json, and then a model.safetensors.
#include <filesystem>
#include <fstream>

#include "models.h"
#include "sections.h"

namespace rabbet::fuzz {
namespace {

struct TemporaryFolder {
  TemporaryFolder() {
    if (mkdtemp(path.data()) == nullptr) std::abort();
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  void write(const std::string& name, std::string_view content) const {
    std::ofstream(path + "/" + name, std::ios::binary) << content;
  }

  std::string path = std::filesystem::temp_directory_path() / "rabbet-fuzz-XXXXXX";
};

// The size of the header, the header, and the tensors.
std::string with_changed_header(std::string_view weights, Dice& dice) {
  uint64_t size = 0;
  weights.copy(reinterpret_cast<char*>(&size), sizeof size);
  std::string header(weights.substr(sizeof size, size));
  const std::string_view tensors = weights.substr(sizeof size + header.size());
  mutate_json(header, dice);
  size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size)
      .append(header)
      .append(tensors);
}

void mutate_folder(std::string& input, Dice& dice) {
  std::string_view weights = input;
  std::string config = take_section(weights);
  if (dice.one_in(3)) {
    input = config + '\0' + with_changed_header(weights, dice);
  } else {
    mutate_json(config, dice);
    input = config + '\0' + std::string(weights);
  }
}

}  // namespace
}  // namespace rabbet::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const rabbet::fuzz::TemporaryFolder folder;
  std::string_view rest(data, size);
  folder.write("config.json", rabbet::fuzz::take_section(rest));
  folder.write("model.safetensors", rest);
  return rabbet::fuzz::exercise_folder(folder.path, std::hash<std::string_view>()({data, size}));
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  return rabbet::fuzz::mutate(data, size, most, seed, rabbet::fuzz::mutate_folder);
}
