cmake_minimum_required(VERSION 3.18)
project(model CXX)

set(cann /usr/local/Ascend/cann)
if(DEFINED ENV{ASCEND_HOME_PATH})
  set(cann $ENV{ASCEND_HOME_PATH})
endif()
set(ASCEND_HOME ${cann} CACHE PATH "Huawei's CANN")
find_program(BISHENG bisheng HINTS ${ASCEND_HOME}/bin REQUIRED)

# The vendor's compiler links too, since it knows the libraries that a launch needs.
add_custom_command(
  OUTPUT host
  COMMAND ${BISHENG} -O2 -ffp-contract=off --npu-arch=@ARCHITECTURE@
          ${PROJECT_SOURCE_DIR}/kernels.asc
          ${PROJECT_SOURCE_DIR}/host.cpp -I${ASCEND_HOME}/include -o host
  DEPENDS kernels.asc host.cpp plan.h vendor.h intrinsics.h scalars.h tiles.h
          polynomials.h scalar_math.h soft_float.h)
add_custom_target(program ALL DEPENDS host)
configure_file(weights.bin . COPYONLY)
configure_file(table.bin . COPYONLY)
