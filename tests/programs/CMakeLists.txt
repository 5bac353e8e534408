# Programs over the public interface, which the Python tests run on their models.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(rabbet_${name} ${source})
  target_link_libraries(rabbet_${name} PRIVATE rabbet Threads::Threads)
endforeach()
