#include "runtime/shared_code.h"

#include "support/fork.h"

namespace fusile {
namespace {

struct SharedCode {
  Mutex mutex;
  std::map<Digest, std::string> entries;
};

SharedCode& code_of_process() {
  static SharedCode code;
  return code;
}

}  // namespace

std::string shared_code(const Digest& key, const std::function<std::string()>& produce) {
  std::string content = cached_on_disk(key, produce);
  const std::scoped_lock lock(code_of_process().mutex);
  code_of_process().entries.emplace(key, content);
  return content;
}

std::map<Digest, std::string> all_shared_code() {
  const std::scoped_lock lock(code_of_process().mutex);
  return code_of_process().entries;
}

}  // namespace fusile
