cmake_minimum_required(VERSION 3.22)
project(Score LANGUAGES CXX)

find_package(Tilewright 0.1 REQUIRED)

add_executable(score score.cpp)
target_compile_features(score PRIVATE cxx_std_17)
# Tilewright::runtime is the small library without the compiler.
target_link_libraries(score PRIVATE Tilewright::tilewright)
