# make gpu-kit TARGETS=sm_90   pack the tests, the benchmark and the example networks for a machine with a GPU
# make gpu-kit-rehearsal       run the kit's short form on the simulator; FULL=1 takes every step
# make test-gpu-kit            break the kit in many ways, with a mock of the driver

GPU_KIT := $(BUILD)/gpu-kit
KIT_MEGABYTES := 50

# The programs share one copy of the bundle, as a library, and find it beside them wherever the kit is put.
KIT_BUILD := $(BUILD)/gpu-kit-programs
KIT_BUNDLE := $(KIT_BUILD)/lib/libkiln-bundle.so
$(KIT_BUNDLE): $(BUNDLE_DIR)/kiln_bundle.c $(BUILD)/bundle-dir
	$(LINK) -g0 -shared -fPIC -Wl,-soname,$(@F)
WITH_KIT_BUNDLE = $(KIT_BUNDLE) -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib'

$(KIT_BUILD)/bin/kiln: $(TOOL_PARTS) $(KIT_BUNDLE)
	$(LINK_TOOL) $(WITH_KIT_BUNDLE)
$(KIT_BUILD)/tests/kiln-tests: $(TEST_OBJECTS) $(LIBKILN) $(KIT_BUNDLE)
	$(LINK) $(WITH_KIT_BUNDLE) $(TEST_LIBS) -ldl -lm
$(foreach example,$(EXAMPLES),$(eval $(KIT_BUILD)/bin/$(example): $(call code_of,$(example))))
$(EXAMPLES:%=$(KIT_BUILD)/bin/%): $(KIT_BUNDLE)
	$(LINK_EXAMPLE) $(WITH_KIT_BUNDLE)
$(KIT_BUILD)/bin/hold-device: tools/gpu-kit/hold_device.c
	$(LINK) -ldl

KIT_PROGRAMS := $(addprefix $(KIT_BUILD)/bin/,kiln hold-device $(EXAMPLES))
KIT_TESTS := $(KIT_BUILD)/tests/kiln-tests $(STUB_DRIVER) $(WITNESS)
KIT_BENCH := examples/compare.py $(addprefix tools/gpu-kit/,architectures.py baked_networks.py networks.py) \
    $(addprefix tools/bench/,layers.txt large.txt rehearsal.txt rehearsal-ring.txt markdown.py pytorch_layers.py \
    pytorch_timing.py supervisor.py versus.py versus_report.py)

# Only MobileNetV2's weights are small enough to carry. The kit seeds the others' where it runs.
KIT_MODEL_FILES := $(filter-out %/resnet18/model.safetensors %/similarity/model.safetensors,$(MODEL_FILES))

# The same networks from ONNX files. The kit has no room for ptxas, so they are baked and compiled here.
KIT_BAKED := $(KIT_BUILD)/baked
$(KIT_BAKED)/%.onnx: tools/gpu-kit/export_network.py tools/gpu-kit/architectures.py $(ONNX_PACKAGES) | $(KIT_MODEL_FILES)
	$(call say,ONNX) mkdir -p $(@D) && $(PYTHON) -B $< $(MODELS)/$* $@
$(KIT_BAKED)/%.so: $(KIT_BAKED)/%.onnx $(KILN_GEN) $(BUNDLE_DIR)/kiln_bundle.c $(BUILD)/bundle-dir
	@$(KILN_GEN) --quiet $< -o $(KIT_BAKED)/$* --cache build/cache \
	    --targets $$(ls $(BUNDLE_DIR)/kernels | grep '^sm_' | paste -sd,)
	$(call say,LINK) $(CC) $(CFLAGS) -g0 -shared -fPIC -Iruntime/include -o $@ $(KIT_BAKED)/$*/*.c
$(KIT_BAKED)/%.weights.bz2: $(KIT_BAKED)/%.so
	@[ $@ -nt $(KIT_BAKED)/$*/$*.weights ] || $(PYTHON) -c \
	    'import bz2, sys; sys.stdout.buffer.write(bz2.compress(sys.stdin.buffer.read()))' < $(KIT_BAKED)/$*/$*.weights > $@
KIT_BAKED_FILES := $(foreach ending,so weights.bz2 in.safetensors out.safetensors,$(EXAMPLES:%=$(KIT_BAKED)/%.$(ending)))

