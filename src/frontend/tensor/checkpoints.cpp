#include "frontend/tensor/checkpoints.h"

#include <algorithm>
#include <bit>

#include "frontend/tensor/function.h"
#include "frontend/tensor/node.h"

namespace fusile::lazy {
namespace {

constexpr i64 kBytesOfSlots = 64 << 20;
constexpr i64 kLargestBase = 256;
// The places need not number more trips than this. Beyond what they do, states are reached from the start.
constexpr int kBitsOfTrips = 24;

}  // namespace

Checkpoints::Checkpoints(const Tensors& state) {
  i64 bytes = 1;
  for (const Tensor& x : state) bytes += static_cast<i64>(x.impl()->type.bytes());
  const i64 slots = kBytesOfSlots / bytes;
  const auto places_for = [](i64 base) { return ceil_divide(kBitsOfTrips, std::countr_zero<std::uint64_t>(base)); };
  while (base_ < kLargestBase && 2 * base_ * places_for(2 * base_) <= slots) base_ *= 2;
  // Even a large state has a few, or it would be computed again far too often.
  constexpr i64 kFewestPlaces = 4;
  places_ = std::min(places_for(base_), std::max(slots / base_, kFewestPlaces));
}

Tensors Checkpoints::start(const Tensors& initial) const {
  Tensors slots;
  for (const Tensor& x : initial) slots.push_back(broadcast_to(x, joined({base_ * places_}, x.shape())));
  return slots;
}

Tensors Checkpoints::write(Tensors slots, const Tensors& state, const Tensor& trips) const {
  const Tensor slot = slot_of(trips);
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i] = scatter(slots[i], {slot}, state[i]);
  return slots;
}

Tensors Checkpoints::read(const Tensors& slots, const Tensor& trips) const {
  const Tensor slot = slot_of(trips);
  Tensors state;
  for (const Tensor& all : slots) state.push_back(take(all, slot, 0));
  return state;
}

Tensor Checkpoints::trailing_zeros(const Tensor& trips) const {
  return sum(astype(trips % pow(base_, arange(1, places_ + 1)) == 0, DType::Int64));
}

/// No digit is zero, so the first two slots of that kind are free: for the start, and for a trip with only zeros.
Tensor Checkpoints::slot_of(const Tensor& trips) const {
  const Tensor place = trailing_zeros(trips);
  const Tensor digit = floor_divide(trips, pow(base_, place)) % base_;
  return where(place < places_, (place * base_) + digit, where(trips > 0, base_, 0));
}

Tensor Checkpoints::latest_before(const Tensor& trips) const {
  const Tensor place = trailing_zeros(trips);
  const Tensor earlier = trips - pow(base_, place);
  return where(place < places_, earlier, 0);
}

}  // namespace fusile::lazy
