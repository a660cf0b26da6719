cmake_minimum_required(VERSION 3.20)
project(weir VERSION 0.1.0 LANGUAGES C)

option(WEIR_WERROR "Treat warnings as errors" OFF)
option(WEIR_TESTS "Build the tests, which need cmocka" OFF)
option(WEIR_COVERAGE "Count the lines that run, for gcov" OFF)
set(WEIR_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(packaging/requirements.cmake)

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
  weir_library(${name}_role ${folder} weir_daemon ${ARGN})
  weir_main(${name} ${folder} ${name}_role)
endfunction()

# Each layer is an archive, and names what it builds on.
weir_library(weir_base shared/base PkgConfig::ISAL PkgConfig::JANSSON PkgConfig::CRYPTO Threads::Threads m)
weir_library(weir_conf shared/conf weir_base PkgConfig::CONFIG PkgConfig::YAML)
weir_library(weir_stats shared/stats weir_base)
weir_library(weir_host shared/host weir_base PkgConfig::HWLOC PkgConfig::VERBS PkgConfig::RDMACM)
weir_library(weir_reactor shared/reactor weir_conf weir_stats weir_host PkgConfig::URING ${LIBEV})
target_include_directories(weir_reactor SYSTEM PUBLIC ${LIBEV_INCLUDE_DIR})
weir_library(weir_transport shared/transport weir_reactor ${CMAKE_DL_LIBS})
weir_library(weir_hop shared/hop weir_transport)
weir_library(weir_store shared/store weir_reactor)
weir_library(weir_cluster shared/cluster weir_reactor ${CMAKE_DL_LIBS})
target_include_directories(weir_cluster PRIVATE ${CURL_INCLUDE_DIRS}) # libcurl is loaded on demand
weir_library(weir_gpu shared/gpu weir_reactor ${CMAKE_DL_LIBS}) # so is CUDA's driver
weir_library(weir_payload shared/payload weir_gpu PkgConfig::ARCHIVE)
weir_library(weir_client shared/client weir_hop weir_payload)
weir_library(weir_libweir shared/libweir weir_client)
add_library(weir_static ALIAS weir_libweir)
weir_library(weir_zeromq shared/zeromq weir_client PkgConfig::ZMQ)
weir_library(weir_daemon shared/daemon weir_client PkgConfig::SYSTEMD)

include(GNUInstallDirs)
# Libraries lie beside the programs in the build folder just as they do once installed.
file(RELATIVE_PATH library_dir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE shared/transport/ofi_loader.c
             PROPERTY COMPILE_DEFINITIONS WEIR_LIBRARY_DIR="${library_dir}")

# It is never unloaded: its threads, and what libfabric and libibverbs keep, would outlive its code.
set(exports ${PROJECT_SOURCE_DIR}/shared/libweir/exports.map)
add_library(weir_shared SHARED $<TARGET_OBJECTS:weir_libweir>)
target_link_libraries(weir_shared PRIVATE weir_client)
target_link_options(weir_shared PRIVATE LINKER:--version-script=${exports},-z,nodelete)
target_include_directories(weir_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/shared/libweir>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(weir_shared PROPERTIES OUTPUT_NAME weir EXPORT_NAME weir LINK_DEPENDS ${exports}
                      VERSION ${PROJECT_VERSION} SOVERSION 0 PUBLIC_HEADER shared/libweir/weir.h
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${library_dir})
install(TARGETS weir_shared EXPORT weir)

pkg_check_modules(FABRIC IMPORTED_TARGET libfabric>=1.11)
if(FABRIC_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS shared/transport/ofi/*.c)
  add_library(ofi MODULE ${sources})
  target_link_libraries(ofi PRIVATE weir_transport PkgConfig::FABRIC)
  set_target_properties(ofi PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${library_dir}/weir)
  install(TARGETS ofi DESTINATION ${CMAKE_INSTALL_LIBDIR}/weir)
endif()

weir_main(srcd daemons/srcd weir_daemon weir_zeromq)
weir_program(brokerd daemons/brokerd weir_store weir_cluster)
weir_program(sinkd daemons/sinkd weir_zeromq)
weir_program(weir tools/weir brokerd_role weir_libweir PkgConfig::SSL)
# Only the program has this file, so a new commit links nothing else again.
set(this_build ${PROJECT_BINARY_DIR}/this_build.c)
add_custom_target(describe_build BYPRODUCTS ${this_build} VERBATIM
                  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${this_build}
                          "-DCOMPILER=${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}" -DTYPE=$<CONFIG>
                          -DSANITIZE=${WEIR_SANITIZE} -P ${PROJECT_SOURCE_DIR}/tools/weir/build.cmake)
target_sources(weir PRIVATE ${this_build})
add_dependencies(weir describe_build)
pkg_check_modules(HIREDIS IMPORTED_TARGET hiredis)
if(HIREDIS_FOUND)
  target_link_libraries(weir_role PUBLIC PkgConfig::HIREDIS)
  target_compile_definitions(weir_role PRIVATE WEIR_HIREDIS)
endif()
weir_program(rdma-stat tools/rdma-stat)
add_subdirectory(tools/python)
add_subdirectory(packaging)

if(WEIR_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
