# cmake -DFOLDER=FOLDER -DFILES=LIST -DOUTPUT=FILE.cpp -P embed_kit.cmake
#
# Writes the function tw::kit_files, which returns those files.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ "${FOLDER}/${path}" contents)
  string(APPEND entries "{\"${path}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"backends/scratchpad/kit/files.h\"
std::span<const tw::KitFile> tw::kit_files() {
  static constexpr KitFile kFiles[] = {${entries}};
  return kFiles;
}
")
