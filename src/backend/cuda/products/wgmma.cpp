#include "backend/cuda/products/wgmma.h"

#include "backend/cuda/dialect.h"

namespace fusile::cuda {

void declare_wgmma(Code& code, std::string_view name, const Wgmma& wgmma) {
  constexpr int kSumsInLine = 8;
  const int sums = wgmma.columns / 2;
  const bool in_registers = wgmma.left == Wgmma::Left::Registers;
  const auto write_list = [&](std::string_view indent, std::string_view end, const auto& spell) {
    for (int first = 0; first < sums; first += kSumsInLine) {
      std::string line;
      for (int n = first; n < first + kSumsInLine; ++n) line += spell(n) + (n + 1 < sums ? ", " : "");
      code.line("{}{}{}", indent, line, end);
    }
  };

  code.open("const auto {} = [](f32* sums, {}, u64 right, u32 adds = 1)", name,
            in_registers ? "const u32 (&left)[4]" : "u64 left");
  code.line(R"(asm volatile("{{.reg .pred adds; setp.ne.u32 adds, %{}, 0;")", sums + (in_registers ? 5 : 2));
  const bool is_tf32 = wgmma.dtype == DType::Float32;
  code.line("    \"wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {{\"", wgmma.columns,
            is_tf32 ? kWgmmaDepth / 2 : kWgmmaDepth, is_tf32 ? "tf32" : dialect().type(wgmma.dtype));
  write_list("    \"", "\"", [](int n) { return fmt::format("%{}", n); });
  // After the operands: keep the sums, negate neither operand, and whether each one in shared memory is transposed.
  if (in_registers) {
    code.line("    \"}}, {{%{}, %{}, %{}, %{}}}, %{}, adds, 1, 1, {:d};}}\" :", sums, sums + 1, sums + 2, sums + 3,
              sums + 4, !wgmma.right_along_depth);
  } else if (is_tf32) {
    code.line("    \"}}, %{}, %{}, adds, 1, 1;}}\" :", sums, sums + 1);
  } else {
    code.line("    \"}}, %{}, %{}, adds, 1, 1, {:d}, {:d};}}\" :", sums, sums + 1, wgmma.left == Wgmma::Left::AlongRows,
              !wgmma.right_along_depth);
  }
  write_list("    ", "", [](int n) { return fmt::format("\"+f\"(sums[{}])", n); });
  code.line(R"(    : {}, "l"(right), "r"(adds));)",
            in_registers ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))" : R"("l"(left))");
  code.close(";");
}

}  // namespace fusile::cuda
