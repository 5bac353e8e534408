find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
