# cmake -DFILES=... -DOUTPUT=... -P embed.cmake: writes the definition of what files.h declares.
set(rows "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ "${path}" text)
  string(APPEND rows "{\"std/${name}\", R\"embedded(${text})embedded\"sv},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"compiler/std/files.h\"
std::span<const kiln::check::LibraryFile> kiln::check::LibraryFiles() {
using std::string_view_literals::operator\"\"sv;
static constexpr LibraryFile kFiles[] = {
${rows}};
return kFiles;
}
")
