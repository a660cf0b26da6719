# Builds the C examples against an installed Weir: cmake -S . -B build && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(weir_examples LANGUAGES C)

find_package(weir REQUIRED)
foreach(name camera poll_receiver)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE weir::weir)
endforeach()
