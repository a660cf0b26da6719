cmake_minimum_required(VERSION 3.20)
project(weir VERSION 0.1.0 LANGUAGES C)

option(WEIR_WERROR "Treat warnings as errors" OFF)
option(WEIR_TESTS "Build the tests, which need cmocka" OFF)
option(WEIR_COVERAGE "Count the lines that run, for gcov" OFF)
set(WEIR_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE WEIR_VERSION="${PROJECT_VERSION}")
# Handlers take the parameters of their interface whether they use them or not. libev's macros
# cast between watcher types.
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wformat=2 -Wvla -Wno-unused-parameter -fno-strict-aliasing)
add_link_options(LINKER:--as-needed)
if(WEIR_WERROR)
  add_compile_options(-Werror)
endif()
if(WEIR_SANITIZE)
  add_compile_options(-fsanitize=${WEIR_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEIR_SANITIZE})
  add_compile_definitions(WEIR_SANITIZED)
  # ThreadSanitizer knows no fences. Ours are between processes, which it cannot see anyway.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

if(WEIR_COVERAGE)
  add_compile_options(--coverage -fprofile-update=atomic)
  add_link_options(--coverage)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET
                  libibverbs librdmacm liburing libconfig libisal hwloc jansson libcrypto>=3.0
                  libssl libsystemd yaml-0.1 libarchive)
find_library(LIBEV ev REQUIRED)

# A folder's sources, at any depth, without its main.c and what is loaded on demand.
function(weir_library name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$|/transport/ofi/")
  add_library(${name} STATIC ${sources})
  get_filename_component(parent ${folder} DIRECTORY)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/${parent})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

function(weir_main name folder)
  add_executable(${name} ${folder}/main.c)
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  install(TARGETS ${name})
endfunction()

# A program with more than a main.c has the rest in a library, which the tests link too.
function(weir_program name folder)
  weir_library(${name}_role ${folder} weir_shared ${ARGN})
  weir_main(${name} ${folder} ${name}_role)
endfunction()

weir_library(weir_shared shared PkgConfig::LIBS ${LIBEV} Threads::Threads m ${CMAKE_DL_LIBS})
target_include_directories(weir_shared PUBLIC shared)

include(GNUInstallDirs)
file(RELATIVE_PATH module_dir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/weir)
set_property(SOURCE shared/transport/registry.c
             PROPERTY COMPILE_DEFINITIONS WEIR_OFI_MODULE="${module_dir}/ofi.so")
pkg_check_modules(FABRIC IMPORTED_TARGET libfabric>=1.11)
if(FABRIC_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS shared/transport/ofi/*.c)
  add_library(ofi MODULE ${sources})
  target_link_libraries(ofi PRIVATE weir_shared PkgConfig::FABRIC)
  set_target_properties(ofi PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${module_dir})
  install(TARGETS ofi DESTINATION ${CMAKE_INSTALL_LIBDIR}/weir)
endif()

weir_main(srcd daemons/srcd weir_shared)
weir_program(brokerd daemons/brokerd)
weir_main(sinkd daemons/sinkd weir_shared)
weir_program(weir tools/weir brokerd_role)
pkg_check_modules(HIREDIS IMPORTED_TARGET hiredis)
if(HIREDIS_FOUND)
  target_link_libraries(weir_role PUBLIC PkgConfig::HIREDIS)
  target_compile_definitions(weir_role PRIVATE WEIR_HIREDIS)
endif()
weir_program(rdma-stat tools/rdma-stat)
add_subdirectory(packaging)

if(WEIR_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
