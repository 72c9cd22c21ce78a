# Writes OUTPUT, which defines tw::release_name as VERSION and a digest of the files under SOURCES.

file(GLOB_RECURSE files ${SOURCES}/*.cpp ${SOURCES}/*.h)
set(digests "")
foreach(path ${files})
  file(SHA256 ${path} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest ${digests})
string(SUBSTRING ${digest} 0 16 digest)
file(WRITE ${OUTPUT} "#include \"saved/release_name.h\"\n"
                     "const char* tw::release_name() { return \"${VERSION}+${digest}\"; }\n")
