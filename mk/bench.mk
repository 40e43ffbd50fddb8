GO ?= go

.PHONY: bundle-bench
bundle-bench: ## Build the benchmark, with its Python peers inside, as dist/bench
	mkdir -p dist
	$(GO) build -buildvcs=false -trimpath -ldflags='-s -w' -o dist/bench ./bench
