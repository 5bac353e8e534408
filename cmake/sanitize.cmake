# RABBET_SANITIZE. With `fuzzer-no-link` among the names, Clang also builds tests/fuzz.
string(REPLACE ";" "," sanitizers "${RABBET_SANITIZE}")
add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -g1)
add_link_options(-fsanitize=${sanitizers})

if(sanitizers MATCHES address)
  set_source_files_properties(src/base/memory.cpp PROPERTIES COMPILE_OPTIONS -DRABBET_ADDRESS_SANITIZER)
endif()

if(sanitizers MATCHES fuzzer)
  # To keep the build and the runs quick, what costs much and finds little is left out: the
  # containers check themselves, and a null pointer faults without help.
  set(unchecked "${PROJECT_SOURCE_DIR}/tests/fuzz/unchecked.txt")
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_compile_options(-fsanitize-ignorelist=${unchecked} -fsanitize-coverage-ignorelist=${unchecked}
    -fno-sanitize=null,vptr,function,object-size
    -fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls
    -fno-sanitize-address-use-after-scope -fsanitize-address-use-after-return=never
    "SHELL:-Xclang -fno-pch-timestamp")
endif()
