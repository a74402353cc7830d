// Loads and stores, cp.async, and TMA. An asynchronous copy poisons its destination when it starts, and fills it only
// when a thread waits for it.
#include <span>

#include "barriers.h"

namespace emulator {
namespace {

constexpr u32 kUnitBytes = 16;
constexpr u32 kMostAxes = 5;

struct TensorMap {
  u8* address;
  std::array<u64, kMostAxes> strides;
  std::array<u64, kMostAxes> extents;
  /// How many elements are moved along each axis.
  std::array<u16, kMostAxes> counts;
  std::array<u8, kMostAxes> steps;
  u8 rank;
  u8 swizzle_bytes;
  bool is_tf32;
  /// In the im2col mode, the second count is that of the pixels, and the corners bound where their windows begin.
  bool is_im2col;
  std::array<short, kMostAxes - 2> lower_corner;
  std::array<short, kMostAxes - 2> upper_corner;

  [[nodiscard]] u32 line_bytes() const { return static_cast<u32>(counts[0] * strides[0]); }
};
static_assert(sizeof(TensorMap) <= 128);

u8* global_pointer(u64 address, u32 alignment) {
  auto* const pointer = std::bit_cast<u8*>(address);
  if (address % alignment != 0) emulator_misaligned(pointer, alignment);
  return pointer;
}

bool names_shared_memory(const std::string& word) { return word.starts_with("shared"); }

Action load_or_store(const Instruction& instruction) {
  const bool is_load = instruction.has("ld");
  const bool is_shared = std::ranges::any_of(instruction.words, names_shared_memory);
  const bool may_poll = instruction.has("acquire") || instruction.has("relaxed") || instruction.has("volatile");
  const u32 bytes = std::stoi(instruction.words.back().substr(1)) / 8;
  if (bytes > sizeof(u64) || (bytes < sizeof(u32) && instruction.words.back().starts_with('s'))) instruction.refuse();
  return [=](Operands& operands) {
    if (is_load && may_poll) let_others_run();
    const int count = operands.count(is_load ? 0 : 1);
    const u64 address = operands.address(is_load ? 1 : 0);
    u8* place =
        is_shared ? shared_pointer(address, count * bytes, count * bytes) : global_pointer(address, count * bytes);
    for (int n = 0; n < count; ++n, place += bytes) {
      u64 bits = is_load ? 0 : operands.bits(1, n);
      is_load ? std::memcpy(&bits, place, bytes) : std::memcpy(place, &bits, bytes);
      if (is_load) operands.set(bits, n);
    }
  };
}

Action add_atomically(const Instruction& instruction) {
  const bool returns = instruction.has("atom");
  const bool is_float = instruction.choice({"f32", "u32", "s32"}) == 0;
  if (!instruction.has("add") || std::ranges::any_of(instruction.words, names_shared_memory)) instruction.refuse();
  return [=](Operands& operands) {
    const int first = returns ? 1 : 0;
    u32& word = *reinterpret_cast<u32*>(global_pointer(operands.address(first), sizeof(u32)));
    const u32 old = word;
    word = is_float ? std::bit_cast<u32>(std::bit_cast<float>(old) + operands.real(first + 1))
                    : old + operands.word(first + 1);
    if (returns) operands.set(old);
    if (word == old) let_others_run();
  };
}

u32 shared_address_of(u64 generic) {
  const auto* const pointer = std::bit_cast<const u8*>(generic);
  const Block* const holder = block_holding(pointer);
  // Only an access is wrong beyond the end, and not the address.
  const Block& block = holder != nullptr ? *holder : *this_thread().block;
  return shared_address(block, pointer - block.shared_memory);
}

const Block& block_of_rank(u32 rank) {
  const std::vector<Block*>& blocks = this_thread().block->cluster->blocks;
  if (rank >= blocks.size()) fault(format("the cluster has no block %u", rank));
  return *blocks[rank];
}

u32 offset_of(u32 address) { return address - shared_address(block_of_rank(address >> kRankShift), 0); }
u32 in_block(u32 address, u32 rank) { return shared_address(block_of_rank(rank), offset_of(address)); }

u64 generic_address_of(u32 address) {
  return std::bit_cast<u64>(block_of_rank(address >> kRankShift).shared_memory + static_cast<i32>(offset_of(address)));
}

Action to_shared(const Instruction& /*instruction*/) {
  return [](Operands& operands) { operands.set(shared_address_of(operands.bits(1))); };
}

Action to_generic(const Instruction& /*instruction*/) {
  return [](Operands& operands) { operands.set(generic_address_of(operands.word(1))); };
}

Action is_shared(const Instruction& /*instruction*/) {
  return [](Operands& operands) {
    operands.set(static_cast<u64>(block_holding(std::bit_cast<void*>(operands.bits(1))) != nullptr));
  };
}

Action map_address(const Instruction& instruction) {
  return [is_generic = !instruction.has("shared::cluster")](Operands& operands) {
    const u32 mapped = in_block(is_generic ? shared_address_of(operands.bits(1)) : operands.word(1), operands.word(2));
    operands.set(is_generic ? generic_address_of(mapped) : mapped);
  };
}

Action start_copy(const Instruction& instruction) {
  const bool has_size = instruction.arguments.size() > (instruction.has("L2::cache_hint") ? 4 : 3);
  return [=](Operands& operands) {
    const u32 bytes = operands.word(2);
    const u32 read_bytes = has_size ? operands.word(3) : bytes;
    const Copy copy{shared_pointer(operands.address(0), bytes, bytes),
                    global_pointer(operands.address(1), read_bytes > 0 ? bytes : 1), bytes, read_bytes};
    // So that a bad address is laid to this instruction, and not to the wait.
    copy();
    std::memset(copy.to, kPoison, bytes);
    this_thread().copies.start(copy);
  };
}

template <auto Groups>
Action commit(const Instruction& /*instruction*/) {
  return [](Operands&) { (this_thread().*Groups).commit(); };
}

template <auto Groups>
Action wait(const Instruction& instruction) {
  return [for_all = instruction.has("wait_all")](Operands& operands) {
    if (for_all) (this_thread().*Groups).commit();
    (this_thread().*Groups).wait(for_all ? 0 : operands.word(0));
  };
}

/// The part of a tensor that one instruction moves.
class Box {
 public:
  Box(const Operands& operands, int argument)
      : map_(*reinterpret_cast<const TensorMap*>(global_pointer(operands.address(argument), 64))) {
    if (operands.count(argument) != 1 + map_.rank) fault(format("the tensor map has %d axes", map_.rank));
    for (u32 axis = 0; axis < map_.rank; ++axis) {
      corner_.at(axis) = static_cast<i32>(operands.word(argument, 1 + axis));
      if (axis > 0) lines_ *= map_.counts.at(axis);
    }
    if (map_.is_im2col != operands.instruction->has("im2col")) fault("the tensor map is of another mode");
    for (u32 axis = 1; map_.is_im2col && axis + 1 < map_.rank; ++axis) {
      taps_.at(axis) = operands.word(argument + 2, axis - 1);
      if (corner_.at(axis) < map_.lower_corner.at(axis - 1) || corner_.at(axis) > last_corner(axis)) {
        fault("a window begins outside the corners");
      }
    }
    if (corner_[0] * map_.strides[0] % kUnitBytes != 0) fault("a box does not start at a multiple of 16 bytes");
  }

