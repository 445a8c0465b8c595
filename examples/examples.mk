# make resnet18, make mobilenetv2   name what a picture shows: PICTURES='a.jpg b.png'
# make similarity                   compare sentences: SENTENCES='"A cat sleeps." "A kitten naps."'
# make record-examples              rewrite their manifests from runs against the full bundle
# make check-networks               compare them with PyTorch, and weigh the MobileNet program
#
# Each downloads, bakes and builds what it needs. PRECISION=f32 runs in f32, and OPTIONS go to the program.
# SIM=orin-nano runs on the simulator with its clock on, and prints the modelled time of a forward pass.

CLASSIFIERS := resnet18 mobilenetv2
EXAMPLES := $(CLASSIFIERS) similarity
PRECISION ?= f16
SAMPLE_PICTURE := /usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg
PICTURES ?= $(SAMPLE_PICTURE)
SENTENCES ?= "A man is playing a guitar on the street." "Someone performs music outdoors for passers-by." \
    "The café serves crème brûlée until midnight." "You can get dessert there late at night."

# A program is an example in one precision, such as resnet18-f16, with a manifest and a bundle of that name.
EXAMPLE_PROGRAMS := $(foreach example,$(EXAMPLES),$(example)-f16 $(example)-f32)
example_of = $(firstword $(subst -, ,$1))
precision_of = $(lastword $(subst -, ,$1))
is_classifier = $(filter $(CLASSIFIERS),$(call example_of,$1))

# ---- Packages and weights ----

.PHONY: example-libraries
example-libraries:
	@tools/setup/install-for-examples libraries
$(SAMPLE_PICTURE): | example-libraries
	@tools/setup/install-for-examples picture $@

MODELS ?= $(BUILD)/models
HF_ENDPOINT ?= https://huggingface.co
REPOSITORY_resnet18 := timm/resnet18.a1_in1k
REPOSITORY_mobilenetv2 := timm/mobilenetv2_100.ra_in1k
REPOSITORY_similarity := sentence-transformers/all-MiniLM-L6-v2

model_files_of = $(addprefix $(MODELS)/$(call example_of,$1)/,model.safetensors config.json \
    $(if $(call is_classifier,$1),labels.json,tokenizer.json tokenizer_config.json))
download = $(call say,GET ) mkdir -p $(@D) && \
    curl --fail --location --silent --show-error --retry 3 -o $@.part $(HF_ENDPOINT)/$1/resolve/main/$2 && mv $@.part $@

MODEL_FILES := $(foreach example,$(EXAMPLES),$(call model_files_of,$(example)))
$(filter-out %/labels.json,$(MODEL_FILES)): | example-libraries
	$(call download,$(REPOSITORY_$(notdir $(@D))),$(@F))

# timm's repositories do not name the classes. Any other ImageNet model's configuration does.
$(filter %/labels.json,$(MODEL_FILES)): | example-libraries
	$(call download,microsoft/resnet-50,config.json)

# ---- Programs ----

