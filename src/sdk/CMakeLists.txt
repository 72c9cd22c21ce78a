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

# It links neither RE2 nor an image library. For a model that needs one it opens a module, from its
# own folder.
# runtime_module(KIND FILE_NAME LIBRARY)
function(runtime_module kind name library)
  set(module ${kind}_module)
  add_library(${module} MODULE ${module}.cpp)
  target_link_libraries(${module} PRIVATE ${library})
  target_link_options(${module} PRIVATE LINKER:--no-undefined
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${module} PROPERTIES OUTPUT_NAME ${name}-${PROJECT_VERSION}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  install(TARGETS ${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  add_dependencies(runtime_library ${module})
  string(TOUPPER ${module} macro)
  target_compile_definitions(runtime_library PRIVATE
                             TILEWRIGHT_${macro}="$<TARGET_FILE_NAME:${module}>")
endfunction()

runtime_module(pattern tilewright_regex tw_re2)
runtime_module(codec tilewright_images tw_codecs)
target_sources(runtime_library PRIVATE runtime_pattern.cpp runtime_codecs.cpp)
set_target_properties(runtime_library PROPERTIES OPENS_RE2 ON OPENS_CODECS ON INSTALL_RPATH $ORIGIN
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
