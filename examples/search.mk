# make search   download a published ONNX file, bake it, and rank SENTENCES by how well they answer QUESTION

QUESTION ?= Where can I get something sweet to eat?
SEARCH_TOKENS ?= 32

SEARCH := $(BUILD)/examples/search
SEARCH_DIR := $(BUILD)/bundles/search
SEARCH_REPOSITORY := Xenova/all-MiniLM-L6-v2
SEARCH_INPUTS := input_ids attention_mask token_type_ids
SEARCH_OPTIONS = --name minilm $(SEARCH_INPUTS:%=--shape %=1,$(SEARCH_TOKENS))

$(MODELS)/search/model.onnx: | example-libraries
	$(call download,$(SEARCH_REPOSITORY),onnx/model.onnx)
$(MODELS)/search/tokenizer.json: | example-libraries
	$(call download,$(SEARCH_REPOSITORY),tokenizer.json)

# The generator touches only the files that change, so the program depends on each.
SEARCH_BAKED := $(addprefix $(SEARCH_DIR)/,minilm.h minilm.c kiln_bundle.c)
$(SEARCH_BAKED) &: $(MODELS)/search/model.onnx $(KILN_GEN) $(GPU_TARGET) FORCE
	@$(call bake,$<,$(SEARCH_DIR)) $(SEARCH_OPTIONS) --precision $(PRECISION)
SEARCH_TARGETS := $(TARGETS)
$(SEARCH_BAKED): private override TARGETS = $(or $(SEARCH_TARGETS),$(shell $(GPU_TARGET)),sm_87)

SEARCH_SUPPORT := $(patsubst %,examples/support/%.c,$(NETWORK_SUPPORT) wordpiece) $(wildcard tools/safetensors/*.c)
$(SEARCH): examples/search.c $(SEARCH_BAKED) $(call objects_of,$(SEARCH_SUPPORT)) $(LIBKILN)
	$(LINK_EXAMPLE) $(TOOL_FLAGS) -I$(SEARCH_DIR)

SEARCH_COMMAND = $(call on_any_device,search) $(SEARCH) $(SEARCH_DIR)/minilm.weights $(MODELS)/search/tokenizer.json

.PHONY: search check-search
search check-search: $(SEARCH) $(SIMULATOR) $(MODELS)/search/tokenizer.json
search: export QUESTION := $(QUESTION)
search:
	@$(SEARCH_COMMAND) "$$QUESTION" $(SENTENCES)

# ONNX Runtime gives this pair a cosine of 0.2794.
check-networks: check-search
check-search:
	@$(SEARCH_COMMAND) 'Where can I get something sweet to eat?' 'The café serves crème brûlée until midnight.' | \
	    grep '^  0.28  The café'

# The linter needs only a header with the same names, so it downloads nothing.
SEARCH_STAND_IN := $(BUILD)/bundles/search-stand-in
$(SEARCH_STAND_IN)/minilm.h: tests/shipping/stand-in-model $(KILN_GEN)
	@mkdir -p $(@D) && $< last_hidden_state i64 'batch tokens' $(SEARCH_INPUTS) > $(@D)/model.onnx && \
	    $(KILN_GEN) --quiet --check $(@D)/model.onnx -o $(@D) --targets sm_87 $(SEARCH_OPTIONS)
tidy/examples/search.c: TIDY_FLAGS += -I$(SEARCH_STAND_IN)
tidy/examples/search.c: $(SEARCH_STAND_IN)/minilm.h | example-libraries
