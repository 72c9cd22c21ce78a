# tilewright_layer(NAME [HOT] [FOLDERS folder...] [USES library...])
#
# Makes the static library tw_NAME from every source file under the current folder, or from those
# directly in FOLDERS.
function(tilewright_layer name)
  cmake_parse_arguments(LAYER "HOT" "" "FOLDERS;USES" ${ARGN})
  if(LAYER_FOLDERS)
    list(TRANSFORM LAYER_FOLDERS APPEND /*.cpp)
    file(GLOB sources CONFIGURE_DEPENDS ${LAYER_FOLDERS})
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(tw_${name} STATIC ${sources})
  target_include_directories(tw_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tw_${name} PUBLIC ${LAYER_USES})
  if(LAYER_HOT AND NOT TILEWRIGHT_SANITIZE)
    target_compile_options(tw_${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
endfunction()
