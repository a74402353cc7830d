#include "frontend/onnx/model_folder.h"

#include <algorithm>
#include <system_error>

#include "support/paths.h"

namespace fusile::onnx {
namespace {

namespace fs = std::filesystem;

/// Empty if there is no such file.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  return fs::canonical(path, error);
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// In the Hugging Face cache, REPOSITORY/snapshots/REVISION/... links to REPOSITORY/blobs/HASH. That may link on to
/// blobs/XX/HASH beside the repositories. `file` is resolved, so it lies in no folder that is itself a link: a fake
/// repository reaches only its own files.
bool is_blob_of(const fs::path& file, const fs::path& repository) {
  const fs::path store = repository.parent_path() / "blobs";
  return file.parent_path() == repository / "blobs" ||
         (file.parent_path().parent_path() == store && !resolved(store / ".huggingface-shared-blobs").empty());
}

bool is_blob_near(const fs::path& file, const fs::path& model) {
  fs::path folder = model.parent_path();
  if (folder.filename() == "blobs") return is_blob_of(file, folder.parent_path());
  while (folder.has_relative_path() && folder.filename() != "snapshots") folder = folder.parent_path();
  const fs::path repository = folder.parent_path();
  return repository.filename().string().find("--") != std::string::npos && is_blob_of(file, repository);
}

/// `names` are the model's path and, if that is a link, where it leads. Beside each, the model could be loaded too.
void require_beside(const std::vector<fs::path>& names, const fs::path& location, const fs::path& file) {
  const auto is_beside = [&](const fs::path& model) {
    const fs::path folder = model.parent_path();
    return (is_inside(file, folder) && resolved(folder / location) == file) || is_blob_near(file, model);
  };
  if (std::ranges::none_of(names, is_beside)) {
    fail(R"(its external data "{}" must lie inside the model's folder, but is a link to "{}"; copy the file there)",
         location.string(), file.string());
  }
  // Nothing tells where a file's other names are. Tools that link a whole folder link the graph too.
  std::error_code error;
  if (fs::is_regular_file(file, error) && fs::hard_link_count(file, error) > 1 &&
      fs::hard_link_count(names.back(), error) == 1) {
    fail("its external data \"{}\" must lie inside the model's folder, but is a hard link; copy the file there",
         location.string());
  }
}

}  // namespace

ExternalData files_beside(const std::string& model_path, FileAccess access) {
  return [model_path, access](const std::string& location) {
    const fs::path relative = fs::path(location).lexically_normal();
    const fs::path path = fs::path(model_path).parent_path() / relative;
    std::error_code error;
    const fs::path file = fs::canonical(path, error);
    if (error) fail("cannot read \"{}\": {}", path.string(), error.message());
    require_beside(link_chain(model_path), relative, file);
    return InputFile(file, access);
  };
}

}  // namespace fusile::onnx
