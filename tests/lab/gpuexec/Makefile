# 'lab setup' runs this inside the lab. Because of -march=native, the library may not work on
# another processor.
CXXFLAGS = -std=c++20 -O2 -ftree-vectorize -fvect-cost-model=dynamic -march=native -fPIC -Wall -Wno-parentheses \
	-fwrapv -fno-strict-aliasing -fno-math-errno -fno-trapping-math -ffp-contract=off -fno-semantic-interposition
objects = dispatch.o scalar.o vector.o memory.o

libgpuexec.so: $(objects)
	$(CXX) -shared -Wl,-Bsymbolic $^ -o $@
$(objects): gpuexec.h
