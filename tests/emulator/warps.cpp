// The instructions by which the lanes of a warp trade values.
#include "barriers.h"

namespace emulator {
namespace {

/// `result(values, present, lane)` gives a lane's result from the second argument of all. The last one is the mask.
template <typename Compute>
Action across_lanes(const Instruction& instruction, Compute result) {
  const Meeting meeting = [=](const Lanes& lanes) {
    std::array<u32, kLanes> values{};
    for (int lane = 0; lane < kLanes; ++lane)
      values.at(lane) = lanes.at(lane) != nullptr ? lanes.at(lane)->word(1) : ~0U;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lanes.at(lane) != nullptr) lanes.at(lane)->set(result(values, lanes, lane));
    }
  };
  const int mask = static_cast<int>(instruction.arguments.size()) - 1;
  return [=](Operands& operands) { meet_warp(operands.word(mask), meeting); };
}

using Words = std::array<u32, kLanes>;

template <typename Test>
u32 lanes_where(const Lanes& lanes, const Test& test) {
  u32 mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= static_cast<u32>(lanes.at(lane) != nullptr && test(lane)) << lane;
  return mask;
}

Action shuffle(const Instruction& instruction) {
  const int mode = instruction.choice({"up", "down", "bfly", "idx"});
  if (instruction.arguments[0].values.size() > 1) instruction.refuse();
  return across_lanes(instruction, [=](const Words& values, const Lanes& lanes, int lane) {
    const int operand = static_cast<int>(lanes.at(lane)->word(2) % kLanes);
    const u32 limits = lanes.at(lane)->word(3);
    const int segment = static_cast<int>((limits >> 8) % kLanes);
    const int limit = (lane & segment) | (static_cast<int>(limits % kLanes) & ~segment);
    const int source =
        std::array{lane - operand, lane + operand, lane ^ operand, (lane & segment) | (operand & ~segment)}.at(mode);
    return values.at((mode == 0 ? source >= limit : source <= limit) ? source : lane);
  });
}

Action vote(const Instruction& instruction) {
  const int mode = instruction.choice({"ballot", "any", "all"});
  return across_lanes(instruction, [=](const Words& values, const Lanes& lanes, int) {
    const u32 ayes = lanes_where(lanes, [&](int lane) { return values.at(lane) != 0; });
    return mode == 0 ? ayes
                     : static_cast<u32>(mode == 1 ? ayes != 0 : ayes == lanes_where(lanes, [](int) { return true; }));
  });
}

Action match(const Instruction& instruction) {
  return across_lanes(instruction, [](const Words& values, const Lanes& lanes, int own) {
    return lanes_where(lanes, [&](int lane) { return values.at(lane) == values.at(own); });
  });
}

Action reduce(const Instruction& instruction) {
  const int mode = instruction.choice({"add", "min", "max", "and", "or", "xor"});
  const bool is_signed = instruction.has("s32");
  return across_lanes(instruction, [=](const Words& values, const Lanes& lanes, int own) {
    const auto at = [&](int lane) { return is_signed ? i64{static_cast<i32>(values.at(lane))} : i64{values.at(lane)}; };
    i64 a = at(own);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane == own || lanes.at(lane) == nullptr) continue;
      const i64 b = at(lane);
      a = std::array{a + b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b}.at(mode);
    }
    return static_cast<u32>(a);
  });
}

Action synchronize(const Instruction& /*instruction*/) {
  return [](Operands& operands) { meet_warp(operands.word(0), [](const Lanes&) {}); };
}

}  // namespace

std::vector<Decoder> warp_instructions() {
  return {{"shfl.sync", shuffle},
          {"vote.sync", vote},
          {"match.any.sync.b32", match},
          {"redux.sync", reduce},
          {"bar.warp.sync", synchronize}};
}

}  // namespace emulator
