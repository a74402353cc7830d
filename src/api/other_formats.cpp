#include "api/other_formats.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <string_view>

#include "support/error.h"
#include "support/text.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

// A zip archive names its first entry at its start, and lists all at its end.
constexpr std::size_t kBytesAtEachEnd = 4096;
constexpr std::size_t kMostFilesListed = 8;

constexpr std::string_view kFromPyTorch =
    R"(export the module with torch.onnx.export, or run it with torch.compile(module, backend="fusile"))";
constexpr std::string_view kFromTheHub =
    "download the model's .onnx file, or export one with `optimum-cli export onnx`";
constexpr std::string_view kFromTensorFlow = "convert it with tf2onnx";
constexpr std::string_view kFromKeras = R"(export it from Keras with model.export(path, format="onnx"))";
constexpr std::string_view kFromTheSource = "use the ONNX file that it was made from, or export one";
constexpr std::string_view kUnpack = "unpack it, and load the .onnx file inside";
constexpr std::string_view kArrays = "it holds arrays, which are given as inputs and not as the model";

struct Format {
  std::string_view name;
  std::string_view advice;
  /// No ONNX file has these bytes at this offset.
  std::string_view magic;
  std::size_t offset = 0;
  /// If not empty, it must appear near either end too.
  std::string_view word;
};

constexpr std::string_view kZip = "PK\3\4";
constexpr std::string_view kExportedProgram = "a .pt2 archive of torch.export";

// The first that fits is taken. White space before a "<" or a "{" does not count.
constexpr auto kFormats = std::to_array<Format>({
    {"a Git LFS pointer", "`git lfs pull` fetches the file", "version https://git-lfs"},
    {"a safetensors file, which holds weights and no graph", kFromTheHub, "\0\0\0\0{"sv, 4},
    {"a GGUF file, which holds weights and no graph", kFromTheHub, "GGUF"},
    {"a GGML file, which holds weights and no graph", kFromTheHub, "lmgg"},
    {kExportedProgram, kFromPyTorch, kZip, 0, "archive_format"},
    {kExportedProgram, kFromPyTorch, kZip, 0, "serialized_exported_program"},
    {"a PyTorch TorchScript archive", kFromPyTorch, kZip, 0, "constants.pkl"},
    {"a PyTorch checkpoint", kFromPyTorch, kZip, 0, "data.pkl"},
    {"a Keras archive", kFromKeras, kZip, 0, "model.weights.h5"},
    {"a NumPy .npz file", kArrays, kZip, 0, ".npy"},
    {"a zip archive", "unpack it if it holds an .onnx file, or export one if it is a PyTorch checkpoint", kZip},
    {"a NumPy .npy file", kArrays, "\x93NUMPY"},
    {"a PyTorch checkpoint in the old pickle format", kFromPyTorch, "\x80\x02\x8a\x0a\x6c\xfc"},
    {"an HDF5 file, as Keras writes", kFromKeras, "\x89HDF"},
    {"a TFLite (LiteRT) model", kFromTensorFlow, "\0\0TFL3"sv, 2},
    {"a model in the ORT format of ONNX Runtime", kFromTheSource, "\0\0ORTM"sv, 2},
    {"an ExecuTorch program", kFromPyTorch, "\0\0ET"sv, 2},
    {"a TensorRT engine", kFromTheSource, "ptrt"},
    {"a TensorRT engine", kFromTheSource, "ftrt"},
    {"an ncnn model", kFromTheSource, "7767517"},
    {"a gzip file", kUnpack, "\x1f\x8b"},
    {"a bzip2 file", kUnpack, "BZh"},
    {"an xz file", kUnpack, "\xfd\x37zXZ"},
    {"a zstd file", kUnpack, "\x28\xb5\x2f\xfd"},
    {"a 7z archive", kUnpack, "7z\xbc\xaf"},
    {"ONNX in its text syntax", "convert it with onnx.parser.parse_model and onnx.save", "<", 0, "ir_version"},
    {"an OpenVINO IR model in XML", kFromTheSource, "<", 0, "<net "},
    {"a web page (HTML) or other XML", "download the file itself, and not the page that shows it", "<"},
    {"JSON", "load the model's .onnx file", "{"},
    {"ONNX in protobuf's text format", "convert it with onnx.load and onnx.save", "ir_version"},
});

