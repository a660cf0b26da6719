# Finds what Weir is built with. Whatever is missing or too old is reported in one message, with its remedy.
# Beside each least version is what asks for it. docs/building.md, the RPM and the Debian package state the same.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_QUIET ON)
set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
set(lacking "")

macro(weir_lacks title found debian rhel)
  string(APPEND lacking "  ${title} or later, ${found}: install ${debian} on Debian, or ${rhel} on RHEL\n")
endmacro()

# weir_require(NAME MODULE LEAST DEBIAN RHEL) makes the target PkgConfig::NAME.
macro(weir_require name module least debian rhel)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module}>=${least})
  if(NOT ${name}_FOUND)
    execute_process(COMMAND ${PKG_CONFIG_EXECUTABLE} --modversion ${module}
                    OUTPUT_VARIABLE version OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(NOT version)
      set(version none)
    endif()
    weir_lacks("${module} ${least}" "but found ${version}" ${debian} ${rhel})
  endif()
endmacro()

# For what has no version that can be asked for: HEADER must declare SYMBOL.
macro(weir_require_symbol title header symbol debian rhel)
  check_c_source_compiles("#include <${header}>\nint main(void) { (void)${symbol}; return 0; }" HAS_${symbol})
  if(NOT HAS_${symbol})
    unset(HAS_${symbol} CACHE) # so that the next run looks again
    weir_lacks("${title}" "but found no ${header} with ${symbol}" ${debian} ${rhel})
  endif()
endmacro()

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8 OR CMAKE_C_BYTE_ORDER STREQUAL BIG_ENDIAN)
  message(FATAL_ERROR "Weir needs Linux on a 64-bit little-endian processor, such as x86-64 or arm64.")
endif()

set(least_GNU 8)    # constants in static initializers
set(least_Clang 14) # target_clones
if(CMAKE_C_COMPILER_VERSION VERSION_LESS "${least_${CMAKE_C_COMPILER_ID}}")
  message(FATAL_ERROR "Weir needs GCC ${least_GNU} or Clang ${least_Clang} or later, but ${CMAKE_C_COMPILER} is "
                      "${CMAKE_C_COMPILER_VERSION}. Name a newer one in CC, and build in a new folder.")
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
  message(FATAL_ERROR "Weir's build needs pkg-config. \"tools/dev.d/packages build\" installs it, and the rest.")
endif()

weir_require(ARCHIVE libarchive 3.3 libarchive-dev libarchive-devel)       # archive_entry_acl_types
weir_require(CONFIG libconfig 1.5 libconfig-dev libconfig-devel)           # config_set_options
weir_require(CRYPTO libcrypto 3.0 libssl-dev openssl-devel)                # EVP_EC_gen
weir_require(CURL libcurl 7.68 libcurl4-openssl-dev libcurl-devel)         # curl_multi_wakeup
weir_require(HWLOC hwloc 2.1 libhwloc-dev hwloc-devel)                     # hwloc_topology_set_components
weir_require(ISAL libisal 2.17 libisal-dev isa-l-devel)                    # crc64_ecma_refl
weir_require(JANSSON jansson 2.13 libjansson-dev jansson-devel)            # json_object_update_new
weir_require(RDMACM librdmacm 1.3 librdmacm-dev rdma-core-devel)           # as in rdma-core 32
weir_require(SSL libssl 3.0 libssl-dev openssl-devel)
weir_require(SYSTEMD libsystemd 209 libsystemd-dev systemd-devel)          # sd_watchdog_enabled
weir_require(VERBS libibverbs 1.11 libibverbs-dev rdma-core-devel)         # ibv_query_gid_ex, of rdma-core 32
weir_require(YAML yaml-0.1 0.1 libyaml-dev libyaml-devel)
weir_require(ZMQ libzmq 4.3.3 libzmq3-dev zeromq-devel)
if(WEIR_TESTS)
  weir_require(CMOCKA cmocka 1.1.5 libcmocka-dev libcmocka-devel)
endif()

weir_require_symbol("glibc 2.32" string.h sigabbrev_np libc6-dev glibc-devel)
weir_require_symbol("the headers of Linux 5.14" linux/mman.h MADV_POPULATE_WRITE linux-libc-dev kernel-headers)

find_library(LIBEV ev)
find_path(LIBEV_INCLUDE_DIR ev.h)
if(LIBEV AND LIBEV_INCLUDE_DIR)
  set(CMAKE_REQUIRED_INCLUDES ${LIBEV_INCLUDE_DIR})
  weir_require_symbol("libev 4.03" ev.h EVFLAG_NOSIGMASK libev-dev libev-devel)
else()
  weir_lacks("libev 4.03" "but found none" libev-dev libev-devel)
endif()

pkg_check_modules(URING QUIET IMPORTED_TARGET liburing)
if(URING_FOUND)
  set(CMAKE_REQUIRED_INCLUDES ${URING_INCLUDE_DIRS})
  set(CMAKE_REQUIRED_LIBRARIES ${URING_LINK_LIBRARIES})
  weir_require_symbol("liburing 2.1" liburing.h io_uring_register_iowq_max_workers liburing-dev liburing-devel)
else()
  weir_lacks("liburing 2.1" "but found none" liburing-dev liburing-devel)
endif()
unset(CMAKE_REQUIRED_INCLUDES)
unset(CMAKE_REQUIRED_LIBRARIES)

if(lacking)
  message(FATAL_ERROR "Weir needs:\n${lacking}"
                      "\"tools/dev.d/packages build test\" installs what is missing. If this system's package is too old, "
                      "upgrade the system, or build that library and name its prefix in CMAKE_PREFIX_PATH.")
endif()
