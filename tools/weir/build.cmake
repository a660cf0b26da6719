# Writes OUTPUT, the source file that says which build of weir this is. It runs in every build, and
# leaves the file alone while nothing in it has changed.
set(commit "")
# An unpacked archive may lie inside some other repository, whose commit is not ours.
if(EXISTS "${SOURCE}/.git")
  set(git git -C "${SOURCE}" --no-optional-locks)
  execute_process(COMMAND ${git} rev-parse --verify --quiet --short=12 HEAD
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND ${git} status --porcelain --untracked-files=no
                  OUTPUT_VARIABLE changes ERROR_QUIET)
  if(NOT commit STREQUAL "" AND NOT changes STREQUAL "")
    string(APPEND commit "-dirty")
  endif()
endif()
if(SANITIZE)
  string(APPEND TYPE " with ${SANITIZE}")
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" @ONLY ESCAPE_QUOTES CONTENT [[
#include "weir/common/provenance.h"

const struct build this_build = { "@commit@", "@COMPILER@", "@TYPE@" };
]])