  [[nodiscard]] u32 bytes() const { return lines_ * map_.line_bytes(); }

  /// Between the tensor and `tile`, which lies at the shared `address`.
  void move(u8* tile, u32 address, bool is_load) const {
    const auto element_bytes = static_cast<i64>(map_.strides[0]);
    const i64 end = static_cast<i64>(map_.extents[0]) * element_bytes;
    for (u32 line = 0; line < lines_; ++line) {
      u8* const first = line_in_tensor(line);
      for (u32 unit = 0; unit < map_.line_bytes(); unit += kUnitBytes) {
        const i64 offset = (corner_[0] * element_bytes) + unit;
        const i64 inside = first == nullptr || offset < 0 ? 0 : std::clamp<i64>(end - offset, 0, kUnitBytes);
        u8* const place = tile + (swizzled(address + (line * map_.line_bytes()) + unit, map_.swizzle_bytes) - address);
        if (is_load) std::memset(place, 0, kUnitBytes);
        if (inside > 0)
          is_load ? std::memcpy(place, first + offset, inside) : std::memcpy(first + offset, place, inside);
        for (u32& word : std::span(reinterpret_cast<u32*>(place), is_load && map_.is_tf32 ? 4 : 0)) {
          word = round_to_nearest(std::bit_cast<float>(word), 13, true);
        }
      }
    }
  }