constexpr Format kPickle{"a Python pickle, as PyTorch and scikit-learn write", "export the model to ONNX"};
constexpr Format kTar{"a tar archive", kUnpack};

/// These are protobuf too, or plain numbers, so only the end of the name tells them apart.
constexpr auto kByName = std::to_array<Format>({
    {"a TensorFlow model", kFromTensorFlow, ".pb"},
    {"a Core ML model", kFromTheSource, ".mlmodel"},
    {"a Caffe model", kFromTheSource, ".caffemodel"},
    {"a PaddlePaddle model", "convert it with paddle2onnx", ".pdmodel"},
    {"a model's external data", "load the .onnx file beside it", "data"},
    {"weights without a graph", "load the model's .onnx file, or export one", ".bin"},
});

std::string text_at(const InputFile& file, std::size_t offset, std::size_t bytes) {
  std::string text(bytes, '\0');
  file.read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string_view without_space(std::string_view text) {
  if (constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf"; text.starts_with(kByteOrderMark))
    text.remove_prefix(kByteOrderMark.size());
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

const Format* format_of(std::string_view head, std::string_view tail) {
  const auto has = [&](std::size_t offset, std::string_view magic) {
    return head.substr(std::min(offset, head.size())).starts_with(magic);
  };
  const auto fits = [&](const Format& format) {
    const bool is_text = format.magic == "<" || format.magic == "{";
    return (is_text ? without_space(head).starts_with(format.magic) : has(format.offset, format.magic)) &&
           (head.find(format.word) != std::string_view::npos || tail.find(format.word) != std::string_view::npos);
  };
  if (const auto* found = std::ranges::find_if(kFormats, fits); found != kFormats.end()) return found;
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) return &kPickle;
  constexpr std::size_t kTarMagicOffset = 257;
  const bool is_tar = has(kTarMagicOffset, "ustar\00000"sv) || has(kTarMagicOffset, "ustar  \0"sv);
  // An ONNX file begins with its IR version, and may hold anything this far in.
  return is_tar && !has(0, "\x08") ? &kTar : nullptr;
}

/// In the folder, and in the one that repositories on the Hugging Face Hub keep them in.
std::set<std::string> models_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::path below : {"", "onnx"}) {
    std::error_code error;
    for (fs::directory_iterator next(folder / below, error), end; !error && next != end; next.increment(error)) {
      const fs::path name = below / next->path().filename();
      if (name.extension() == ".onnx" || name.extension() == ".fusile") names.insert(name);
    }
  }
  while (names.size() > kMostFilesListed) names.erase(std::prev(names.end()));
  return names;
}

}  // namespace

void refuse_other_formats(const InputFile& file) {
  if (file.size() == 0) fail("not an ONNX model: it is empty");
  const std::size_t bytes = std::min(file.size(), kBytesAtEachEnd);
  if (const Format* format = format_of(text_at(file, 0, bytes), text_at(file, file.size() - bytes, bytes))) {
    fail("not an ONNX model but {}; {}", format->name, format->advice);
  }
}

std::string advice_by_name(const std::string& path) {
  const auto* found = std::ranges::find_if(kByName, [&](const Format& format) { return path.ends_with(format.magic); });
  return found == kByName.end() ? "" : fmt::format("; if it is {}, {}", found->name, found->advice);
}

void refuse_folder(const std::string& path) {
  std::error_code error;
  const fs::path folder = path;
  if (!fs::is_directory(folder, error)) return;
  std::string advice = "give the path of a model's .onnx file";
  if (const std::set<std::string> models = models_in(folder); !models.empty()) {
    advice += ", such as " + printable(join(models));
  } else if (fs::exists(folder / "saved_model.pb", error)) {
    advice = fmt::format("it holds a TensorFlow SavedModel: {}", kFromTensorFlow);
  } else if (fs::exists(folder / "config.json", error)) {
    advice = fmt::format("it holds a Hugging Face checkpoint without a graph: {}", kFromTheHub);
  }
  fail("{}: not an ONNX model but a directory; {}", path, advice);
}

}  // namespace fusile
