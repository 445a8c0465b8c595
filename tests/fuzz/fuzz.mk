# `make fuzz` gives every libFuzzer target a short seeded run. `make fuzz-ptx FUZZ_SECONDS=600` soaks one, with a
# corpus that is kept for next time. An input that fails is written to $(FUZZ_DIR)/, and the target replays it by name.

FUZZ_DIR := $(BUILD)/fuzz
FUZZERS := ptx safetensors attributes descriptors model
FUZZ_CC ?= clang
FUZZ_CFLAGS := -std=c11 -O1 -gline-tables-only -Wall -Wextra -fsanitize=address,undefined -fno-sanitize-recover=all

fuzz_objects_of = $(patsubst %.c,$(FUZZ_DIR)/obj/%.o,$(wildcard $1))
$(FUZZ_DIR)/obj/%.o: %.c
	$(call say,CC  ) mkdir -p $(@D) && $(FUZZ_CC) $(FUZZ_CFLAGS) -fsanitize=fuzzer-no-link $(TOOL_FLAGS) \
	    $(RUNTIME_FLAGS) -Itools/sim $(OBJECT_FLAGS) -MMD -MP -c $< -o $@
-include $(shell find $(FUZZ_DIR)/obj -name '*.d' 2>/dev/null)

# Decoding refers to the machine, which never runs here and so needs no instruments.
$(FUZZ_DIR)/ptx: $(call fuzz_objects_of,tools/sim/base.c tools/sim/ptx/*.c tools/sim/isa/*.c) \
    $(filter $(BUILD)/sim/objects/machine/%,$(SIM_OBJECTS))
$(FUZZ_DIR)/safetensors $(FUZZ_DIR)/attributes: $(call fuzz_objects_of,tools/safetensors/*.c)
$(FUZZ_DIR)/attributes: $(call fuzz_objects_of,$(PROBLEM_READER))
$(FUZZ_DIR)/attributes $(FUZZ_DIR)/descriptors: $(call fuzz_objects_of,$(RUNTIME_SOURCES)) $(COVERAGE)/kiln_bundle.o
FUZZ_MODEL_OBJECTS := $(call fuzz_objects_of,$(filter-out gen/main.c,$(wildcard gen/*.c)) gen/onnx/*.c \
    gen/tensor/*.c tests/fuzz/model*.c)
$(FUZZ_MODEL_OBJECTS): OBJECT_FLAGS = $(GEN_CPPFLAGS) $(ONNX_CPPFLAGS)
$(FUZZ_MODEL_OBJECTS): $(ONNX_CODE).c
$(FUZZ_DIR)/model: $(FUZZ_MODEL_OBJECTS) $(BUILD)/obj/onnx.pb-c.o $(BUILD)/obj/gen/embedded.o \
    $(call objects_of,$(wildcard gen/offline/*.c)) $(LIBKILN)
tidy/tests/fuzz/model_mutator.c: $(ONNX_CODE).c
FUZZ_LIBS_model = $(shell pkg-config --libs lua5.4 libxxhash libprotobuf-c) -ldl
$(FUZZERS:%=$(FUZZ_DIR)/%): $(FUZZ_DIR)/%: $(FUZZ_DIR)/obj/tests/fuzz/%.o
	$(call say,LINK) $(FUZZ_CC) $(FUZZ_CFLAGS) -fsanitize=fuzzer $^ $(JANSSON_LIBS) $(FUZZ_LIBS_$*) -o $@

# Commands that fill the folder $1.
seed_ptx = for file in tests/witness/cases/*/kernel.ptx; do cp $$file $1/$$(basename $${file%/*}); done && \
    awk -v to=$1 -f tests/fuzz/split-ptx.awk tests/witness/cases/*/kernel.ptx && \
    grep -ohE '"[.%a-z][a-zA-Z0-9_.:]*"' tools/sim/ptx/*.c tools/sim/isa/*.c | sort -u > $(FUZZ_DIR)/ptx.words
seed_safetensors = cp tests/api/written/*.safetensors $1
seed_attributes = split -l 1 --filter='tr -d "\n" > $$FILE' tests/fuzz/attributes.txt $1/
seed_descriptors = true
seed_model = $(PYTHON) -B tests/fuzz/model_seeds.py $1
fuzz-model: $(ONNX_PACKAGES)

FUZZ_OPTIONS_ptx := -runs=20000 -max_len=8192 -dict=$(FUZZ_DIR)/ptx.words
FUZZ_OPTIONS_safetensors := -runs=20000 -max_len=2048
FUZZ_OPTIONS_attributes := -runs=50000 -max_len=256
FUZZ_OPTIONS_descriptors := -runs=10000 -max_len=128 -len_control=0
# A constant of 4 GiB is within the generator's limits, and a file of a few bytes can ask for one.
# Lua frees late, so libFuzzer would suspect a leak after every input, and search the heap each time.
FUZZ_OPTIONS_model := -runs=20000 -max_len=4096 -malloc_limit_mb=4200 -rss_limit_mb=8192 -detect_leaks=0

.PHONY: fuzz $(FUZZERS:%=fuzz-%)
fuzz: $(FUZZERS:%=fuzz-%)
$(FUZZERS:%=fuzz-%): fuzz-%: $(FUZZ_DIR)/%
	@rm -rf $<.seeds && mkdir -p $<.seeds $<.corpus && $(call seed_$*,$<.seeds)
	@$< -artifact_prefix=$<- -timeout=20 $(FUZZ_OPTIONS_$*) \
	    $(if $(FUZZ_SECONDS),-runs=-1 -max_total_time=$(FUZZ_SECONDS) $<.corpus,-seed=$(or $(SEED),1)) $<.seeds \
	    > $<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	@echo "  fuzz $*: $$(tail -n 1 $<.log)"
