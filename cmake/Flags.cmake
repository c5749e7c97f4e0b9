set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH "$ORIGIN/../lib")

# -fPIC for programs too, since a precompiled header serves only code built with the same flags.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-fPIC;-fno-semantic-interposition;-fno-math-errno>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-psabi>")

if(TENON_SANITIZE STREQUAL "address")
  # Abseil's hash maps, which protobuf includes, do not compile with UBSan's three null checks.
  set(sanitizer_flags -fsanitize=address,undefined -fno-sanitize-recover=all
      -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
elseif(TENON_SANITIZE STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
elseif(TENON_SANITIZE STREQUAL "fuzzer")
  set(sanitizer_flags -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
elseif(TENON_SANITIZE)
  message(FATAL_ERROR "TENON_SANITIZE must be empty, address, thread or fuzzer, not ${TENON_SANITIZE}")
endif()
if(sanitizer_flags)
  add_compile_options(${sanitizer_flags} -fno-omit-frame-pointer
                      -include${PROJECT_SOURCE_DIR}/cmake/sanitizer_abi.h)
  add_link_options(${sanitizer_flags})
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)  # GCC takes one only as the first include.
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
endif()

# The environment's GCC is newer than most systems'. Take from its C++ library only what the system's
# lacks, so that installed files run there. A second whole copy would break exceptions.
option(TENON_SYSTEM_LIBSTDCXX "Link against the system's libstdc++, whatever the compiler" OFF)
if(TENON_SYSTEM_LIBSTDCXX)
  find_file(SYSTEM_LIBSTDCXX libstdc++.so.6 REQUIRED NO_DEFAULT_PATH
    PATHS /usr/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu /usr/lib64 /usr/lib)
  string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -nodefaultlibs ${SYSTEM_LIBSTDCXX} -l:libstdc++.a"
    " -lm -lgcc -lgcc_s -lc -Wl,--exclude-libs,libstdc++.a,--allow-shlib-undefined")
endif()
