# Uses a compiler cache and a fast linker where they are installed: LLVM is linked statically, and is large.
find_program(FUSILE_CCACHE ccache)
if(FUSILE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${FUSILE_CCACHE})
endif()

find_program(FUSILE_MOLD mold)
if(FUSILE_MOLD)
  add_link_options(-fuse-ld=mold)
endif()
