# Installs the library from BUILD, then builds and runs examples/cpp against that alone.
set(work ${BUILD}/installed_example)
file(REMOVE_RECURSE ${work})
macro(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endmacro()

run(${CMAKE_COMMAND} --install ${BUILD} --component library --prefix ${work}/prefix)
run(${CMAKE_COMMAND} -S ${EXAMPLES}/cpp -B ${work}/build -G ${GENERATOR} -DCMAKE_CXX_COMPILER=${COMPILER}
    -DCMAKE_PREFIX_PATH=${work}/prefix)
run(${CMAKE_COMMAND} --build ${work}/build)
run(${work}/build/convert_and_run ${EXAMPLES}/inpainter.pt2 ${work}/inpainter.onnx)
