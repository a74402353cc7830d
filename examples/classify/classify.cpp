// Classifies PPM images with an ImageNet model, ONNX or saved. Fusile reads and writes this program's own buffers.
//
//   classify resnet.onnx cat.ppm dog.ppm
#include <fusile/model.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <iostream>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace {

constexpr std::int64_t kSide = 224;
constexpr std::int64_t kChannels = 3;
constexpr std::int64_t kLongestSide = 1 << 14;
constexpr std::array kMeans{0.485F, 0.456F, 0.406F};
constexpr std::array kDeviations{0.229F, 0.224F, 0.225F};

struct Image {
  std::int64_t width = 0;
  std::int64_t height = 0;
  std::vector<unsigned char> samples;
};

std::int64_t read_number(std::istream& file) {
  while ((file >> std::ws).peek() == '#') file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::int64_t number = 0;
  file >> number;
  return number;
}

Image read_ppm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  file >> magic;
  Image image{.width = read_number(file), .height = read_number(file)};
  if (magic != "P6" || read_number(file) != 255 || std::min(image.width, image.height) < 1 ||
      std::max(image.width, image.height) > kLongestSide) {
    throw std::runtime_error(path + " is no binary PPM image with 8 bits a sample");
  }
  image.samples.resize(image.width * image.height * kChannels);
  if (!file.ignore().read(reinterpret_cast<char*>(image.samples.data()), std::ssize(image.samples))) {
    throw std::runtime_error(path + " is cut short");
  }
  return image;
}

/// The middle square, at the nearest pixels, with a plane for each channel.
void normalize(const Image& image, std::span<float> pixels) {
  const std::int64_t square = std::min(image.width, image.height);
  auto pixel = pixels.begin();
  for (std::int64_t channel = 0; channel < kChannels; ++channel) {
    for (std::int64_t y = 0; y < kSide; ++y) {
      const std::int64_t line = ((image.height - square) / 2) + (y * square / kSide);
      for (std::int64_t x = 0; x < kSide; ++x) {
        const std::int64_t column = ((image.width - square) / 2) + (x * square / kSide);
        const auto sample = static_cast<float>(image.samples[(((line * image.width) + column) * kChannels) + channel]);
        *pixel++ = ((sample / 255) - kMeans.at(channel)) / kDeviations.at(channel);
      }
    }
  }
}

void classify(const std::string& model_path, std::span<char*> paths) {
  const fusile::Model model = fusile::load(model_path, {.device = "auto"});
  const fusile::TensorInfo& output = model.outputs().front();
  const std::int64_t classes = output.shape && !output.shape->empty() ? output.shape->back().size.value_or(0) : 0;
  if (model.inputs().size() != 1 || classes == 0) throw std::runtime_error(model_path + " is no image classifier");

  std::vector<float> pixels(kChannels * kSide * kSide);
  std::vector<float> logits(classes);
  constexpr fusile::DType kFloat = fusile::DType::Float32;
  const fusile::NamedArrays inputs{
      {model.inputs().front().name, fusile::Array::borrow(pixels.data(), kFloat, {1, kChannels, kSide, kSide})}};
  const fusile::NamedArrays out{{output.name, fusile::Array::borrow(logits.data(), kFloat, {1, classes})}};

  for (const char* path : paths) {
    normalize(read_ppm(path), pixels);
    model.run(inputs, out);
    const auto best = std::ranges::max_element(logits);
    float total = 0;
    for (const float logit : logits) total += std::exp(logit - *best);
    std::cout << path << ": class " << best - logits.begin() << ", probability " << 1 / total << "\n";
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::span arguments(argv, argc);
  if (arguments.size() < 3) throw std::runtime_error("usage: classify MODEL IMAGE.ppm...");
  classify(arguments[1], arguments.subspan(2));
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
