#include "backend/webgpu/generator.h"

#include <algorithm>

#include "backend/gpu/scheduler.h"
#include "backend/webgpu/dialect.h"
#include "backend/webgpu/host/bindings.h"
#include "backend/webgpu/library.h"
#include "backend/webgpu/machine.h"
#include "support/text.h"

namespace fusile::webgpu {
namespace {

void refuse_float64(const Kernel& kernel) {
  for (const Nest& nest : kernel.nests) {
    if (std::ranges::count(nest.terms, DType::Float64, &Term::dtype) == 0) continue;
    fail(R"({} computes in float64, which this WebGPU adapter lacks; use device="cpu")",
         kernel.node_names.empty() ? "the model" : fmt::format("\"{}\"", printable(kernel.node_names.front())));
  }
}

/// Parts that run in one dispatch.
struct Bundle {
  std::vector<const Part*> parts;
  std::set<int> buffers;
  SharedMemory memory;
};

std::vector<Bundle> bundle(std::span<const Part> parts, const Kernel& kernel, const Target& target,
                           int workgroup_bytes) {
  std::vector<Bundle> bundles;
  for (const Part& part : parts) {
    const std::vector<int> buffers = buffers_used(kernel, identifiers_in(part.code.text()));
    const auto joined = [&](Bundle with) {
      with.parts.push_back(&part);
      with.buffers.insert(buffers.begin(), buffers.end());
      with.memory.include(part.memory);
      return with;
    };
    if (!bundles.empty()) {
      Bundle more = joined(bundles.back());
      if (std::ssize(more.buffers) <= target.max_bindings && more.memory.bytes() <= workgroup_bytes) {
        bundles.back() = std::move(more);
        continue;
      }
    }
    bundles.push_back(joined({}));
  }
  return bundles;
}

void declare_sizes(Code& code, const Kernel& kernel) {
  for (const int id : kernel.sizes) code.line("let {0} = arguments.{0};", size_name(id));
}

/// Each part is a function, and takes its workgroups off the front of the grid.
std::string functions_of(const Bundle& bundle, const Kernel& kernel, const Abilities& abilities, Shader& shader) {
  Code code;
  for (int number = 0; const Part* part : bundle.parts) {
    code.line("");
    code.comment(part->description);
    code.open("fn part{}(block: i32, thread: i32)", number++);
    declare_sizes(code, kernel);
    code.append(part->code.text());
    code.close();
  }
  const bool may_be_cut_short = abilities.is_software && code.text().find("for (") != std::string::npos;
  code.line("");
  code.line("@compute @workgroup_size({})", kThreads);
  code.open(
      "fn {}(@builtin(workgroup_id) place: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,\n"
      "    @builtin(local_invocation_index) thread: u32)",
      shader.name);
  declare_sizes(code, kernel);
  code.line("let block = i32(place.y * grid.x + place.x);");
  IndexPrinter sizes(dialect(), code);
  for (int number = 0; const Part* part : bundle.parts) {
    const std::string first = sizes.print(shader.workgroups, DType::Int32);
    shader.workgroups = shader.workgroups + part->blocks;
    code.open("if (block >= {} && block < {})", first, sizes.print(shader.workgroups, DType::Int32));
    // The masks tell the compiler that neither is negative.
    code.line("part{}((block - ({})) & 0x7fffffff, i32(thread & {}));", number++, first, kThreads - 1);
    code.close();
  }
  if (may_be_cut_short) {
    code.comment("A driver that has ended a loop early ends this one too.");
    code.line("var trips = 0u;");
    code.line("while (trips < 3 * grid.z) {{ trips++; }}");
    code.line("if (trips != 3) {{ atomicStore(&faults[0], 1u); }}");
  }
  code.close();
  return code.text();
}

Shader write_shader(const Bundle& bundle, const Kernel& kernel, const Abilities& abilities) {
  Shader shader{.name = kernel_name(kernel, bundle.parts.front()->kind)};
  const std::string functions = functions_of(bundle, kernel, abilities, shader);
  Code declarations;
  write_bindings(declarations, kernel, identifiers_in(functions), abilities, shader);
  declarations.line("");
  for (const auto& [name, array] : bundle.memory.arrays()) {
    declarations.line("var<workgroup> {}: array<{}, {}>;", name, array.element, array.count);
  }
  std::string body = declarations.text() + functions;
  body += definitions_for(body);

  Code header;
  for (const std::string& name : kernel.node_names) header.comment(name);
  const Identifiers used = identifiers_in(body);
  if (used.contains("f16")) header.line("enable f16;");
  if (used.contains("rounds_exactly")) header.line("const rounds_exactly = {};", abilities.is_software);
  shader.source = header.text() + "\n" + body;
  return shader;
}

}  // namespace

GeneratedKernel generate(const Kernel& kernel, const Target& target, const Abilities& abilities) {
  if (!abilities.has_float64) refuse_float64(kernel);
  const std::vector<Part> parts = write_parts(kernel, target, WebGpuMachine(abilities));
  GeneratedKernel generated{.description = parts.empty() ? "" : parts.front().description};
  for (const Part& part : parts) generated.schedules = std::max(generated.schedules, part.schedules);
  for (const Bundle& together : bundle(parts, kernel, target, abilities.workgroup_bytes)) {
    generated.shaders.push_back(write_shader(together, kernel, abilities));
  }
  return generated;
}

}  // namespace fusile::webgpu
