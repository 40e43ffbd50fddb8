# The commit of the last release. Main must keep its API, and must talk to peers built from it.
RELEASE := a1b624b
RELEASED := $(CURDIR)/.cache/release-$(RELEASE)
EXCHANGES := test_send.py test_receive.py test_ending.py
PYTEST_ON_SIMULATOR = LD_LIBRARY_PATH=$(CURDIR)/dist/sim CUGO_SIM_FABRIC=1 timeout 600 $(PYTHON_ENV)/bin/python -m pytest -q

.PHONY: check-release

$(RELEASED)/ready:
	rm -rf $(RELEASED) && mkdir -p $(RELEASED)
	git archive --output $(RELEASED)/source.tar $(RELEASE) && tar -C $(RELEASED) -xf $(RELEASED)/source.tar
	GOWORK=off $(GO) test -C $(RELEASED) -c $(BUNDLE_FLAGS) -o conn.test ./testsuite/conn
	GOWORK=off $(GO) build -C $(RELEASED) $(BUNDLE_FLAGS) -o peer ./interop/peer
	touch $@

check-release: $(RELEASED)/ready $(PYTHON_ENV)/ready sim-lib ## Hold main to the release: its API, golden files and peers
	$(GO) run ./tools/stubcheck -base $(RELEASE)
	git diff --exit-code --no-renames --diff-filter=a --stat $(RELEASE) -- internal/wire/testdata
	CUGO_TEST_RELEASE=$(RELEASED)/conn.test $(GO) test -count=1 -run TheRelease ./testsuite/conn
	$(GO) build -o .cache/peer ./interop/peer
	cd $(RELEASED)/python/tests && PYTHONPATH=$(RELEASED)/python/src CUGO_TEST_PEER=$(CURDIR)/.cache/peer \
		$(PYTEST_ON_SIMULATOR) $(EXCHANGES)
	cd python/tests && PYTHONPATH=$(CURDIR)/python/src CUGO_TEST_PEER=$(RELEASED)/peer CUGO_TEST_STRICT=1 \
		CUGO_TEST_RELEASE_PYTHON=$(RELEASED)/python/src $(PYTEST_ON_SIMULATOR) $(EXCHANGES) release_check.py -k "not arena"
