#pragma once

#include <stdexcept>

/// Marks what libfusile exports; every other symbol is hidden.
#define FUSILE_API __attribute__((visibility("default")))

namespace fusile {

/// Every refusal: a broken model, a bad input, a missing device. The message names the cause.
class FUSILE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fusile
