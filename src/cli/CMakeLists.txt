find_package(CLI11 REQUIRED)
tilewright_layer(cli USES tw_tensor_files tw_profile tw_verify tw_quantize)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_compile_definitions(tw_cli PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")

add_executable(tilewright $<TARGET_OBJECTS:tw_cli>)
target_link_libraries(tilewright PRIVATE tw_tensor_files tw_profile tw_verify tw_quantize)
set_target_properties(tilewright PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
