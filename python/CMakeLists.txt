find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
# What every request passes through.
set_source_files_properties(native/arrays.cpp native/model.cpp native/unlocked.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
# Otherwise nanobind checks for the GIL at every change of a reference count.
target_compile_definitions(nanobind-static PUBLIC $<$<CONFIG:Release>:NDEBUG>)
target_compile_definitions(_core PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
if(SKBUILD)
  # A wheel carries these itself. Named first, they win over the shared ones that the layers link.
  foreach(name sqlite3 z zstd)
    find_library(static_${name} lib${name}.a)
    if(static_${name})
      target_link_libraries(_core PRIVATE ${static_${name}})
    endif()
  endforeach()
  target_link_options(_core PRIVATE LINKER:--as-needed)
endif()
target_link_libraries(_core PRIVATE tw_cli Python::NumPy)
# Our LLVM must not meet the one inside TensorFlow, or any other in the same process.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

if(TARGET tw_provider)
  # The module is also ONNX Runtime's provider. As an object, its entry points are kept and exported.
  # The workers never end, so their code must outlast a dlclose.
  target_link_libraries(_core PRIVATE $<TARGET_OBJECTS:tw_provider> tw_provider)
  target_link_options(_core PRIVATE LINKER:-z,nodelete)
  add_custom_command(TARGET _core POST_BUILD COMMAND Python::Interpreter
                     ${PROJECT_SOURCE_DIR}/cmake/weaken_python_symbols.py $<TARGET_FILE:_core>)
endif()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tilewright COMPONENT wheel)
  # Debian has no static ISA-L, nor an RE2 or image libraries that a module can hold, so these lie
  # beside the module.
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
  foreach(library ${ISAL_LIBRARY} ${SNAPPY_LIBRARY} ${RE2_LIBRARY} ${PNG_CODEC_LIBRARY}
          ${JPEG_CODEC_LIBRARY})
    file(REAL_PATH ${library} path)
    string(REGEX MATCH "[^/]+\\.so\\.[0-9]+" soname ${path})
    install(FILES ${path} DESTINATION tilewright RENAME ${soname} COMPONENT wheel)
  endforeach()
  # ICU is opened by name on first use, which auditwheel cannot see. It does add what ICU links.
  find_library(ICU_LIBRARY icuuc REQUIRED)
  file(REAL_PATH ${ICU_LIBRARY} path)
  string(REGEX MATCH "[^/]+\\.so\\.[0-9]+" soname ${path})
  install(FILES ${path} DESTINATION tilewright RENAME ${soname} COMPONENT wheel)
  if(TILEWRIGHT_NOTICES)
    install(DIRECTORY ${TILEWRIGHT_NOTICES}/ DESTINATION tilewright/notices COMPONENT wheel)
  endif()
else()
  # Makes the package importable with PYTHONPATH=build/python.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS tilewright/*.py)
  foreach(module ${modules})
    file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR}/tilewright ${module})
    get_filename_component(folder ${package}/${name} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
