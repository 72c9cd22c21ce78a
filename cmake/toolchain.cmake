# Language level, warnings, sanitizers, and the tools that keep rebuilds quick.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# A request's time goes to generated code, so most layers are built for a quick build.
# tilewright_layer(... HOT) raises the level where our own loops matter.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")

# Most of a file's compile time is its headers'. So a layer's private names must be distinct.
option(CMAKE_UNITY_BUILD "Compile several files of a layer at a time" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

# Without contraction the reference interpreter gives the same bits on every architecture.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)

# Assertions name their file from the root, so checkouts in different places share a compiler cache.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)

if(TILEWRIGHT_SANITIZE)
  add_compile_options(-fsanitize=${TILEWRIGHT_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${TILEWRIGHT_SANITIZE})
  if(TILEWRIGHT_SANITIZE MATCHES fuzzer)
    add_compile_definitions(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
  endif()
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
                                  CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold HAVE_MOLD)
if(HAVE_MOLD)
  add_link_options(-fuse-ld=mold)
endif()