EXAMPLE_SOURCES := $(EXAMPLES:%=examples/%.c) $(wildcard examples/support/*.c)
$(call objects_of,$(EXAMPLE_SOURCES)): OBJECT_FLAGS = $(TOOL_FLAGS) -ffunction-sections -fdata-sections
$(call objects_of,$(EXAMPLE_SOURCES)) $(addprefix tidy/,$(EXAMPLE_SOURCES)): | example-libraries

# The library's own archive holds every format that it knows.
STB_IMAGE := $(BUILD)/obj/examples/stb_image.o
$(STB_IMAGE): | example-libraries
	$(call say,CC  ) mkdir -p $(@D) && echo '#include <stb/stb_image.h>' | $(CC) $(CPPFLAGS) $(CFLAGS) -w -x c -c -o $@ - \
	    -DSTB_IMAGE_IMPLEMENTATION -DSTBI_ONLY_JPEG -DSTBI_ONLY_PNG -DSTBI_FAILURE_USERMSG -ffunction-sections

NETWORK_SUPPORT := network command_line weights
support_of = $(NETWORK_SUPPORT) $(if $(call is_classifier,$1),classifier decode picture,wordpiece)
code_of = $(call objects_of,examples/$(call example_of,$1).c $(patsubst %,examples/support/%.c,$(call support_of,$1))) \
    $(call objects_of,$(wildcard tools/safetensors/*.c)) $(if $(call is_classifier,$1),$(STB_IMAGE)) $(LIBKILN)

# On the device a program needs the C library and the driver, and a classifier also libexif. That one stays shared: it
# is under the LGPL, and its tables of camera makers' tags would add 300 KB.
LINK_EXAMPLE = $(LINK) -Wl,--gc-sections -Wl,-Bstatic $(JANSSON_LIBS) -lutf8proc -Wl,-Bdynamic,--as-needed -lexif -ldl -lm

GPU_TARGET := $(BUILD)/examples/gpu-target
$(GPU_TARGET): $(call objects_of,examples/support/gpu_target.c)
	$(LINK) -ldl

# $(call example_bundle,NAME,MANIFEST,TARGETS)
define example_bundle
$(BUILD)/bundles/$1/kiln_bundle.c: private override TARGETS = $3
$(BUILD)/bundles/$1/kiln_bundle.c: $(KILN_GEN) $(GPU_TARGET) FORCE
	@$$(call bake,$2,$$(@D))
$(BUILD)/bundles/$1/kiln_bundle.o: $(BUILD)/bundles/$1/kiln_bundle.c
	$$(call say,CC  ) $$(CC) $$(CFLAGS) -g0 -c $$< -o $$@
endef

# $(call example_program,NAME,BUNDLE)
define example_program
$(BUILD)/examples/$1: $(call code_of,$1) $(BUILD)/bundles/$2/kiln_bundle.o
	$$(LINK_EXAMPLE)
endef

# With neither TARGETS nor a GPU, and under SIM, the manifest's own target stands.
EXAMPLE_TARGETS = $(or $(TARGETS),$(if $(SIM),,$$(shell $(GPU_TARGET))))
$(foreach name,$(EXAMPLE_PROGRAMS), \
    $(eval $(call example_bundle,$(name),examples/manifests/$(name).lua,$(EXAMPLE_TARGETS))) \
    $(eval $(call example_program,$(name),$(name))))

# ---- Running, recording and checking ----

inputs_of = $(if $(call is_classifier,$1),$(PICTURES),$(SENTENCES))
data_of = $(call model_files_of,$1) $(if $(call is_classifier,$1),$(filter $(SAMPLE_PICTURE),$(PICTURES)))
needs_of = $(BUILD)/examples/$1 $(SIMULATOR) $(call data_of,$1)
on_the_clock = env KILN_SIM_TIME=1 $(call on_simulator,$(SIM),$(BUILD)/bundles/$1)
on_any_device = tools/run-anywhere $(dir $(SIMULATOR)) $(BUILD)/bundles/$1/kernels
command_of = $(call $(if $(SIM),on_the_clock,on_any_device),$1) $(BUILD)/examples/$1
arguments_of = --precision $(call precision_of,$1) $(if $(SIM),--time 1) $(OPTIONS) $(MODELS)/$(call example_of,$1) \
    $(call inputs_of,$1)

ifneq ($(filter $(EXAMPLES),$(MAKECMDGOALS)),)
$(if $(filter f16 f32,$(PRECISION)),,$(error PRECISION is '$(PRECISION)', and must be f16 or f32))
endif
$(foreach example,$(EXAMPLES),$(eval $(example): $(call needs_of,$(example)-$(PRECISION))))
$(EXAMPLES):
	@$(call command_of,$@-$(PRECISION)) $(call arguments_of,$@-$(PRECISION))

# The simulated device that the manifests are recorded on, and its target.
RECORD_DEVICE ?= orin-nano
RECORD_TARGET ?= sm_87
RECORD_GOALS := $(EXAMPLE_PROGRAMS:%=record-%)
$(eval $(call example_bundle,full,$(FULL_MANIFEST),$(RECORD_TARGET)))
$(foreach example,$(EXAMPLES),$(eval $(call example_program,$(example)-full,full)))
$(foreach name,$(EXAMPLE_PROGRAMS), \
    $(eval record-$(name): $(BUILD)/examples/$(call example_of,$(name))-full $(call data_of,$(name))))

record-examples: $(RECORD_GOALS)
$(RECORD_GOALS): record-%: $(SIMULATOR)
	@$(call on_simulator,$(RECORD_DEVICE),$(BUILD)/bundles/full) $(BUILD)/examples/$(call example_of,$*)-full \
	    --record examples/manifests/$*.lua $(call arguments_of,$*)

OWN_PYTHON := .toolchain/pytorch/bin/python
PYTHON ?= $(OWN_PYTHON)
$(OWN_PYTHON):
	@tools/setup/install-for-examples pytorch .toolchain/pytorch

# A prerequisite of whatever needs onnx, onnxruntime and PyTorch's exporters in $(PYTHON).
ONNX_PACKAGES := $(if $(filter $(OWN_PYTHON),$(PYTHON)),.toolchain/pytorch/onnx.txt)
.toolchain/pytorch/onnx.txt: tools/setup/onnx-for-tests.txt | $(OWN_PYTHON)
	@tools/setup/install-for-examples onnx .toolchain/pytorch && cp $< $@

# CHECK='resnet18-f16 similarity-f32' compares only those.
CHECK ?= $(EXAMPLE_PROGRAMS)
CHECK_GOALS := $(EXAMPLE_PROGRAMS:%=check-%)
$(foreach name,$(EXAMPLE_PROGRAMS),$(eval check-$(name): $(call needs_of,$(name))))

check-networks: $(CHECK:%=check-%) check-size
$(CHECK_GOALS): check-%: $(filter $(OWN_PYTHON),$(PYTHON))
	@$(PYTHON) examples/compare.py --precision $(call precision_of,$*) --model $(MODELS)/$(call example_of,$*) \
	    $(if $(call is_classifier,$*),$(PICTURES:%=--picture %)) $(COMPARE_OPTIONS) -- $(call command_of,$*)

# The classifiers share their decoder, so the fastest of them checks it.
check-mobilenetv2-f16: COMPARE_OPTIONS := --orientations

SIZE_LIMIT := 600000
$(eval $(call example_bundle,mobilenetv2-sm_87,examples/manifests/mobilenetv2-f16.lua,sm_87))
$(eval $(call example_program,mobilenetv2-sm_87,mobilenetv2-sm_87))
check-size: $(BUILD)/examples/mobilenetv2-sm_87
	@strip -o $<.stripped $< && bytes=$$(wc -c < $<.stripped) && \
	echo "The stripped MobileNet program for sm_87 has $$bytes bytes (limit $(SIZE_LIMIT))" && \
	[ $$bytes -lt $(SIZE_LIMIT) ]

.PHONY: $(EXAMPLES) record-examples $(RECORD_GOALS) check-networks $(CHECK_GOALS) check-size

include examples/decoding/decoding.mk
