// The packaged protobuf is built without ASan, so it grows repeated fields without updating the
// marks that its inline code puts on their spare room.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is ASan's.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "detect_container_overflow=0:malloc_context_size=2:quarantine_size_mb=32";
}
