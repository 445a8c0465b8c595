# make setup run           install what is missing, bake a small bundle, run the quick start
# make setup test          install what is missing, run the tests; GPU=1 uses a real GPU
# make                     build everything with the full matrix; TARGETS=sm_87,sm_90 bakes part of it
# make gen                 bake the full matrix into generated/
# make gen MANIFEST=a.lua  bake another manifest into build/bundles/a/
# make install PREFIX=DIR  install the programs, libraries and simulator; docs/shipping.md has the other ways
# make lint                check layout, lint and types
# make gpu-kit             pack the tests for a machine that has a GPU and nothing else
# make bench               print what can be measured of the kernels without a GPU; see docs/performance.md
# make bench-sim           time the simulator
# make validate-clock CSV=FILE  hold the simulator's clock to GEMMs that were timed on hardware
# make clean
#
# BUILD=DIR builds elsewhere; BUNDLE_MANIFEST=FILE gives the tool and the tests a bundle other than the full one.

ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:

ifneq ($(filter setup,$(MAKECMDGOALS)),)

# The other goals go to a second make, which finds the packages that this one has installed.
LATER_GOALS := $(filter-out setup,$(MAKECMDGOALS))
.PHONY: setup $(LATER_GOALS)
# Exporting a variable of the command line would expand it, and these are text. The second make gets them as typed.
$(foreach name,PROMPT AUDIO,$(if $(findstring command,$(origin $(name))),$(eval unexport $(name))))
setup:
	@tools/setup/install .toolchain $(if $(filter test test-gen,$(LATER_GOALS)),--for-tests)
ifneq ($(LATER_GOALS),)
	@$(MAKE) $(LATER_GOALS)
$(LATER_GOALS): setup
	@:
endif

else

BUILD ?= build
CFLAGS ?= -O2 -g
# Warnings are errors only in CI, so that a newer compiler cannot stop an install.
override CFLAGS += -std=c11 -Wall -Wextra $(if $(CI),-Werror)

.DEFAULT_GOAL := all
.PHONY: all gen run clean FORCE

# Commands are shown in short; V=1 shows them whole.
ifeq ($(V),1)
say :=
else
say = @echo '  $1 $@';
endif

# A fragment adds include paths and definitions for its objects with `$(OBJECTS): OBJECT_FLAGS = ...`.
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$1)
COMPILE = $(call say,CC  ) mkdir -p $(@D) && $(CC) $(CPPFLAGS) $(OBJECT_FLAGS) $(CFLAGS) -MMD -MP -c $< -o $@
LINK = $(call say,LINK) mkdir -p $(@D) && $(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.c %.o,$^) $(filter %.a,$^)

$(BUILD)/obj/%.o: %.c
	$(COMPILE)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

-include runtime/runtime.mk
-include gen/gen.mk
-include tools/sim/sim.mk

# ---- Bundles ----

FULL_MANIFEST := templates/matrix.lua
bundle_dir_of = $(if $(filter $(FULL_MANIFEST),$1),generated,$(BUILD)/bundles/$(basename $(notdir $1)))
BUNDLE_MANIFEST ?= $(FULL_MANIFEST)
BUNDLE_DIR ?= $(call bundle_dir_of,$(BUNDLE_MANIFEST))
MANIFEST ?= $(BUNDLE_MANIFEST)

empty :=
space := $(empty) $(empty)
comma := ,

# $(call bake,MANIFEST,DIR). Run on every make: the generator knows its inputs, and touches nothing if they stand.
bake = $(KILN_GEN) $1 -o $2 --cache build/cache \
    $(if $(TARGETS),--targets $(subst $(space),$(comma),$(strip $(TARGETS)))) \
    $(if $(filter generated,$2),--lock generated/bundle.lock --args-header generated/kiln_args.h)

$(BUNDLE_DIR)/kiln_bundle.c: $(KILN_GEN) FORCE
	@$(call bake,$(BUNDLE_MANIFEST),$(BUNDLE_DIR))

ifeq ($(MANIFEST),$(BUNDLE_MANIFEST))
gen: $(BUNDLE_DIR)/kiln_bundle.c
else
gen: $(KILN_GEN)
	@$(call bake,$(MANIFEST),$(call bundle_dir_of,$(MANIFEST)))
