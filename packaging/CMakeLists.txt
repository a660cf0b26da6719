# All that is installed beside the programs. The RPM and the Debian package use these same rules.
set(WEIR_UNIT_DIR lib/systemd/system CACHE STRING "Where the systemd units go")

add_executable(reference ${PROJECT_SOURCE_DIR}/tools/reference/main.c)
target_link_libraries(reference PRIVATE weir_daemon)

function(weir_page page)
  configure_file(man/${page}.in templates/${page} @ONLY)
  add_custom_command(OUTPUT ${page} COMMAND reference templates/${page} ${page} VERBATIM
                     DEPENDS reference ${CMAKE_CURRENT_BINARY_DIR}/templates/${page})
  add_custom_target(page_${page} ALL DEPENDS ${page})
  string(REGEX MATCH "[0-9]$" section ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endfunction()

file(READ man/daemon.part DAEMON_PART)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS man/daemon.part)
string(STRIP "${DAEMON_PART}" DAEMON_PART)
foreach(page weir.1 rdma-stat.1 weir.conf.5 srcd.8 brokerd.8 sinkd.8)
  weir_page(${page})
endforeach()

set(completions ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES completion.bash DESTINATION ${completions} RENAME weir)
foreach(program rdma-stat srcd brokerd sinkd)
  file(CREATE_LINK weir ${CMAKE_CURRENT_BINARY_DIR}/${program} SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${program} DESTINATION ${completions})
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/conf/ DESTINATION ${CMAKE_INSTALL_DATADIR}/weir)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES systemd/weir.sysusers DESTINATION lib/sysusers.d RENAME weir.conf)
install(FILES systemd/weir.tmpfiles DESTINATION lib/tmpfiles.d RENAME weir.conf)

configure_file(install.cmake.in install.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install.cmake)
