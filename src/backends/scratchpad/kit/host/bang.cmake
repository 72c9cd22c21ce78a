cmake_minimum_required(VERSION 3.18)
project(model CXX)

set(NEUWARE_HOME /usr/local/neuware CACHE PATH "Cambricon's SDK")
find_program(CNCC cncc HINTS ${NEUWARE_HOME}/bin REQUIRED)
find_library(CNRT cnrt HINTS ${NEUWARE_HOME}/lib64 REQUIRED)

add_custom_command(
  OUTPUT kernels.o
  COMMAND ${CNCC} -c -O3 -ffp-contract=off -fPIC -std=c++17 --bang-mlu-arch=@ARCHITECTURE@
          --neuware-path=${NEUWARE_HOME}
          ${PROJECT_SOURCE_DIR}/kernels.mlu -o kernels.o
  DEPENDS kernels.mlu intrinsics.h scalars.h tiles.h
          polynomials.h scalar_math.h soft_float.h)
add_executable(host host.cpp kernels.o)
target_include_directories(host PRIVATE ${NEUWARE_HOME}/include)
target_link_libraries(host PRIVATE ${CNRT})
configure_file(weights.bin . COPYONLY)
configure_file(table.bin . COPYONLY)
