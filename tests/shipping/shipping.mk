# make test-shipping [CASES='cmake embed']   install a release and use it as the manual says
# make test-docs [PAGES=docs/api.md]         compile the manual's C and resolve its manifests

PAGES ?= $(wildcard README.md docs/*.md)

.PHONY: test-shipping test-docs
test-shipping: $(SIMULATOR)
	@tests/shipping/run $(BUILD) $(CASES)

test-docs: $(KILN_GEN)
	@tests/shipping/check-docs-fails $(KILN_GEN)
	@tests/shipping/check-docs $(KILN_GEN) $(PAGES)

EMBED_HEADER := $(BUILD)/bundles/embed/kiln_bundle.h
$(EMBED_HEADER): examples/embed/embed.lua $(KILN_GEN)
	@$(KILN_GEN) --quiet --check $< -o $(@D)
tidy/examples/embed/embed.c: TIDY_FLAGS += -iquote $(dir $(EMBED_HEADER))
tidy/examples/embed/embed.c: $(EMBED_HEADER)
