GO ?= go
CROSS_CC ?= aarch64-linux-gnu-gcc

.PHONY: generate check-generated check-cross

generate: ## Generate the bindings; EXTRA_INCLUDE=DIR adds a local toolkit's headers as the newest
	EXTRA_INCLUDE="$(EXTRA_INCLUDE)" $(GO) run -C gen .

check-generated: ## Check generated files against the headers, the C compiler and the upgrade path
	$(GO) run -C gen . -check

check-cross: ## Build for linux/arm64 (needs CROSS_CC), and for platforms with no driver
	GO="$(GO)" CROSS_CC="$(CROSS_CC)" sh mk/check-cross.sh