.PHONY: gpu-kit gpu-kit-rehearsal test-gpu-kit
gpu-kit: $(KIT_PROGRAMS) $(KIT_TESTS) $(KIT_MODEL_FILES) $(SAMPLE_PICTURE) \
    $(foreach ending,onnx so weights.bz2,$(EXAMPLES:%=$(KIT_BAKED)/%.$(ending)))
	@rm -rf $(GPU_KIT) && mkdir -p $(GPU_KIT)
	@install -s -D -t $(GPU_KIT)/bin $(KIT_PROGRAMS) && install -s -D -t $(GPU_KIT)/tests $(KIT_TESTS)
	@mkdir $(GPU_KIT)/lib && ldd $(KIT_PROGRAMS) $(KIT_TESTS) | \
	    awk '$$2 == "=>" && $$1 !~ /^lib(c|m|dl|pthread|rt)\.so/ { print $$3 }' | \
	    xargs -I LIBRARY install -s LIBRARY $(GPU_KIT)/lib
	@cp -r tests/witness/cases $(GPU_KIT)/witnesses
	@install -D -m 644 -t $(GPU_KIT)/bench $(KIT_BENCH)
	@install -D -m 644 -t $(GPU_KIT)/baked $(KIT_BAKED_FILES)
	@$(foreach file,$(KIT_MODEL_FILES),install -D -m 644 $(file) $(file:$(MODELS)/%=$(GPU_KIT)/models/%) &&) \
	    cp $(SAMPLE_PICTURE) $(GPU_KIT)/models/picture.jpg
	@echo "Packed from $$(git describe --always --dirty 2>/dev/null || echo 'a copy without git')," \
	    "with the kernels of $(BUNDLE_MANIFEST)" > $(GPU_KIT)/packed.txt
	@cp tools/gpu-kit/stages.sh tools/gpu-kit/bench.sh $(GPU_KIT)
	@sed 's/^complete=$$/complete=$(filter --complete,$(TEST_OPTIONS))/' tools/gpu-kit/run > $(GPU_KIT)/run
	@chmod +x $(GPU_KIT)/run
	@[ $$(du -sm $(GPU_KIT) | cut -f1) -lt $(KIT_MEGABYTES) ] || gzip -n $(GPU_KIT)/lib/$(notdir $(KIT_BUNDLE))
	@size=$$(du -sm $(GPU_KIT) | cut -f1); echo "$(GPU_KIT): $$size MB. Copy it to the GPU machine and start ./run FOLDER"; \
	    [ $$size -lt $(KIT_MEGABYTES) ] || { echo "That passes $(KIT_MEGABYTES) MB: name fewer TARGETS"; exit 1; }

# The kit runs as on a GPU machine, from another folder, with the simulator in the driver's place.
KIT_PYTHON = $(if $(findstring /,$(PYTHON)),$(abspath $(PYTHON)),$(PYTHON))
on_kit_simulator = $(call on_simulator,$1,$(BUNDLE_DIR)):$(abspath $(KIT_BAKED))
KIT_RESULTS := $(abspath $(BUILD))/gpu-kit-results
gpu-kit-rehearsal: gpu-kit $(SIMULATOR) $(filter $(OWN_PYTHON),$(PYTHON))
	@set -- $(BUNDLE_DIR)/kernels/sm_*; rm -rf $(KIT_RESULTS) && cd / && PYTHON=$(KIT_PYTHON) \
	    $(call on_kit_simulator,$${1##*/}) $(abspath $(GPU_KIT))/run $(if $(FULL),--rehearse,--short) \
	    $(KIT_RESULTS)

MOCK_GPU := $(BUILD)/tests/mock-gpu/libcuda.so.1
$(MOCK_GPU): tests/gpu-kit/mock_gpu.c runtime/src/driver.h
	$(LINK) -D_GNU_SOURCE -shared -fPIC -Wl,-soname,libcuda.so.1 -ldl

test-gpu-kit: gpu-kit $(SIMULATOR) $(MOCK_GPU) $(filter $(OWN_PYTHON),$(PYTHON))
	@set -- $(BUNDLE_DIR)/kernels/sm_*; KIT_BUILD_FOLDER=$(abspath $(BUILD)) \
	    $(call on_kit_simulator,$${1##*/}) $(KIT_PYTHON) -B -m unittest discover --start-directory tests/gpu-kit \
	    $(if $(ONLY),-k '$(ONLY)')
