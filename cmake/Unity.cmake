# Compiles a target's files in batches from one folder. Most of a file's time goes to the headers and the templates that
# its neighbours use too. So the private names of a folder's files must differ.
option(FUSILE_UNITY "Compile in batches, which is faster at first and slower after a small edit" ON)

function(fusile_unity target)
  set(batch_size 12)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FUSILE_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} folder)
    list(LENGTH files_of_${folder} count)
    list(APPEND files_of_${folder} ${source})
    math(EXPR batch "${count} / ${batch_size}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${batch})
  endforeach()
endfunction()
