#include "graph/winograd_form.h"

namespace fusile {

bool suits_winograd(const Node& convolution, const Shape& filter) {
  const auto& steps = convolution.get<ConvolutionSteps>();
  const std::vector<i64> ones{1, 1};
  return convolution.type.dtype == DType::Float32 && steps.groups == 1 && steps.strides == ones &&
         steps.dilations == ones && filter[2] == kWinogradWindow && filter[3] == kWinogradWindow &&
         filter[1].bounds().min >= kFewestWinogradChannels;
}

}  // namespace fusile
