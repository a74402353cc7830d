// The states of a loop that its gradient keeps, when the number of trips is not known.
//
// Trips are numbered in a base, and there is a slot for each digit of each place. A state goes to that of its last
// digit that is not zero. Going backward, the states between two such checkpoints are computed once for each place.
#pragma once

#include "fusile/transforms.h"

namespace fusile::lazy {

class Checkpoints {
 public:
  /// The base is as large as a fixed amount of memory allows.
  explicit Checkpoints(const Tensors& state);

  /// The slots for each part of the state, with `initial` as that before the first trip.
  [[nodiscard]] Tensors start(const Tensors& initial) const;
  /// With the state after so many `trips`.
  [[nodiscard]] Tensors write(Tensors slots, const Tensors& state, const Tensor& trips) const;
  [[nodiscard]] Tensors read(const Tensors& slots, const Tensor& trips) const;

  /// Of the states before that after `trips`, the latest that is certain to be in its slot.
  [[nodiscard]] Tensor latest_before(const Tensor& trips) const;
  /// Once the state after `trips` has been written, all from this one up to it are in their slots.
  [[nodiscard]] Tensor first_of_run(const Tensor& trips) const { return trips - (trips % base_); }

 private:
  [[nodiscard]] Tensor trailing_zeros(const Tensor& trips) const;
  [[nodiscard]] Tensor slot_of(const Tensor& trips) const;

  std::int64_t base_ = 2;
  std::int64_t places_ = 2;
};

}  // namespace fusile::lazy
