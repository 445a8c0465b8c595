# The simulator and its tests. The root Makefile includes this; it also works alone, from the repository's root.
BUILD ?= build
CFLAGS ?= -g -Wall -Wextra -Werror
PTXAS_12 ?= .toolchain/12/ptxas
PTXAS_13 ?= .toolchain/13/ptxas

SIM_LIBRARY := $(BUILD)/sim/libcuda.so.1
SIM_SOURCES := $(wildcard tools/sim/*.c tools/sim/*/*.c)
SIM_OBJECTS := $(SIM_SOURCES:tools/sim/%.c=$(BUILD)/sim/objects/%.o)
SIM_CPPFLAGS := -std=c11 -D_GNU_SOURCE -Itools/sim
# Lane loops must become vector code, and no multiply may fuse with an add unless the kernel says so.
SIM_CFLAGS := -O3 -fPIC -pthread -fopenmp-simd -ffp-contract=off -fno-math-errno -fno-trapping-math \
	-fno-semantic-interposition

.PHONY: sim test-sim
sim: $(SIM_LIBRARY)

$(BUILD)/sim/objects/%.o: tools/sim/%.c tools/sim/sim.mk
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(SIM_CPPFLAGS) $(SIM_CFLAGS) -MMD -MP -c $< -o $@

# Renamed into place, since other processes may have the old one mapped.
$(SIM_LIBRARY): $(SIM_OBJECTS) tools/sim/exports.map
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -pthread -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete \
		-Wl,--version-script=tools/sim/exports.map $(SIM_OBJECTS) -lm -o $@.new
	@mv $@.new $@

-include $(SIM_OBJECTS:.o=.d)
