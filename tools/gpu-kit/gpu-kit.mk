# `make gpu-kit TARGETS=sm_90` packs the tests, the benchmark and their libraries beyond libc into one folder.

GPU_KIT := $(BUILD)/gpu-kit
KIT_PROGRAMS := $(KILN) $(TESTS) $(STUB_DRIVER) $(BUILD)/tests/witness
KIT_MEGABYTES := 50

.PHONY: gpu-kit gpu-kit-rehearsal
gpu-kit: $(KIT_PROGRAMS)
	@rm -rf $(GPU_KIT) && mkdir -p $(addprefix $(GPU_KIT)/,bench bin lib tests)
	@$(foreach program,$^,install -s $(program) $(program:$(BUILD)/%=$(GPU_KIT)/%) &&) true
	@ldd $^ | awk '$$2 == "=>" && $$1 !~ /^lib(c|m|dl|pthread|rt)\.so/ { print $$3 }' | sort -u | \
	    xargs cp --target-directory=$(GPU_KIT)/lib
	@cp -r tests/witness/cases $(GPU_KIT)/witnesses
	@cp $(addprefix tools/bench/,layers.txt rehearsal.txt versus.py pytorch_layers.py markdown.py) $(GPU_KIT)/bench
	@sed 's/^complete=$$/complete=$(filter --complete,$(TEST_OPTIONS))/' tools/gpu-kit/run > $(GPU_KIT)/run
	@chmod +x $(GPU_KIT)/run
	@size=$$(du -sm $(GPU_KIT) | cut -f1); echo "$(GPU_KIT): $$size MB. Copy it to the GPU machine and start ./run"; \
	    [ $$size -lt $(KIT_MEGABYTES) ] || { echo "That passes $(KIT_MEGABYTES) MB: name fewer TARGETS"; exit 1; }

# The kit runs as on a GPU machine, from another folder, with the simulator in the driver's place.
gpu-kit-rehearsal: gpu-kit $(SIMULATOR)
	@set -- $(BUNDLE_DIR)/kernels/sm_*; cd / && $(call on_simulator,$${1##*/},$(BUNDLE_DIR)) $(abspath $(GPU_KIT))/run --short
