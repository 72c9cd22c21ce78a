# The installed libraries: one C interface, with and without the compiler.

# installed_library(TARGET FILE_NAME EXPORTED_NAME)
function(installed_library target name exported)
  add_library(${target} SHARED c_interface.cpp)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} EXPORT_NAME ${exported}
                        VERSION ${PROJECT_VERSION} SOVERSION 0
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  # The workers never end, so their code must outlast a dlclose.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:--no-undefined
                      LINKER:--gc-sections
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  install(TARGETS ${target} EXPORT Tilewright)

  file(RELATIVE_PATH prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  configure_file(library.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

installed_library(runtime_library tilewright_runtime runtime)
target_sources(runtime_library PRIVATE runtime_toolchain.cpp)
target_compile_definitions(runtime_library PRIVATE TILEWRIGHT_RUNTIME_ONLY)
target_link_libraries(runtime_library PRIVATE tw_model tw_cpu_runtime)
set_target_properties(runtime_library PROPERTIES DEFINE_SYMBOL "")

# It links no RE2. For a model with a regular expression it opens this module, from its own folder.
add_library(pattern_module MODULE pattern_module.cpp)
target_link_libraries(pattern_module PRIVATE tw_re2)
target_link_options(pattern_module PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(pattern_module PROPERTIES OUTPUT_NAME tilewright_regex-${PROJECT_VERSION}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS pattern_module LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
add_dependencies(runtime_library pattern_module)
target_sources(runtime_library PRIVATE runtime_pattern.cpp)
target_compile_definitions(runtime_library PRIVATE
                           TILEWRIGHT_PATTERN_MODULE="$<TARGET_FILE_NAME:pattern_module>")
set_target_properties(runtime_library PROPERTIES OPENS_RE2 ON INSTALL_RPATH $ORIGIN
                      BUILD_WITH_INSTALL_RPATH ON)

if(TILEWRIGHT_COMPILER)
  installed_library(library tilewright tilewright)
  target_link_libraries(library PRIVATE tw_load)
  install(TARGETS tilewright)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(TilewrightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tilewright)
install(EXPORT Tilewright NAMESPACE Tilewright:: FILE TilewrightConfig.cmake
        DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/TilewrightConfigVersion.cmake DESTINATION ${package_folder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tilewright TYPE INCLUDE)
