GO ?= go
CHROMIUM ?= chromium

.PHONY: docs stubcheck check-site

docs: ## Build the documentation site into site/
	$(GO) run ./tools/stubcheck/cmd/site -out site

stubcheck: ## Check stubs and guides against the code; BASE=REV also checks compatibility
	$(GO) run ./tools/stubcheck $(if $(BASE),-base $(BASE))

check-site: docs ## Test the site's links, search and layout in headless Chromium
	CHROMIUM="$(CHROMIUM)" $(GO) test -tags browser ./tools/stubcheck/cmd/checksite
	$(GO) run ./tools/stubcheck/cmd/checksite -site site -browser "$(CHROMIUM)" -screenshots .cache/screenshots \
		-find 'cuMemAllocAsync=bindings.Driver.MemAllocAsync' \
		-find 'MemAllocAsync=bindings.Driver.MemAllocAsync'
