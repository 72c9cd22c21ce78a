# tilewright_layer(NAME [HOT] [USES library...])
#
# Makes the static library tw_NAME from every source file under the current folder.
function(tilewright_layer name)
  cmake_parse_arguments(LAYER "HOT" "" "USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(tw_${name} STATIC ${sources})
  target_include_directories(tw_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tw_${name} PUBLIC ${LAYER_USES})
  if(LAYER_HOT AND NOT TILEWRIGHT_SANITIZE)
    target_compile_options(tw_${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
endfunction()
