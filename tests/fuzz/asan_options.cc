// The packaged protobuf and abseil are built without ASan, so they fill containers without clearing
// the marks that their inline code puts on spare room.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is ASan's.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "detect_container_overflow=0:allow_user_poisoning=0:malloc_context_size=2:quarantine_size_"
         "mb=32";
}
