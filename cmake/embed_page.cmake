# cmake -DPAGE=FILE.html -DFUNCTION=NAME -DOUTPUT=FILE.cpp -P embed_page.cmake
#
# Writes the function tw::NAME, which returns the page with its style sheets and scripts inlined.
get_filename_component(folder "${PAGE}" DIRECTORY)
file(READ "${PAGE}" page)

function(inline_files pattern tag)
  string(REGEX MATCHALL "${pattern}" references "${page}")
  foreach(reference IN LISTS references)
    string(REGEX REPLACE "${pattern}" "\\1" name "${reference}")
    file(READ "${folder}/${name}" content)
    string(REPLACE "${reference}" "<${tag}>\n${content}</${tag}>" page "${page}")
  endforeach()
  set(page "${page}" PARENT_SCOPE)
endfunction()

inline_files("<link rel=\"stylesheet\" href=\"([^\"]+)\">" style)
inline_files("<script src=\"([^\"]+)\"></script>" script)
file(WRITE "${OUTPUT}" "#include <string_view>
namespace tw {
std::string_view ${FUNCTION}() { return R\"embedded(${page})embedded\"; }
}
")
