// The tensor cores: ldmatrix, mma.sync and wgmma.
#include "barriers.h"

namespace emulator {
namespace {

constexpr int kRows = 16;
constexpr int kLineBytes = 16;
// The depth of one instruction.
constexpr int kDepthWords = 8;
constexpr int kMostDepth = 32;
constexpr int kMostColumns = 256;

enum class Element : u8 { Float16, BFloat16, Tf32, Int8, UInt8 };

Element element_of(const Instruction& instruction, const std::string& name) {
  constexpr std::array<std::string_view, 5> kNames{"f16", "bf16", "tf32", "s8", "u8"};
  const auto* const found = std::ranges::find(kNames, name);
  if (found == kNames.end()) instruction.refuse();
  return static_cast<Element>(found - kNames.begin());
}

int count_in_word(Element element) { return element == Element::Tf32 ? 1 : element < Element::Tf32 ? 2 : 4; }

/// Writes the elements of a word `stride` apart. Sums of bytes over one instruction's depth are exact as floats.
void unpack(Element element, u32 word, float* to, std::ptrdiff_t stride) {
  if (element == Element::Tf32) {
    *to = std::bit_cast<float>(word >> 13 << 13);
  } else if (element < Element::Tf32) {
    const auto low = static_cast<u16>(word);
    const auto high = static_cast<u16>(word >> 16);
    to[0] = element == Element::Float16 ? from_float16(low) : from_bfloat16(low);
    to[stride] = element == Element::Float16 ? from_float16(high) : from_bfloat16(high);
  } else {
    for (int n = 0; n < 4; ++n) to[n * stride] = static_cast<float>(byte_of(word, n, element == Element::Int8));
  }
}

/// A warp's operands and their product. Only one is in use at a time.
struct Matrices {
  using Eight = float __attribute__((vector_size(32)));

  alignas(Eight) float left[kMostDepth][kRows];
  alignas(Eight) float right[kMostDepth][kMostColumns];
  alignas(Eight) float product[kRows][kMostColumns];

  /// Register `n` of a lane's fragment.
  void set_left(Element element, int lane, int n, u32 word) {
    unpack(element, word, &left[((n / 2 * 4) + (lane % 4)) * count_in_word(element)][(n % 2 * 8) + (lane / 4)], kRows);
  }

  void multiply(int depth, int columns) {
    for (int column = 0; column < columns; column += 8) {
      for (int first_row = 0; first_row < kRows; first_row += 8) {
        Eight sums[8]{};
        for (int k = 0; k < depth; ++k) {
          const Eight line = *reinterpret_cast<const Eight*>(&right[k][column]);
#pragma GCC unroll 8
          for (int row = 0; row < 8; ++row) sums[row] += left[k][first_row + row] * line;
        }
        for (int row = 0; row < 8; ++row) *reinterpret_cast<Eight*>(&product[first_row + row][column]) = sums[row];
      }
    }
  }

