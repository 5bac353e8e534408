/* Reads a handwritten digit with an MNIST model. Standard input is 28 by 28 bytes, white on black.

     cc digit.c $(pkg-config --cflags --libs rabbet) -o digit
     convert seven.png -resize '28x28!' -depth 8 gray:- | ./digit mnist.onnx */
#include <rabbet/rabbet.h>
#include <stdio.h>

enum { kSide = 28, kDigits = 10 };

int main(int count, char** words) {
  unsigned char bytes[kSide * kSide];
  if (count != 2 || fread(bytes, sizeof bytes, 1, stdin) != 1) {
    fprintf(stderr, "usage: digit MODEL < %zu bytes\n", sizeof bytes);
    return 2;
  }
  float pixels[kSide * kSide], scores[kDigits];
  for (int i = 0; i < kSide * kSide; ++i) pixels[i] = bytes[i] / 255.0f;

  const int64_t pixels_shape[] = {1, 1, kSide, kSide}, scores_shape[] = {1, kDigits};
  rabbet_model* model = NULL;
  rabbet_context* context = NULL;
  rabbet_tensor *input = NULL, *output = NULL;
  const int failed = rabbet_model_load(words[1], NULL, &model) ||
                     rabbet_context_create(model, &context) ||
                     rabbet_tensor_create(RABBET_F32, pixels_shape, 4, pixels, &input) ||
                     rabbet_tensor_create(RABBET_F32, scores_shape, 2, scores, &output) ||
                     rabbet_context_run(context, &input, 1, &output, 1);
  if (failed) {
    fprintf(stderr, "digit: %s\n", rabbet_last_error());
  } else {
    int best = 0;
    for (int digit = 1; digit < kDigits; ++digit)
      best = scores[digit] > scores[best] ? digit : best;
    printf("%d\n", best);
  }
  rabbet_tensor_destroy(output);
  rabbet_tensor_destroy(input);
  rabbet_context_destroy(context);
  rabbet_model_destroy(model);
  return failed;
}
