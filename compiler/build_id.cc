#include "compiler/build_id.h"

#include <glslang/Public/ShaderLang.h>
#include <link.h>

#include <span>

#include "absl/strings/str_cat.h"

namespace kiln::codegen {

// The linker's hash of its output is one of the program's notes, so all of them are taken.
std::string BuildId() {
  const glslang::Version version = glslang::GetVersion();
  std::string id = absl::StrCat(version.major, ".", version.minor, ".", version.patch, " ");
  const auto add_notes = [](dl_phdr_info* object, size_t /*size*/, void* text) {
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
      static_cast<std::string*>(text)->append(notes, segment.p_memsz);
    }
    // The program itself comes first.
    return 1;
  };
  dl_iterate_phdr(add_notes, &id);
  return id;
}

}  // namespace kiln::codegen
