#include "runtime/loans.h"

#include "fusile/allocator.h"

namespace fusile {

Loans::Loans(Allocator& allocator, const LaunchList& list, const ArenaPlan& arena, std::span<const i64> sizes)
    : allocator_(allocator), list_(list), arena_(arena), sizes_(sizes) {
  const auto [bytes, offsets] = arena.layout(list.tensors, sizes);
  for (std::size_t slot = 0; slot < offsets.size(); ++slot) {
    Loan& loan = loans_[arena.life_of(slot)];
    loan.slots.emplace_back(slot, loan.bytes);
    loan.bytes += (slot + 1 < offsets.size() ? offsets[slot + 1] : bytes) - offsets[slot];
  }
}

void Loans::take_for(std::size_t stage, std::span<void*> addresses) {
  for (const int output : arena_.stages()[stage].outputs) {
    const StoredTensor& tensor = list_.tensors[output];
    addresses[output] = allocator_.allocate_output(tensor.position, bytes_of(tensor, sizes_));
  }
  for (auto& [life, loan] : loans_) {
    if (life.first != stage) continue;
    loan.memory = allocator_.allocate(loan.bytes);
    for (const auto& [slot, offset] : loan.slots) {
      for (const int tensor : arena_.slots()[slot])
        addresses[tensor] = static_cast<std::byte*>(loan.memory.get()) + offset;
    }
  }
}

void Loans::return_after(std::size_t stage) {
  std::erase_if(loans_, [&](const auto& entry) { return entry.first.second == stage; });
  for (const int input : arena_.stages()[stage].freed_inputs) allocator_.free_input(input);
}

}  // namespace fusile
