pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# A real file for the pipeline to carry: the start of a tar of this system's headers.
set(sample ${CMAKE_CURRENT_BINARY_DIR}/sample.tar)
add_custom_command(OUTPUT ${sample} VERBATIM
                   COMMAND sh -c "tar -cf - -C /usr include 2>/dev/null | head -c 9500001 >sample.tar")
add_custom_target(sample ALL DEPENDS ${sample})

weir_library(test_support support weir_daemon weir_store PkgConfig::CMOCKA)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC WEIR_BIN_DIR="${PROJECT_BINARY_DIR}/bin"
                           WEIR_SAMPLE_FILE="${sample}" WEIR_CONF_DIR="${PROJECT_SOURCE_DIR}/conf"
                           WEIR_FIXTURE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
                           WEIR_TEST_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

file(GLOB parts CONFIGURE_DEPENDS sim/*.c)
list(FILTER parts EXCLUDE REGEX "/test_[a-z]*\\.c$")
add_library(simulator STATIC ${parts})
target_link_libraries(simulator PUBLIC test_support weir_role rdma-stat_role)

file(GLOB programs CONFIGURE_DEPENDS */test_*.c)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE simulator)
endforeach()

target_sources(test_conformance PRIVATE transport/ends.c)
target_link_options(test_conformance PRIVATE LINKER:--wrap=pread)
target_sources(test_hardware PRIVATE transport/ends.c)
target_link_options(test_hardware PRIVATE
                    LINKER:--wrap=ibv_query_device,--wrap=rdma_create_qp,--wrap=ibv_reg_mr_iova2)

target_sources(test_memory PRIVATE embedded/allocations.c)
foreach(name malloc calloc realloc reallocarray strdup strndup free HMAC)
  target_link_options(test_memory PRIVATE LINKER:--wrap=${name})
endforeach()

add_library(test_program STATIC library/program.c)
target_link_libraries(test_program PUBLIC test_support weir_libweir)
foreach(name metadata messages handles crashes)
  target_link_libraries(test_${name} PRIVATE test_program)
endforeach()

add_executable(bare_client embedded/bare_client.c)
target_link_libraries(bare_client PRIVATE -Wl,--whole-archive weir_client -Wl,--no-whole-archive)

add_executable(bench_memcpy bench/memcpy.c)
target_link_libraries(bench_memcpy PRIVATE weir_reactor)

# Each target is built with a main() that replays its saved cases, or with libFuzzer's.
set(fuzz_targets frames records superblock envelope)
foreach(name ${fuzz_targets})
  add_executable(fuzz_${name} fuzz/${name}.c fuzz/stored.c)
  target_link_libraries(fuzz_${name} PRIVATE simulator)
  if(WEIR_SANITIZE MATCHES fuzzer)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE fuzz/replay.c)
  endif()
endforeach()

function(weir_test label name)
  add_test(NAME ${name} COMMAND ${ARGN} COMMAND_EXPAND_LISTS)
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 1500 SKIP_RETURN_CODE 77)
endfunction()

foreach(name base envelope moment conf mochi layout links search stats generator recheck placement loop nic threads)
  weir_test(unit ${name} test_${name})
endforeach()
file(GLOB layers RELATIVE ${PROJECT_SOURCE_DIR}/shared CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/shared/*)
list(REMOVE_ITEM layers daemon)
list(TRANSFORM layers REPLACE ".+" "$<TARGET_FILE:weir_\\0>")
if(TARGET ofi)
  list(APPEND layers $<TARGET_OBJECTS:ofi>)
endif()
weir_test(unit symbols ${CMAKE_CURRENT_SOURCE_DIR}/embedded/symbols $<TARGET_FILE:bare_client> ${layers})
foreach(name matrix options faults flips shortages resume restarts receivers retention store losses rails verdict chaos
             enveloped times simulator)
  weir_test(simulator ${name} test_${name})
endforeach()
foreach(name ${fuzz_targets})
  weir_test(simulator fuzz_${name} fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/${name}.cases)
endforeach()
foreach(name usage run report sweep log stat doctor service framing files folders copies streams strangers cores scale disk
             noise wire pipes datasets agents ranks readme outcomes)
  weir_test(process ${name} test_${name})
endforeach()
foreach(scheme tcp shm)
  foreach(name conformance pipeline failures kills collectives users memory)
    weir_test(process ${name}_${scheme} test_${name} ${scheme})
  endforeach()
  foreach(name conformance pipeline collectives)
    weir_test(process ${name}_ofi+${scheme} test_${name} ofi+${scheme})
  endforeach()
  weir_test(process messages_${scheme} test_messages ${scheme})
  weir_test(process inputs_${scheme} test_inputs ${scheme})
  weir_test(process outputs_${scheme} test_outputs ${scheme})
  weir_test(process failures_ofi+${scheme} test_failures ofi+${scheme} *_killed)
  weir_test(process users_ofi+${scheme} test_users ofi+${scheme} no_other_*)
endforeach()
foreach(scheme tcp ofi+tcp)
  weir_test(process names_${scheme} test_names ${scheme})
endforeach()
weir_test(process handles test_handles tcp)
weir_test(process metadata test_metadata tcp)
weir_test(process crashes test_crashes tcp)
add_subdirectory(python)
weir_test(process install ${CMAKE_CURRENT_SOURCE_DIR}/packaging/install ${PROJECT_BINARY_DIR})
weir_test(rdma verbs ${CMAKE_CURRENT_SOURCE_DIR}/on-rdma one ${CMAKE_CURRENT_BINARY_DIR})
weir_test(rdma verbs_pair ${CMAKE_CURRENT_SOURCE_DIR}/on-rdma pair ${CMAKE_CURRENT_BINARY_DIR})
# The longest go first, one after the other, so that the rest fit beside them.
set_tests_properties(verbs verbs_pair PROPERTIES COST 1000 RESOURCE_LOCK guest)
