find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
tilewright_layer(saved USES tw_graph tw_runtime tw_io)
target_include_directories(tw_saved SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# Every byte of a model's weights passes through its checksum.
set_source_files_properties(blobs.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ../*.cpp ../*.h)
set(script ${PROJECT_SOURCE_DIR}/cmake/release_name.cmake)
add_custom_command(OUTPUT release_name.cpp DEPENDS ${sources} ${script}
                   COMMAND ${CMAKE_COMMAND} -DSOURCES=${PROJECT_SOURCE_DIR}/src
                           -DVERSION=${PROJECT_VERSION} -DOUTPUT=release_name.cpp -P ${script})
target_sources(tw_saved PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/release_name.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/release_name.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
