GO ?= go
GOLANGCI_LINT ?= golangci-lint

.DEFAULT_GOAL := test
.PHONY: test test-variants lint bundle clean

include mk/*.mk

test: ## Every Go test, on the simulator, under the race detector
	$(GO) test -race ./...
	$(GO) test -C gen ./...
	$(GO) test -C tools/stubcheck ./...

lint: stubcheck ## go vet, golangci-lint and stubcheck
	$(GO) vet work
	for module in . gen tools/stubcheck; do (cd $$module && $(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yml) || exit; done

clean:
	rm -rf dist site