endif

# Changes when BUNDLE_DIR does, so that a switch to an older bundle relinks too.
$(BUILD)/bundle-dir: FORCE
	@mkdir -p $(@D) && { echo '$(BUNDLE_DIR)' | cmp -s - $@ || echo '$(BUNDLE_DIR)' > $@; }

# The link is how the tool and the tests, from their own path, find the PTX for the simulator.
BUNDLE_OBJECT := $(BUILD)/obj/kiln_bundle.o
$(BUNDLE_OBJECT): $(BUNDLE_DIR)/kiln_bundle.c $(BUILD)/bundle-dir
	@ln -sfnr $(BUNDLE_DIR)/kernels $(BUILD)/kernels
	$(call say,CC  ) mkdir -p $(@D) && $(CC) $(CFLAGS) -g0 -c $< -o $@

# ---- Programs ----

SIMULATOR := $(BUILD)/sim/libcuda.so.1
TOOL_FLAGS := -D_GNU_SOURCE -Iruntime/include -Itools

KILN := $(BUILD)/bin/kiln
KILN_OBJECTS := $(call objects_of,$(wildcard tools/cli/*.c tools/cli/model/*.c tools/safetensors/*.c))
JANSSON_LIBS = $(shell pkg-config --libs jansson)
$(KILN_OBJECTS): OBJECT_FLAGS = $(TOOL_FLAGS) $(shell pkg-config --cflags jansson)
$(call objects_of,tools/cli/model/descriptions.c): OBJECT_FLAGS += $(RUNTIME_FLAGS)
EXPRESSION_LIST := $(call objects_of,tools/cli/with_bundle/expressions.c)
$(EXPRESSION_LIST): OBJECT_FLAGS = $(TOOL_FLAGS) -I$(BUNDLE_DIR)
$(EXPRESSION_LIST): $(BUNDLE_DIR)/kiln_bundle.c $(BUILD)/bundle-dir

# The tool compiles a model against the public headers, and lends it its own runtime.
$(BUILD)/include:
	@mkdir -p $(@D) && ln -sfnr runtime/include $@
TOOL_PARTS := $(KILN_OBJECTS) $(SHARED_OBJECTS) tools/cli/exports.txt
LINK_TOOL = $(LINK) -Wl,--dynamic-list=tools/cli/exports.txt $(JANSSON_LIBS) -ldl -lm
$(KILN): $(TOOL_PARTS) $(EXPRESSION_LIST) $(BUNDLE_OBJECT) | $(BUILD)/include
	$(LINK_TOOL)

QUICKSTART := $(BUILD)/bin/quickstart
QUICKSTART_DIR := $(call bundle_dir_of,examples/quickstart.lua)
$(QUICKSTART_DIR)/kiln_bundle.c: $(KILN_GEN) FORCE
	@$(call bake,examples/quickstart.lua,$(QUICKSTART_DIR))
$(QUICKSTART): examples/quickstart.c $(QUICKSTART_DIR)/kiln_bundle.c $(LIBKILN)
	$(LINK) -Iruntime/include -I$(QUICKSTART_DIR) -ldl -lm

run: $(QUICKSTART) $(SIMULATOR)
	@tools/run-anywhere $(dir $(SIMULATOR)) $(QUICKSTART_DIR)/kernels $(QUICKSTART)

all: $(KILN) $(QUICKSTART) $(SIMULATOR)

clean:
	rm -rf $(BUILD) generated/kernels generated/kiln_bundle.c generated/kiln_bundle.h

include tests/tests.mk
include tests/expressions/expressions.mk
include examples/examples.mk
include examples/search.mk
include tests/models/models.mk
include tools/bench/bench.mk
include tools/validate/validate.mk
include tools/calibrate/calibrate.mk
include tools/gpu-kit/gpu-kit.mk
include tests/faults/faults.mk
include tests/released/released.mk
include tests/fuzz/fuzz.mk
include packaging/packaging.mk
include tests/shipping/shipping.mk
include tools/lint.mk

endif
