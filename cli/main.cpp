// The command line. CLI11 is slow to compile, so only this file includes it.
#include <CLI/CLI.hpp>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>

#include "commands.h"
#include "text.h"

namespace fusile::cli {
namespace {

constexpr int kRefused = 1;
constexpr int kBadUsage = 2;

CLI::App* add_model_command(CLI::App& app, const char* name, const char* description, Job& job) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("model", job.model_path, "An ONNX file, or one that `compile` wrote")
      ->required()
      ->type_name("FILE");
  command->add_option("-i,--input", job.inputs, "inputs.npz or NAME=x.npy; may be repeated. Default: random values")
      ->allow_extra_args(false)
      ->type_name("FILE");
  command->add_option("--shape", job.shapes, "An input's sizes or ranges, as in x=1x128 or x=1x1..512; may be repeated")
      ->allow_extra_args(false)
      ->type_name("NAME=SIZES");
  command->add_option("--device", job.device, "cpu, cuda[:N], webgpu[:N], auto or reference")->capture_default_str();
  command->add_option("--threads", job.threads, "CPU threads for one run. Default: all")
      ->check(CLI::Range(0, INT_MAX).description(""));
  command->add_flag_callback("--no-fuse", [&job] { job.fuse = false; }, "One launch for each primitive");
  command->add_flag("--tune", job.tune, "Time each kernel's schedules, and keep the fastest");
  command->add_flag_callback("--no-libraries", [&job] { job.libraries = false; }, "Tune without cuBLASLt and cuDNN");
  command->add_option("--memory-limit", job.memory_limit, "The most memory for intermediate tensors, as in 64MiB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("BYTES");
  command->add_option("--precision", job.precision, "Round the operands of products to this type")
      ->check(CLI::IsMember({"bf16", "f16", "tf32"}));
  command->add_option("--quantize", job.quantize, "Round the constant weights of matrix products to this type")
      ->check(CLI::IsMember({"int8", "int4"}));
  command->add_flag("--trusted", job.trusted, "Run the machine code of a saved file from another user or machine");
  command->add_flag("--map-files", job.map_files, "Map the model's files, which must then not change, without a copy");
  command->add_option("--seed", job.seed, "The seed of the random inputs")->capture_default_str();
  return command;
}

void dispatch(int argc, char** argv) {
  CLI::App app("Compiles ONNX models into a few fused kernels, and runs them.", "fusile");
  app.set_version_flag("--version", fmt::format("fusile {}", version()));
  app.require_subcommand(0, 1);

  Job job;
  std::string output_path;
  CLI::App* run = add_model_command(app, "run", "Run a model once", job);
  run->add_option("-o,--output", output_path, "out.npz, or out.npy for a single output. Default: print a summary")
      ->type_name("FILE");
  run->callback([&] { run_command(job, output_path); });

  ExplainOptions contents;
  ReportFormat format;
  CLI::App* explain = add_model_command(app, "explain", "Show what was fused, and what was not", job);
  CLI::Option* json = explain->add_flag("--json", format.json, "Print JSON instead of a table");
  explain->add_option("--html", format.html_path, "Write a page that draws the graph, instead of a table")
      ->type_name("FILE")
      ->excludes(json);
  explain->add_flag("--profile", contents.profile, "Run the model, and add each kernel's measured time");
  explain->add_flag("--source", contents.source, "Include each kernel's generated code");
  explain->callback([&] { explain_command(job, contents, format); });

  add_model_command(app, "check", "Compare with the reference interpreter", job)->callback([&] { check_command(job); });

  double seconds = 1;
  CLI::App* bench = add_model_command(app, "bench", "Measure time and memory, against the unfused program", job);
  bench->add_option("--seconds", seconds, "How long to time each program")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 3600.0).description(""));
  bench->callback([&] { bench_command(job, seconds); });

  CLI::App* compile = add_model_command(app, "compile", "Save a model with its kernels and packed weights", job);
  compile->add_option("-o,--output", output_path, "The file to write, such as model.fusile")
      ->required()
      ->type_name("FILE");
  compile->callback([&] { compile_command(job, output_path); });

  app.add_subcommand("devices", "List the devices")->callback(devices_command);

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty())
      throw CLI::RequiredError("A command (run, explain, check, bench, compile or devices)");
  } catch (const CLI::Success& request) {
    app.exit(request);
  }
}

int report(int status, const char* message, const char* advice = "") {
  std::fflush(stdout);
  std::fprintf(stderr, "fusile: %s%s\n", message, advice);
  return status;
}

}  // namespace
}  // namespace fusile::cli

int main(int argc, char** argv) {
  namespace cli = fusile::cli;
  // Mesa looks for a display's socket in this folder, and complains if none is named.
  setenv("XDG_RUNTIME_DIR", "/nonexistent", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe): no other thread yet.
  try {
    cli::dispatch(argc, argv);
    return std::fflush(stdout) == 0 ? 0 : cli::report(cli::kRefused, "cannot print: ", std::strerror(errno));
  } catch (const CLI::ParseError& error) {
    return cli::report(cli::kBadUsage, error.what(), " (see --help)");
  } catch (const std::bad_alloc&) {
    return cli::report(cli::kRefused, "out of memory");
  } catch (const std::exception& error) {
    return cli::report(cli::kRefused, error.what());
  }
}
