cmake_minimum_required(VERSION 3.22)
project(Tilewright VERSION 0.1.0 LANGUAGES C CXX)

option(TILEWRIGHT_TESTS "Build the unit tests" ON)
option(TILEWRIGHT_PYTHON "Build the Python package, in build/python" OFF)
set(TILEWRIGHT_SANITIZE "" CACHE STRING "Sanitizers to build with, as in address,undefined")

include(cmake/toolchain.cmake)
include(cmake/layers.cmake)

# One library a folder, lowest first. A layer includes only the layers that it links.
foreach(layer base expr io library graph ops custom import passes kernel plan drivers runtime targets
              compiler api profile verify tune cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${layer}/CMakeLists.txt)
    add_subdirectory(src/${layer})
  endif()
endforeach()

add_subdirectory(bench)

if(TILEWRIGHT_PYTHON)
  add_subdirectory(python)
endif()

if(TILEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/fuzz)
endif()
