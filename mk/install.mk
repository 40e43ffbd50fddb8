GO ?= go

.PHONY: check-install
check-install: $(OLDEST_NVRTC_ENV)/ready sim-lib ## Use the committed HEAD from a new module, by git and by module zip
	$(MAKE) $(PYTHON_ENV)/ready
	PYTHON=$(PYTHON_ENV)/bin/python CUGO_LIBNVRTC=$(OLDEST_NVRTC) GO='$(GO)' testsuite/install/check.sh