 private:
  [[nodiscard]] i64 last_corner(u32 axis) const {
    return static_cast<i64>(map_.extents.at(axis)) - 1 + map_.upper_corner.at(axis - 1);
  }

  /// Takes what `axis` counts out of `line`.
  [[nodiscard]] i64 position_along(u32 axis, u32& line) const {
    const i64 step = map_.steps.at(axis);
    if (!map_.is_im2col)
      return corner_.at(axis) + (std::exchange(line, line / map_.counts.at(axis)) % map_.counts.at(axis) * step);
    if (axis + 1 == map_.rank) return corner_.at(axis) + line;
    const i64 lower = map_.lower_corner.at(axis - 1);
    const i64 windows = ((last_corner(axis) - lower) / step) + 1;
    const i64 window = ((corner_.at(axis) - lower) / step) + line;
    line = static_cast<u32>(window / windows);
    return lower + (window % windows * step) + taps_.at(axis);
  }

  /// Null if it lies outside.
  [[nodiscard]] u8* line_in_tensor(u32 line) const {
    u8* first = map_.address;
    for (u32 axis = 1; axis < map_.rank; ++axis) {
      const auto position = static_cast<u64>(position_along(axis, line));
      if (position >= map_.extents.at(axis)) return nullptr;
      first += position * map_.strides.at(axis);
    }
    return first;
  }

