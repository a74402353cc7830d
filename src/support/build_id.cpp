#include "support/build_id.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "fusile/library.h"
#include "support/arithmetic.h"
#include "support/hash.h"

namespace fusile {
namespace {

/// The hash that the linker took of the whole object, if `notes` holds it.
std::string linker_hash(std::span<const char> notes) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) header;
    std::memcpy(&header, notes.data(), sizeof header);
    const std::size_t description = sizeof header + round_up(header.n_namesz, 4);
    const std::size_t end = description + round_up(header.n_descsz, 4);
    if (end > notes.size()) break;
    if (header.n_type == NT_GNU_BUILD_ID) return digest_of(&notes[description], header.n_descsz).hex();
    notes = notes.subspan(end);
  }
  return {};
}

int find_own_hash(dl_phdr_info* object, std::size_t /*size*/, void* result) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const auto own_address = reinterpret_cast<ElfW(Addr)>(&find_own_hash);
  const auto holds_this_code = [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && own_address - (object->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_this_code)) return 0;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    *static_cast<std::string*>(result) += linker_hash({notes, segment.p_memsz});
  }
  return 1;
}

}  // namespace

const std::string& build_id() {
  static const std::string id = [] {
    std::string text = std::string(version()) + " ";
    dl_iterate_phdr(find_own_hash, &text);
    return text;
  }();
  return id;
}

}  // namespace fusile
