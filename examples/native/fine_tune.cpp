// Fine-tunes an MNIST model on your own handwriting. Standard input is records of one byte for the
// digit, and then 28 by 28 bytes, white on black.
//
//   fine_tune mnist.onnx mine.onnx < records
#include <algorithm>
#include <cstdio>
#include <rabbet/train.hpp>

int main(int count, char** words) try {
  if (count != 3) throw std::runtime_error("usage: fine_tune MODEL OUT < RECORDS");
  constexpr int kSide = 28;
  rabbet::TrainOptions options;
  options.learning_rate = 3e-4;
  rabbet::Trainer trainer(words[1], options);

  const rabbet::Tensor pixels(rabbet::DType::f32, {1, 1, kSide, kSide});
  const rabbet::Tensor digit(rabbet::DType::i64, {1});
  const rabbet::Tensors inputs{{trainer.inputs().at(0).name, pixels}};
  unsigned char record[1 + kSide * kSide];
  while (std::fread(record, sizeof record, 1, stdin) == 1) {
    digit.as<int64_t>()[0] = record[0];
    std::transform(record + 1, std::end(record), pixels.as<float>().begin(),
                   [](float level) { return level / 255; });
    std::printf("loss %.4f\n", trainer.step(inputs, digit));
  }
  trainer.save(words[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fine_tune: %s\n", error.what());
  return 1;
}
