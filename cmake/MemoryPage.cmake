# Joins the files of core/session/memory_page into one string literal, memory_page.inc. This is done
# while configuring, since clang-tidy runs without a build.

block()
  set(folder ${PROJECT_SOURCE_DIR}/core/session/memory_page)
  foreach(name page.css text.js map.js painter.js chart.js page.js page.html)
    file(READ ${folder}/${name} ${name})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${name})
  endforeach()
  string(CONFIGURE "${page.html}" page @ONLY)
  file(CONFIGURE OUTPUT embedded/memory_page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
  target_include_directories(tenon_session PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endblock()
