// Trains a small convolutional network to tell which way the stripes in a noisy image run.
#include <fusile/layers.h>
#include <fusile/transforms.h>

#include <cmath>
#include <cstdint>
#include <iostream>
#include <numbers>
#include <string>

namespace {

using fusile::DType;
using fusile::Tensor;
using fusile::Tensors;

constexpr std::int64_t kSide = 16;
constexpr std::int64_t kDirections = 4;
constexpr std::int64_t kBatch = 64;
constexpr int kSteps = 400;

struct Examples {
  Tensor images;
  Tensor labels;
};

Examples draw_examples(const Tensor& key, std::int64_t count) {
  const Tensor labels = floor(uniform(derive_key(key, 0), {count, 1, 1, 1}, 0, kDirections));
  const Tensor angle = labels * (std::numbers::pi / kDirections);
  const Tensor phase = uniform(derive_key(key, 1), {count, 1, 1, 1}, 0, 2 * std::numbers::pi);
  const Tensor x = fusile::arange(0, kSide, 1, DType::Float32);
  const Tensor stripes = sin((x * cos(angle)) + (expand_dims(x, {1}) * sin(angle)) + phase);
  return {stripes + normal(derive_key(key, 2), stripes.shape(), 0, 1.5),
          astype(reshape(labels, {count}), DType::Int64)};
}

Tensors initial_weights(const std::string& device) {
  Tensors weights;
  for (const fusile::Extents& shape : {fusile::Extents{8, 1, 3, 3}, {16, 8, 3, 3}, {kDirections, 16}}) {
    const Tensor matrix = fusile::normal(weights.size(), shape, 0, 1, DType::Float32, device);
    weights.push_back(matrix * std::sqrt(2.0 * static_cast<double>(shape[0]) / static_cast<double>(matrix.size())));
    weights.push_back(fusile::zeros({shape[0]}, DType::Float32, device));
  }
  return weights;
}

Tensor classify(const Tensors& weights, const Tensor& images) {
  Tensor x = images;
  for (const std::size_t layer : {0, 2}) {
    x = relu(conv(x, weights[layer], {.padding = {{1, 1}, {1, 1}}}) + expand_dims(weights[layer + 1], {1, 2}));
    x = pool(x, fusile::Pooling::Max, {2, 2}, {.strides = {2, 2}});
  }
  return matmul(mean(x, {2, 3}), transpose(weights[4])) + weights[5];
}

/// Takes the weights, their velocities and a key. Gives the same for the next step.
Tensors descend(const Tensors& state) {
  const std::size_t count = state.size() / 2;
  const Examples batch = draw_examples(state.back(), kBatch);
  const auto loss = [&](const Tensors& weights) {
    return Tensors{mean(cross_entropy(classify(weights, batch.images), batch.labels))};
  };
  const Tensors gradients = fusile::grad(loss)({state.begin(), state.begin() + std::ssize(state) / 2});
  Tensors next = state;
  for (std::size_t i = 0; i < count; ++i) {
    next[count + i] = (0.9 * state[count + i]) + gradients[i];
    next[i] = state[i] - (0.02 * next[count + i]);
  }
  next.back() = derive_key(state.back(), 3);
  return next;
}

double accuracy(const Tensors& weights, const Examples& examples) {
  return mean(argmax(classify(weights, examples.images), 1) == examples.labels).item();
}

}  // namespace

int main(int argc, char** argv) try {
  Tensors state = initial_weights(argc > 1 ? argv[1] : "auto");
  for (const Tensor& weight : Tensors(state)) state.push_back(zeros_like(weight));
  state.push_back(fusile::derive_key(1, 0));

  const Examples unseen = draw_examples(2, 1000);
  std::cout << "accuracy before training: " << accuracy(state, unseen) << '\n';
  const fusile::TensorFunction step = fusile::jit(descend);
  for (int i = 0; i < kSteps; ++i) state = step(state);
  const double after = accuracy(state, unseen);
  std::cout << "accuracy after " << kSteps << " steps: " << after << '\n';
  return after > 0.9 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
