# make generate PROMPT='Why is the sky blue?'   answer with a language model
# make transcribe AUDIO=speech.wav              write down what is said
# make check-generate, make check-transcribe    compare them with transformers; check-decoding is the part that CI runs
#
# MODEL is a folder, or a name on the hub. OPTIONS go to the program.
# SIM=orin-nano takes no input, and prints the modelled time of a token.

DECODERS := generate transcribe
DEFAULT_MODEL_generate := HuggingFaceTB/SmolLM2-135M-Instruct
DEFAULT_MODEL_transcribe := openai/whisper-tiny

# The inputs reach the program through the environment, so that neither make nor the shell reads them as code.
PROMPT ?= What is the capital of France?
override PROMPT := $(value PROMPT)
override AUDIO := $(value AUDIO)
export PROMPT AUDIO

# ---- Models ----

model_name_of = $(or $(MODEL),$(DEFAULT_MODEL_$1))
is_folder = $(shell test -d '$1' && echo yes)
model_folder_of = $(if $(call is_folder,$(call model_name_of,$1)),,$(MODELS)/)$(call model_name_of,$1)

$(DECODERS:%=model-for-%): model-for-%: | example-libraries
	@$(if $(call is_folder,$(call model_name_of,$*)),, \
	    examples/decoding/fetch-model $(HF_ENDPOINT) '$(call model_name_of,$*)' '$(call model_folder_of,$*)')

# ---- Programs ----

.PHONY: audio-libraries
audio-libraries: | example-libraries
	@tools/setup/install-for-examples audio

AUDIO_PACKAGES := sndfile soxr kissfft-float
AUDIO_FLAGS = $(shell pkg-config --cflags $(AUDIO_PACKAGES))
$(call objects_of,examples/support/audio.c): OBJECT_FLAGS += $(AUDIO_FLAGS)
tidy/examples/support/audio.c: TIDY_FLAGS += $(AUDIO_FLAGS)
$(call objects_of,examples/support/audio.c) tidy/examples/support/audio.c: | audio-libraries

SUPPORT_generate := $(NETWORK_SUPPORT) bpe config decoder chat matrix
SUPPORT_transcribe := $(NETWORK_SUPPORT) bpe config decoder audio

# The audio libraries stay shared, since libsndfile and soxr are under the LGPL.
LIBS_generate = -Wl,-Bstatic -lpcre2-8 -Wl,-Bdynamic
LIBS_transcribe = $(LIBS_generate) $(shell pkg-config --libs $(AUDIO_PACKAGES))

# $(call decoder_program,NAME,EXAMPLE,TARGETS). The example includes its bundle's header, so it is compiled with it.
define decoder_program
$(call example_bundle,$1,examples/decoding/$2.lua,$3)
$(BUILD)/examples/$1: examples/$2.c $(call objects_of,$(SUPPORT_$2:%=examples/support/%.c) \
    $(wildcard tools/safetensors/*.c)) $(BUILD)/bundles/$1/kiln_bundle.o $(LIBKILN) $(wildcard examples/support/*.h)
	$$(LINK_EXAMPLE) $$(LIBS_$2) $(TOOL_FLAGS) -I$(BUILD)/bundles/$1
endef
$(foreach name,$(DECODERS),$(eval $(call decoder_program,$(name),$(name),$(EXAMPLE_TARGETS))))
$(eval $(call decoder_program,generate-sm_87,generate,sm_87))

# The linter needs only the header.
$(DECODERS:%=tidy/examples/%.c): TIDY_FLAGS += -iquote $(BUILD)/bundles/$(basename $(@F))-header
$(DECODERS:%=tidy/examples/%.c): tidy/examples/%.c: $(BUILD)/bundles/%-header/kiln_bundle.h | example-libraries
$(DECODERS:%=$(BUILD)/bundles/%-header/kiln_bundle.h): $(BUILD)/bundles/%-header/kiln_bundle.h: $(KILN_GEN) FORCE
	@$(KILN_GEN) --quiet --check examples/decoding/$*.lua -o $(@D)

# ---- Running and checking ----

INPUT_generate = $(if $(findstring --perplexity,$(OPTIONS)),,"$$PROMPT")
INPUT_transcribe = "$$AUDIO"
ifneq ($(filter transcribe,$(MAKECMDGOALS)),)
$(if $(AUDIO)$(SIM),,$(error name a sound file, as in: make transcribe AUDIO=speech.wav))
endif

$(DECODERS): %: $(BUILD)/examples/% $(SIMULATOR) model-for-%
	@$(if $(filter --ids,$(OPTIONS)),$(BUILD)/examples/$@,$(call command_of,$@)) \
	    $(if $(SIM),--time 1) $(OPTIONS) '$(call model_folder_of,$@)' $(if $(SIM),,$(INPUT_$@))

compare_decoder = PYTHONPATH=examples $(PYTHON) examples/decoding/compare_$1.py $2 \
    --model '$(call model_folder_of,$1)' -- $(call command_of,$1)

check-generate check-decoding: $(BUILD)/examples/generate model-for-generate
check-transcribe: model-for-transcribe speech-synthesiser
check-transcribe check-decoding: $(BUILD)/examples/transcribe
check-generate check-transcribe check-decoding: $(SIMULATOR) $(filter $(OWN_PYTHON),$(PYTHON))

$(DECODERS:%=check-%): check-%:
	@$(call compare_decoder,$*)

check-decoding:
	@$(call compare_decoder,generate,--brief)
	@$(call compare_decoder,transcribe,--brief)

speech-synthesiser: | audio-libraries
	@tools/setup/install-for-examples speech

generate-size: $(BUILD)/examples/generate-sm_87
	@strip -o $<.stripped $< && echo "The stripped generate program for sm_87 has $$(wc -c < $<.stripped) bytes"

.PHONY: $(DECODERS) $(DECODERS:%=model-for-%) $(DECODERS:%=check-%) check-decoding speech-synthesiser generate-size