  /// What goes to sum `n` of a lane.
  [[nodiscard]] float sum(int lane, int n) const {
    return product[(n / 2 % 2 * 8) + (lane / 4)][(n / 4 * 8) + (lane % 4 * 2) + (n % 2)];
  }
};

Matrices matrices;

Action move_matrices(const Instruction& instruction) {
  if (!instruction.has("m8n8") || !instruction.has("b16")) instruction.refuse();
  const bool is_load = instruction.has("ldmatrix");
  const bool transposes = instruction.has("trans");
  return with_whole_warp([=](const Lanes& lanes) {
    const int count = lanes[0]->count(is_load ? 0 : 1);
    std::array<u16*, kLanes> lines{};
    for (int n = 0; n < 8 * count; ++n) {
      lines[n] = reinterpret_cast<u16*>(shared_pointer(lanes[n]->address(is_load ? 1 : 0), kLineBytes, kLineBytes));
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int n = 0; n < count; ++n) {
        const auto element = [&](int half) -> u16& {
          const int along = (lane % 4 * 2) + half;
          return transposes ? lines[(8 * n) + along][lane / 4] : lines[(8 * n) + (lane / 4)][along];
        };
        if (is_load) {
          lanes[lane]->set(u32{element(1)} << 16 | element(0), n);
        } else {
          for (const int half : {0, 1}) element(half) = lanes[lane]->word(1, n) >> (16 * half);
        }
      }
    }
  });
}

/// Eight or sixteen rows, with a depth of four.
Action multiply_doubles(const Instruction& instruction) {
  if (!instruction.words.at(3).ends_with("n8k4")) instruction.refuse();
  return with_whole_warp([](const Lanes& lanes) {
    const auto element = [&](int lane, int argument, int n) {
      return std::bit_cast<double>(lanes[lane]->bits(argument, n));
    };
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int n = 0; n < lanes[lane]->count(0); ++n) {
        double sum = element(lane, 3, n);
        const int column = (lane % 4 * 2) + (n % 2);
        for (int k = 0; k < 4; ++k) sum += element((lane / 4 * 4) + k, 1, n / 2) * element((column * 4) + k, 2, 0);
        lanes[lane]->set(std::bit_cast<u64>(sum), n);
      }
    }
  });
}

Action multiply_in_warp(const Instruction& instruction) {
  if (instruction.has("f64")) return multiply_doubles(instruction);
  const auto types = instruction.words.end() - 4;
  const Element left = element_of(instruction, types[1]);
  const Element right = element_of(instruction, types[2]);
  const bool is_float = types[0] == "f32";
  if (!instruction.words.at(3).starts_with("m16n8k") || instruction.has("satfinite") ||
      (!is_float && types[0] != "s32")) {
    instruction.refuse();
  }
  return with_whole_warp([=](const Lanes& lanes) {
    const int words = lanes[0]->count(2);
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int n = 0; n < 2 * words; ++n) matrices.set_left(left, lane, n, lanes[lane]->word(1, n));
      for (int n = 0; n < words; ++n) {
        unpack(right, lanes[lane]->word(2, n), &matrices.right[((4 * n) + (lane % 4)) * count_in_word(right)][lane / 4],
               kMostColumns);
      }
    }
    matrices.multiply(4 * words * count_in_word(left), 8);
    for (int lane = 0; lane < kLanes; ++lane) {
      Operands& operands = *lanes[lane];
      for (int n = 0; n < 4; ++n) {
        const float more = matrices.sum(lane, n);
        is_float ? operands.set_real(operands.real(3, n) + more, n)
                 : operands.set(operands.word(3, n) + static_cast<u32>(static_cast<i32>(more)), n);
      }
    }
  });
}

/// An operand of wgmma in shared memory.
struct Described {
  u64 descriptor;
  bool is_transposed;

  /// Writes the steps of the depth `pitch` apart, for `count` rows or columns from `first` on.
  void read(Element element, u32 first, u32 count, float* to, std::ptrdiff_t pitch) const {
    const auto field = [&](int shift) { return static_cast<u32>(descriptor >> shift & 0x3fff) << 4; };
    const u32 span = std::array{16, 128, 64, 32}.at(descriptor >> 62);
    const u32 leading = field(16);
    const u32 stride = field(32);
    const u32 start = field(0) | this_thread().block->rank << kRankShift;
    const std::ptrdiff_t in_word = count_in_word(element);
    const auto unpack_unit = [&](u32 offset, float* place, std::ptrdiff_t step) {
      const auto* const words = reinterpret_cast<u32*>(shared_pointer(swizzled(start + offset, span), kLineBytes, 1));
      for (int n = 0; n < 4; ++n) unpack(element, words[n], place + (n * in_word * step), step);
    };
    if (!is_transposed) {
      for (u32 outer = first; outer < first + count; ++outer) {
        const u32 line = (outer / 8 * stride) + (outer % 8 * span);
        unpack_unit(line, to + (outer - first), pitch);
        unpack_unit(line + (span == kLineBytes ? leading : kLineBytes), to + (outer - first) + (4 * in_word * pitch),
                    pitch);
      }
      return;
    }
    const auto [panel_bytes, eight_lines] =
        span == kLineBytes ? std::pair(stride, leading) : std::pair(leading, stride);
    for (u32 k = 0; k < 2 * kDepthWords; ++k) {
      for (u32 outer = first; outer < first + count; outer += 8) {
        unpack_unit((2 * outer / span * panel_bytes) + (2 * outer % span) + (k / 8 * eight_lines) + (k % 8 * span),
                    to + (k * pitch) + (outer - first), 1);
      }
    }
  }
};

