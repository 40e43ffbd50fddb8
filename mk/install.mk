GO ?= go

.PHONY: check-install
check-install: ## Use the committed HEAD from a new module, by git and by module zip
	GO='$(GO)' testsuite/install/check.sh