  TensorMap map_;
  std::array<i64, kMostAxes> corner_{};
  std::array<i64, kMostAxes> taps_{};
  u32 lines_ = 1;
};

constexpr u32 kBoxAlignment = 128;

Action load_box(const Instruction& instruction) {
  return [is_multicast = instruction.has("multicast::cluster")](Operands& operands) {
    const Box box(operands, 1);
    const auto address = static_cast<u32>(operands.address(0));
    const u32 ranks = is_multicast ? operands.word(3) : 1U << (address >> kRankShift);
    for (u32 rank = 0; ranks >> rank != 0; ++rank) {
      if ((ranks >> rank & 1) == 0) continue;
      u8* const tile = shared_pointer(in_block(address, rank), box.bytes(), kBoxAlignment);
      std::memset(tile, kPoison, box.bytes());
      start_transfer(in_block(operands.address(2), rank), box.bytes(), [=] { box.move(tile, address, true); });
    }
  };
}

Action move_box(const Instruction& instruction) {
  if (instruction.has("im2col_no_offs") || (instruction.has("im2col") && instruction.has("multicast::cluster"))) {
    instruction.refuse();
  }
  if (!instruction.has("bulk_group")) return load_box(instruction);
  return [](Operands& operands) {
    const Box box(operands, 0);
    const auto address = static_cast<u32>(operands.address(1));
    u8* const tile = shared_pointer(address, box.bytes(), kBoxAlignment);
    this_thread().bulk_stores.start([=] { box.move(tile, address, false); });
  };
}

Action copy_in_bulk(const Instruction& instruction) {
  if (instruction.has("multicast::cluster")) instruction.refuse();
  const std::array is_shared{names_shared_memory(instruction.words.at(3)),
                             names_shared_memory(instruction.words.at(4))};
  return [=](Operands& operands) {
    const u32 bytes = operands.word(2);
    if (bytes % kUnitBytes != 0) fault(format("a bulk copy of %u bytes", bytes));
    const auto pointer = [&](int argument) {
      const u64 address = operands.address(argument);
      return is_shared.at(argument) ? shared_pointer(address, bytes, kUnitBytes) : global_pointer(address, kUnitBytes);
    };
    const Copy copy{pointer(0), pointer(1), bytes, bytes};
    std::memset(copy.to, kPoison, bytes);
    is_shared[0] ? start_transfer(operands.address(3), bytes, copy) : this_thread().bulk_stores.start(copy);
  };
}

}  // namespace

void Copy::operator()() const {
  std::memset(to, 0, bytes);
  if (read_bytes > 0) std::memcpy(to, from, read_bytes);
}

extern "C" Result cuTensorMapEncodeTiled(TensorMap* map, int type, u32 rank, u8* address, const u64* extents,
                                         const u64* strides, const u32* box, const u32* steps, int interleave,
                                         int swizzle, int /*promotion*/, int fill) {
  constexpr std::array<u32, 12> kElementBytes{1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4};
  constexpr int kTf32 = 11;
  const auto invalid = [](const char* what) { return refuse(Result::InvalidValue, what); };
  if (setting("CAPABILITY") < kHopper) return invalid("only Hopper and later cards have tensor maps");
  if (interleave != 0 || fill != 0) return invalid("the emulator neither interleaves nor fills with NaN");
  if (rank == 0 || rank > kMostAxes || std::bit_cast<u64>(address) % kUnitBytes != 0) return invalid("rank or address");
  *map = {.address = address,
          .rank = static_cast<u8>(rank),
          .swizzle_bytes = static_cast<u8>(kUnitBytes << swizzle),
          .is_tf32 = type == kTf32};
  for (u32 axis = 0; axis < rank; ++axis) {
    if (extents[axis] == 0 || extents[axis] > u64{1} << 32) return invalid("an extent is out of range");
    if (box[axis] == 0 || box[axis] > 256 || steps[axis] == 0 || steps[axis] > 8) return invalid("box or step");
    const u64 stride = axis == 0 ? kElementBytes.at(type) : strides[axis - 1];
    if (axis > 0 && (stride % kUnitBytes != 0 || stride >= u64{1} << 40)) return invalid("a stride is out of range");
    map->strides.at(axis) = stride;
    map->extents.at(axis) = extents[axis];
    // The first axis has no step.
    map->steps.at(axis) = axis == 0 ? 1 : steps[axis];
    map->counts.at(axis) = (box[axis] + map->steps.at(axis) - 1) / map->steps.at(axis);
  }
  if (map->line_bytes() % kUnitBytes != 0 || (swizzle != 0 && map->line_bytes() > map->swizzle_bytes)) {
    return invalid("the lines of the box are no multiple of 16 bytes, or longer than the swizzle");
  }
  return Result::Success;
}

extern "C" Result cuTensorMapEncodeIm2col(TensorMap* map, int type, u32 rank, u8* address, const u64* extents,
                                          const u64* strides, const int* lower_corner, const int* upper_corner,
                                          u32 channels, u32 pixels, const u32* steps, int interleave, int swizzle,
                                          int promotion, int fill) {
  constexpr std::array kLargestCorners{32767, 127, 15};
  if (rank < 3 || rank > kMostAxes) return refuse(Result::InvalidValue, "rank");
  const std::array<u32, kMostAxes> box{channels, 1, 1, 1, 1};
  const Result result = cuTensorMapEncodeTiled(map, type, rank, address, extents, strides, box.data(), steps,
                                               interleave, swizzle, promotion, fill);
  if (result != Result::Success) return result;
  map->is_im2col = true;
  map->counts[1] = pixels;
  for (u32 axis = 0; axis + 2 < rank; ++axis) {
    const auto [least, most] = std::minmax(lower_corner[axis], upper_corner[axis]);
    if (std::max(-least - 1, most) > kLargestCorners.at(rank - 3)) return refuse(Result::InvalidValue, "a corner");
    map->lower_corner.at(axis) = static_cast<short>(lower_corner[axis]);
    map->upper_corner.at(axis) = static_cast<short>(upper_corner[axis]);
  }
  return Result::Success;
}

std::vector<Decoder> copy_instructions() {
  return {{"ld", load_or_store},
          {"st", load_or_store},
          {"atom", add_atomically},
          {"red", add_atomically},
          {"cvta.to.shared", to_shared},
          {"cvta.shared", to_generic},
          {"isspacep.shared", is_shared},
          {"mapa", map_address, kHopper},
          {"cp.async.ca", start_copy},
          {"cp.async.cg", start_copy},
          {"cp.async.commit_group", commit<&Thread::copies>},
          {"cp.async.wait_group", wait<&Thread::copies>},
          {"cp.async.wait_all", wait<&Thread::copies>},
          {"cp.async.bulk", copy_in_bulk, kHopper},
          {"cp.async.bulk.tensor", move_box, kHopper},
          {"cp.async.bulk.commit_group", commit<&Thread::bulk_stores>, kHopper},
          {"cp.async.bulk.wait_group", wait<&Thread::bulk_stores>, kHopper},
          {"cp.async.bulk.prefetch", do_nothing, kHopper},
          {"prefetch", do_nothing},
          {"createpolicy", do_nothing}};
}

}  // namespace emulator