/// Each lane leaves its registers in the warp's record. Shared memory is read, and the sums are written, at the wait.
Action start_product(const Instruction& instruction) {
  const auto types = instruction.words.end() - 3;
  const Element element = element_of(instruction, types[1]);
  if (types[0] != "f32" || !instruction.words.at(4).starts_with("m64n")) instruction.refuse();
  const bool is_in_registers = instruction.arguments.at(1).values.size() > 1;
  const int sums = static_cast<int>(instruction.arguments[0].values.size());
  const int last = static_cast<int>(instruction.arguments.size()) - 1;
  const bool may_transpose = element != Element::Tf32;
  return [=](Operands& operands) {
    Thread& thread = this_thread();
    CommitGroups<Product>& products = thread.warp->products;
    if (thread.products == products.started()) {
      const Described left{operands.bits(1), may_transpose && !is_in_registers && operands.word(last - 1) != 0};
      const Described right{operands.bits(2), may_transpose && operands.word(last) != 0};
      const bool keeps_sums = operands.word(3) != 0;
      const auto sign = static_cast<float>(static_cast<i32>(operands.word(4) * operands.word(5)));
      const u32 first_row = thread.index.x / kLanes % 4 * kRows;
      products.start({.multiply = [=](const Product& product) {
        if (!is_in_registers) left.read(element, first_row, kRows, matrices.left[0], kRows);
        for (int n = 0; is_in_registers && n < 4 * kLanes; ++n) {
          matrices.set_left(element, n / 4, n % 4, product.left[n / 4][n % 4]);
        }
        right.read(element, 0, 2 * sums, matrices.right[0], kMostColumns);
        matrices.multiply(kDepthWords * count_in_word(element), 2 * sums);
        for (int lane = 0; lane < kLanes; ++lane) {
          float* const own = product.sums[lane];
          for (int n = 0; n < sums; ++n) own[n] = (keeps_sums ? own[n] : 0) + (sign * matrices.sum(lane, n));
        }
      }});
    }
    Product& product = products.at(thread.products++);
    const auto sum = [&](int n) {
      return static_cast<float*>(operands.addresses[operands.instruction->arguments[0].values[n].number]);
    };
    if (sum(sums - 1) != sum(0) + sums - 1) fault("the emulator needs the sums of a wgmma in one array");
    product.sums[thread.lane] = sum(0);
    for (int n = 0; is_in_registers && n < 4; ++n) product.left[thread.lane][n] = operands.word(1, n);
  };
}

Action commit_products(const Instruction& /*instruction*/) {
  return with_whole_warp([](const Lanes&) { this_thread().warp->products.commit(); });
}

Action await_products(const Instruction& /*instruction*/) {
  return with_whole_warp([](const Lanes& lanes) { this_thread().warp->products.wait(lanes[0]->word(0)); });
}

}  // namespace

std::vector<Decoder> matrix_instructions() {
  return {{"ldmatrix.sync.aligned", move_matrices},     {"stmatrix.sync.aligned", move_matrices, kHopper},
          {"mma.sync.aligned", multiply_in_warp},       {"wgmma.mma_async.sync.aligned", start_product, kHopper},
          {"wgmma.fence", do_nothing, kHopper},         {"wgmma.commit_group", commit_products, kHopper},
          {"wgmma.wait_group", await_products, kHopper}};
}

}  // namespace emulator
