# These mostly put text or graphs together, and are a third smaller where nothing is inlined for speed.
set(rabbet_small_sources
  "(backend/(gpu|reference)|c|passes|report)/"
  "base/(cpu_quota|json|new_file)[.]"
  "tune/(language/|network/|train/|quantize|report|samples|search|staging|workshop)"
  "compile/(auto_placement|footprint|lowering|partitioner|subgraphs)[.]"
  "backend/cpu/(bf16/precision|gradients/(attention|filter|matrix_sums)|planes/convolution|planes/tiling)[.]"
  "plan/(bands/fit|copies|grouping|order|places|updates)[.]"
  "runtime/(axis_names|device_tensors|objects|open|signature_inputs)[.]"
  "formats/([a-z]+/|copy_range|folder|graph_tuning|magic|source|weight_rules|words)"
  "ir/(block_format|blocks|builder|cache_step|cell|decompose|elements|infer|rotary|sample|trees|value_[a-z]+|window_gradients)[.]"
  "ops/(attention|axes|cells|checks|einsum|experts|forest|fourier|indexing|loop|norms|pairwise|pixel_sampling|quantized|ranges|recurrent|strings|turns|windows)[.]"
  "ops/gradient[./]"
  "language/tokenizer/(chat_settings|json_components|pattern_dialect|read_[a-z]+|split_rules|write_gguf)[.]")

# Compiles the sources of each of a target's folders as one. Most sources are short, and alone each
# would spend its time on headers. So no two sources of a folder may declare the same name.
# CMake's own unity files hold absolute paths, with which no other clone would find them in ccache.
function(rabbet_unite target)
  if(NOT RABBET_UNITY)
    return()
  endif()
  set(unity "${PROJECT_BINARY_DIR}/unity/${target}")
  get_target_property(sources ${target} SOURCES)
  set(compiled "")
  foreach(source ${sources})
    get_source_file_property(options "${source}" COMPILE_OPTIONS)
    if(options)  # With flags of its own, it stays alone.
      list(APPEND compiled "${source}")
      continue()
    endif()
    cmake_path(GET source PARENT_PATH folder)
    file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}" "${folder}")
    file(RELATIVE_PATH include "${unity}" "${source}")
    string(REPLACE / _ group "${folder}")
    string(APPEND text_${group} "#include \"${include}\"\n")
    list(APPEND groups ${group})
  endforeach()
  list(REMOVE_DUPLICATES groups)
  foreach(group ${groups})
    file(CONFIGURE OUTPUT "${unity}/${group}.cpp" CONTENT "${text_${group}}")
    list(APPEND compiled "${unity}/${group}.cpp")
  endforeach()
  set_property(TARGET ${target} PROPERTY SOURCES ${compiled})
endfunction()
