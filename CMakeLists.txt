cmake_minimum_required(VERSION 3.22)
project(Tilewright VERSION 0.1.0 LANGUAGES C CXX)

option(TILEWRIGHT_COMPILER "Build more than the runtime-only library; needs LLVM" ON)
option(TILEWRIGHT_TESTS "Build the unit tests" ON)
option(TILEWRIGHT_PYTHON "Build the Python package, in build/python" OFF)
set(TILEWRIGHT_SANITIZE "" CACHE STRING "Sanitizers to build with, as in address,undefined")

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/layers.cmake)

set(runtime_layers base expr io library graph plan runtime saved backends model)
find_package(Threads REQUIRED)

# One library a folder, lowest first. A layer includes only the layers that it links.
foreach(layer base expr io library graph ops custom import passes kernel plan runtime compiler saved
              config backends model load tensor_files benchmark profile verify tune quantize cli)
  if(TILEWRIGHT_COMPILER OR layer IN_LIST runtime_layers)
    add_subdirectory(src/${layer})
  endif()
endforeach()

add_subdirectory(src/sdk)
if(NOT TILEWRIGHT_COMPILER)
  return()
endif()

add_subdirectory(bench)

if(TILEWRIGHT_PYTHON)
  add_subdirectory(src/provider)
  add_subdirectory(python)
endif()

if(TILEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests/fake_gpu)
  add_subdirectory(tests/unit)
  add_subdirectory(tests/fuzz)
endif()
