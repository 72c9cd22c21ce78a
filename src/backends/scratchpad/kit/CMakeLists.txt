# Source that is shipped, as text, and compiled on the user's machine.
file(GLOB_RECURSE kit CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     chips/* device/* host/* simulator/* tables/*)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed_kit.cmake)
add_custom_command(
  OUTPUT files.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${kit}" -DOUTPUT=files.cpp
          -P ${embed}
  DEPENDS ${kit} ${embed} VERBATIM)
add_library(tw_accelerator_kit STATIC files.cpp)
target_include_directories(tw_accelerator_kit PUBLIC ${PROJECT_SOURCE_DIR}/src)

# These are never built. They show the simulators to clang-tidy.
foreach(vendor bang ascend)
  file(GLOB sources simulator/${vendor}/*.cpp)
  add_library(${vendor}_simulator OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${vendor}_simulator PRIVATE . simulator simulator/${vendor})
endforeach()
add_library(simulator OBJECT EXCLUDE_FROM_ALL simulator/arithmetic.cpp simulator/card.cpp
                                              simulator/core.cpp simulator/memory.cpp)
target_include_directories(simulator PRIVATE .)
