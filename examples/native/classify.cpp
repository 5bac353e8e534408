// Names what each frame of a video shows, with a quantized MobileNet that takes uint8 pixels.
//
//   ffmpeg -i clip.mp4 -s 224x224 -f rawvideo -pix_fmt rgb24 - | classify model.tflite labels.txt
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <rabbet/rabbet.hpp>

int main(int count, char** words) try {
  if (count != 3) throw std::runtime_error("usage: classify MODEL LABELS < FRAMES");
  std::vector<std::string> labels;
  std::ifstream file(words[2]);
  for (std::string line; std::getline(file, line);) labels.push_back(line);

  const rabbet::Model model(words[1]);
  rabbet::Context context(model);
  const rabbet::Tensor frame(rabbet::DType::u8, model.inputs().at(0).stored_shape);
  // After the first frame this is written in place, so the loop allocates nothing.
  rabbet::Tensor scores;
  while (std::fread(frame.data(), frame.bytes(), 1, stdin) == 1) {
    context.run(std::span(&frame, 1), std::span(&scores, 1));
    const std::span<uint8_t> values = scores.as<uint8_t>();
    std::puts(labels.at(std::max_element(values.begin(), values.end()) - values.begin()).c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "classify: %s\n", error.what());
  return 1;
}
